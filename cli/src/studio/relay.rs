//! Deploys to `epl serve` and follows its rows, for the page. So the browser never has that server's token.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read};
use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs, iter};

use anyhow::{Context, Result, anyhow};
use clap::Args;
use serde_json::{Value, json};
use timely_epl::plan::{END_TIME, START_TIME};
use ureq::http::Uri;
use ureq::{Agent, Body};

use super::trial::line;
use crate::UsageError;
use crate::http::{Answer, Error, Response, StatusCode, Token};

/// How long the server may take to answer, or say nothing to a subscriber.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Args)]
#[command(next_help_heading = "Deploying")]
pub(super) struct RelayArgs {
    /// The address of an `epl serve` to deploy to, such as http://127.0.0.1:7470
    #[arg(long, value_name = "URL", value_parser = url)]
    serve: Option<String>,

    /// The file that holds that server's token [default: the token is in $EPL_TOKEN]
    #[arg(long, value_name = "FILE", requires = "serve")]
    serve_token: Option<PathBuf>,
}

fn url(text: &str) -> Result<String, &'static str> {
    let url = if text.contains("://") { text.into() } else { format!("http://{text}") };
    let is_web = url.parse::<Uri>().is_ok_and(|uri| matches!(uri.scheme_str(), Some("http" | "https")));
    is_web.then(|| url.trim_end_matches('/').into()).ok_or("expected an address such as http://127.0.0.1:7470")
}

impl RelayArgs {
    pub fn open(&self) -> Result<Option<Relay>> {
        let Some(url) = self.serve.clone() else { return Ok(None) };
        let token = match (&self.serve_token, env::var("EPL_TOKEN")) {
            (Some(path), _) => {
                let token = fs::read_to_string(path).map_err(Into::into).and_then(|text| Token::new(&text));
                token.with_context(|| format!("--serve-token {}", path.display()))?
            }
            (None, Ok(text)) => Token::new(&text).context("$EPL_TOKEN")?,
            (None, Err(_)) => {
                return Err(anyhow!(UsageError("--serve needs --serve-token FILE, or $EPL_TOKEN".into())));
            }
        };
        let tls = epl_connectors::web_client_tls(if url.starts_with("http:") { "http" } else { "https" })?;
        // The token is for that address alone, and not for a proxy or the target of a redirect.
        let config = Agent::config_builder().tls_config(tls).http_status_as_error(false).proxy(None).max_redirects(0);
        let agent =
            config.timeout_connect(Some(Duration::from_secs(5))).timeout_per_read(Some(PATIENCE)).build().into();
        Ok(Some(Relay { url, token, agent }))
    }
}

pub(super) struct Relay {
    pub url: String,
    token: Token,
    agent: Agent,
}

impl Relay {
    fn authorization(&self) -> String {
        format!("Bearer {}", self.token.reveal())
    }

    fn failure(&self, cause: impl std::fmt::Display) -> Error {
        Error::new(StatusCode::BAD_GATEWAY, format!("{}: {cause}", self.url))
    }

    fn body(&self, answer: Result<ureq::http::Response<Body>, ureq::Error>) -> Result<Body, Error> {
        let (head, mut body) = answer.map_err(|error| self.failure(error))?.into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        let refusal = body.read_to_vec().ok().and_then(|bytes| serde_json::from_slice::<Value>(&bytes).ok());
        Err(match refusal.as_ref().and_then(|refusal| refusal["error"].as_str()) {
            Some(words) => self.failure(words),
            None => self.failure(head.status),
        })
    }

    fn json(&self, answer: Result<ureq::http::Response<Body>, ureq::Error>) -> Answer {
        let value: Value = serde_json::from_reader(self.body(answer)?.into_reader())
            .map_err(|_| self.failure("it does not answer as `epl serve` does"))?;
        Ok(Response::json(&value))
    }

    pub fn deploy(&self, name: &str, text: &str) -> Answer {
        let name = percent_encoding::utf8_percent_encode(name, percent_encoding::NON_ALPHANUMERIC);
        let request = self.agent.put(format!("{}/programs/{name}", self.url));
        self.json(request.header("authorization", self.authorization()).send(text))
    }

    pub fn queries(&self) -> Answer {
        self.json(self.agent.get(format!("{}/queries", self.url)).header("authorization", self.authorization()).call())
    }

    /// A line for each of the query's rows from now on.
    pub fn follow(&self, query: &str) -> Answer {
        let request = self.agent.get(format!("{}/rows", self.url)).query("query", query);
        let answer = request.header("authorization", self.authorization()).call();
        let mut rows = BufReader::new(self.body(answer)?.into_reader());
        // An empty point tells the page that it is connected.
        let points = iter::once(line(&json!({}))).chain(iter::from_fn(move || next_points(&mut rows)));
        Ok(Response::stream("application/x-ndjson", points))
    }
}

/// The rows that have come, as points. A heartbeat gives none.
fn next_points(rows: &mut BufReader<impl Read>) -> Option<Vec<u8>> {
    let (mut points, mut row) = (Vec::new(), Vec::new());
    loop {
        row.clear();
        rows.read_until(b'\n', &mut row).ok().filter(|&length| length > 0)?;
        points.extend(serde_json::from_slice(&row).ok().map_or(vec![b'\n'], |row| line(&point(row))));
        if !rows.buffer().contains(&b'\n') {
            return Some(points);
        }
    }
}

/// A row's time and its numbers. They are text, since JavaScript would round a large integer.
fn point(row: BTreeMap<String, Value>) -> Value {
    let numbers =
        row.iter().filter(|(name, value)| value.is_number() && ![START_TIME, END_TIME].contains(&name.as_str()));
    let numbers: BTreeMap<&String, String> = numbers.map(|(name, value)| (name, value.to_string())).collect();
    match row.get(END_TIME) {
        Some(millis) => json!({ "millis": millis, "numbers": numbers }),
        None => json!({ "lost": row.get("_lost_") }),
    }
}
