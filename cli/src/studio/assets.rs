//! The files of the page, which are part of the binary.

use crate::http::{Answer, Error, Response, StatusCode};

/// The page runs its own scripts and styles, talks to this server alone, and cannot turn text into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

macro_rules! embedded {
    ($($name:literal)*) => { &[$(($name, include_str!(concat!("../../studio/page/", $name)))),*] };
}

const FILES: &[(&str, &str)] = embedded! {
    "api.js" "backdrop.js" "change.js" "charts.js" "checking.js" "details.js" "diagrams.css" "dom.js" "draft.js"
    "editor.css" "editor.js" "example.js" "icon.svg" "index.html" "lanes.js" "live.js" "main.js" "model.js"
    "notices.js" "page.css" "painter.js" "pattern.js" "reasons.js" "results.css" "running.js" "samples.js" "saving.js"
    "splitters.js" "state.js" "step-form.js" "steps.js" "tabs.js" "time.js" "timeline.js"
};

pub(super) fn get(name: &str) -> Answer {
    let file = FILES.iter().find(|file| file.0 == name);
    let (_, text) = file.ok_or_else(|| Error::new(StatusCode::NOT_FOUND, format!("there is nothing at /{name}")))?;
    let kind = match name.rsplit('.').next() {
        Some("html") => "text/html",
        Some("css") => "text/css",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript",
    };
    Ok(Response::bytes(&format!("{kind}; charset=utf-8"), *text).header("content-security-policy", POLICY))
}
