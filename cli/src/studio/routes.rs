//! What the page can ask. `cli/studio/page/types.js` has the shapes of the answers.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use epl_compiler::editor::{self, Edit};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use timely_epl::Source;

use super::program::ProgramFile;
use super::relay::Relay;
use super::trial::draft_options;
use super::{Studio, assets};
use crate::http::{Answer, Error, Method, Request, Response, Routes, StatusCode, bad_request};

pub(super) fn all(studio: Arc<Studio>) -> Routes<Studio> {
    Routes::new(studio)
        .public("/", |_, _| assets::get("index.html"))
        .public("/{file}", |_, request| assets::get(request.param("file")))
        .route(Method::GET, "/api/opening", opening)
        .route(Method::POST, "/api/check", check)
        .route(Method::POST, "/api/graph", |studio, request| {
            Ok(Response::json(&editor::describe(request.text()?, &draft_options(&studio.job)).graph()))
        })
        .route(Method::POST, "/api/edit", edit)
        .route(Method::PUT, "/api/program", save_program)
        .route(Method::PUT, "/api/tests/{name}", save_test)
        .route(Method::PUT, "/api/samples", choose_samples)
        .route(Method::PUT, "/api/samples/{name}", add_sample)
        .route(Method::POST, "/api/trial", |studio, request| {
            Ok(Response::stream("application/x-ndjson", studio.trials.start(body(&request)?, &studio.samples)?))
        })
        .route(Method::GET, "/api/serve/queries", |studio, _| relay(studio)?.queries())
        .route(Method::GET, "/api/serve/rows/{query}", |studio, request| relay(studio)?.follow(request.param("query")))
        .route(Method::PUT, "/api/serve/programs/{name}", |studio, request| {
            relay(studio)?.deploy(request.param("name"), request.text()?)
        })
}

fn body<T: DeserializeOwned>(request: &Request) -> Result<T, Error> {
    serde_json::from_slice(&request.body).map_err(bad_request)
}

/// A name from the page must not lead out of its folder.
fn file_name(name: &str) -> Result<&str, Error> {
    let is_bare = Path::new(name).file_name() == Some(name.as_ref());
    is_bare.then_some(name).ok_or_else(|| bad_request(format_args!("`{name}` is not the name of a file")))
}

fn relay(studio: &Studio) -> Result<&Relay, Error> {
    studio.relay.as_ref().ok_or_else(|| bad_request("the studio was started without --serve"))
}

fn program(studio: &Studio) -> Result<&ProgramFile, Error> {
    studio.program.as_ref().ok_or_else(|| bad_request("the studio was started without a program's file"))
}

fn opening(studio: &Studio, _: Request) -> Answer {
    let file = |file: &ProgramFile| {
        anyhow::Ok(json!({ "path": file.path.to_string_lossy(), "name": file.name(), "text": file.read()? }))
    };
    Ok(Response::json(&json!({
        "file": studio.program.as_ref().map(file).transpose()?,
        "samples": studio.samples.list(),
        "until": studio.job.until,
        "serve": studio.relay.as_ref().map(|relay| &relay.url),
    })))
}

fn check(studio: &Studio, request: Request) -> Answer {
    let (text, options) = (request.text()?, draft_options(&studio.job));
    let remarks = match timely_epl::compile_with(vec![Source::new("program", text)], &options) {
        Ok(program) => program.warnings.remarks(),
        Err(errors) => errors.remarks(),
    };
    Ok(Response::json(&json!({ "remarks": remarks, "description": editor::describe(text, &options) })))
}

fn edit(studio: &Studio, request: Request) -> Answer {
    #[derive(Deserialize)]
    struct Asked {
        text: String,
        query: usize,
        path: Vec<usize>,
        edit: Edit,
    }
    let Asked { text, query, path, edit } = body(&request)?;
    Ok(Response::json(&editor::edit(&text, &draft_options(&studio.job), query, &path, &edit).map_err(bad_request)?))
}

fn save_program(studio: &Studio, request: Request) -> Answer {
    #[derive(Deserialize)]
    struct Asked {
        text: String,
        /// What the page takes the file to hold, unless it is to be overwritten in any case.
        expected: Option<String>,
    }
    let (Asked { text, expected }, file) = (body(&request)?, program(studio)?);
    if !file.save(&text, expected.as_deref())? {
        return Err(Error::new(StatusCode::CONFLICT, format!("{} has changed since it was opened", file.name())));
    }
    Ok(Response::json(&json!({})))
}

/// Writes a new file beside the program.
fn save_test(studio: &Studio, request: Request) -> Answer {
    let name = format!("{}.{}", request.param("name"), crate::testing::EXTENSION);
    let path = program(studio)?.folder().join(file_name(&name)?);
    match File::create_new(&path).and_then(|mut file| file.write_all(&request.body)) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            Err(Error::new(StatusCode::CONFLICT, format!("there is a {name} already: choose another name")))
        }
        written => {
            written.with_context(|| format!("cannot write {}", path.display()))?;
            Ok(Response::json(&json!({ "path": path.to_string_lossy() })))
        }
    }
}

fn choose_samples(studio: &Studio, request: Request) -> Answer {
    studio.samples.choose(body(&request)?);
    Ok(Response::json(&studio.samples.list()))
}

fn add_sample(studio: &Studio, request: Request) -> Answer {
    studio.samples.add(file_name(request.param("name"))?, &request.body).map_err(bad_request)?;
    Ok(Response::json(&studio.samples.list()))
}
