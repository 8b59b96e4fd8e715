//! The routes. `docs/serve.md` describes each.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::Cursor;
use std::sync::Arc;

use serde_json::{Value, json};
use timely_epl::Limit;
use timely_epl::plan::{Query, STREAM_NAME};

use super::posts::Receipt;
use super::programs::check_name;
use super::service::{Refusal, Service};
use super::{body, metrics};
use crate::http::{Answer, Error, Method, Request, Response, Routes, StatusCode, bad_request};
use crate::runner::lock;

/// How many of a post's rejected rows its answer describes.
const DESCRIBED: usize = 100;
/// A rejected row takes far more memory than the shortest line does, so size alone does not bound a post.
const MOST_EVENTS: usize = 1_000_000;

pub(super) fn routes(service: Arc<Service>) -> Routes<Service> {
    Routes::new(service)
        .public("/health", health)
        .route(Method::GET, "/programs", programs)
        .route(Method::GET, "/programs/{name}", program)
        .route(Method::PUT, "/programs/{name}", deploy)
        .route(Method::DELETE, "/programs/{name}", |service, request| change(service, &request, None))
        .route(Method::GET, "/queries", queries)
        .route(Method::POST, "/events", |service, request| post(service, &request, None))
        .route(Method::POST, "/events/{stream}", |service, request| {
            post(service, &request, Some(request.param("stream")))
        })
        .route(Method::GET, "/rows", rows)
        .route(Method::GET, "/metrics", metrics)
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Unknown(message) => Self::new(StatusCode::NOT_FOUND, message),
            Refusal::Invalid(cause) => Self::new(StatusCode::UNPROCESSABLE_ENTITY, format!("{cause:#}")),
            Refusal::Conflict(message) => Self::new(StatusCode::CONFLICT, message),
            Refusal::Unavailable(message) => Self::new(StatusCode::SERVICE_UNAVAILABLE, message),
            Refusal::Failed(cause) => cause.into(),
        }
    }
}

/// A misspelt parameter must not pass for none.
fn check_parameters(request: &Request, known: &[&str]) -> Result<(), Error> {
    match request.queries.iter().find(|given| !known.contains(&&*given.0)) {
        Some((name, _)) if known.is_empty() => Err(bad_request(format!("unknown parameter `{name}`"))),
        Some((name, _)) => Err(bad_request(format!("unknown parameter `{name}`; expected `{}`", known.join("`, `")))),
        None => Ok(()),
    }
}

/// The names in a parameter, which may be repeated. A comma is a part of a name only if that `is_known`.
fn names<'a>(request: &'a Request, parameter: &str, is_known: impl Fn(&str) -> bool) -> Vec<&'a str> {
    let values = request.queries.iter().filter(|given| given.0 == parameter).map(|given| &*given.1);
    values.flat_map(|value| value.splitn(if is_known(value) { 1 } else { usize::MAX }, ',')).collect()
}

/// A body is what a file holds, in whichever encoding that was saved.
fn text_of(request: &Request, most: usize) -> Result<Cow<'_, str>, Error> {
    let decoded = || epl_connectors::text_of(Cursor::new(request.body.clone()), most).map(Cow::Owned);
    let text = request.text().map_or_else(|_| decoded(), |text| Ok(text.into()));
    text.map_err(|cause| bad_request(format!("the body is not text: {cause}")))
}

fn health(service: &Service, _: Request) -> Answer {
    let is_up = service.stoppage().is_none();
    let status = if is_up { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    Ok(Response::json(&json!({ "up": is_up })).status(status))
}

fn programs(service: &Service, _: Request) -> Answer {
    let (deployed, mut queries) = (service.deployed(), BTreeMap::<_, Vec<_>>::new());
    deployed.queries().for_each(|(program, query)| queries.entry(program).or_default().push(&query.name));
    let describe = |name: &str| json!({ "name": name, "queries": queries.remove(name).unwrap_or_default() });
    let programs: Vec<Value> = deployed.programs.all().iter().map(|program| &*program.name).map(describe).collect();
    Ok(Response::json(&json!({ "programs": programs })))
}

fn program(service: &Service, request: Request) -> Answer {
    let (deployed, name) = (service.deployed(), request.param("name"));
    let text = deployed.programs.text(name).ok_or_else(|| deployed.no_program(name))?;
    Ok(Response::bytes("text/plain; charset=utf-8", text.clone()))
}

fn deploy(service: &Service, request: Request) -> Answer {
    check_name(request.param("name")).map_err(bad_request)?;
    match text_of(&request, service.job.limits().get(Limit::ProgramSize))? {
        // A script that has lost its file must not drop every query.
        text if epl_compiler::is_blank(&text) => Err(bad_request(
            "the body has no statement; `curl -d` joins lines, so use --data-binary; DELETE drops a program",
        )),
        text => change(service, &request, Some(text.into_owned())),
    }
}

fn change(service: &Service, request: &Request, text: Option<String>) -> Answer {
    check_parameters(request, &["reset"])?;
    let plan = service.deployed().plan.clone();
    let reset = names(request, "reset", |name| plan.query(name).is_some());
    let changed = service.change(request.param("name"), text, &reset)?;
    Ok(Response::json(&changed).status(if changed.is_new { StatusCode::CREATED } else { StatusCode::OK }))
}

fn queries(service: &Service, _: Request) -> Answer {
    let (deployed, figures) = (service.deployed(), lock(&service.watch.figures).clone());
    let lag = figures.lag();
    let describe = |(program, query): (&str, &Query)| {
        let columns = query.columns.iter().map(|column| json!({ "name": column.name, "type": column.ty.to_string() }));
        let own = figures.of(&query.name);
        json!({
            "name": query.name, "program": program, "columns": columns.collect::<Value>(),
            "events": own.flow.events, "late": own.flow.late, "rejected": own.rejected, "rows": own.rows,
            "state_bytes": own.state_bytes, "lag_seconds": lag,
        })
    };
    let queries: Value = deployed.queries().map(describe).collect();
    Ok(Response::json(&json!({ "queries": queries, "stopped": service.stoppage() })))
}

fn post(service: &Service, request: &Request, stream: Option<&str>) -> Answer {
    check_parameters(request, &[])?;
    let plan = service.deployed().plan.clone();
    if let Some(stream) = stream.filter(|stream| plan.input(stream).is_none()) {
        return Err(Refusal::unknown("input stream", stream, plan.inputs().map(|input| &input.1.name)).into());
    } else if request
        .header("content-type")
        .is_some_and(|kind| kind.starts_with("text/csv") || kind.starts_with("multipart/"))
    {
        return Err(Error::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "the body must be JSON or JSON Lines"));
    }
    let text = text_of(request, service.largest_post)?;
    if text.len() > request.body.len().max(service.largest_post) {
        return Err(Error::new(StatusCode::PAYLOAD_TOO_LARGE, "as UTF-8, the body is larger than --max-request"));
    }
    let items = body::items(text.trim_start_matches('\u{feff}'));
    let items =
        items.map_err(|fault| bad_request(format!("the body is not JSON, so none of it was taken: {fault}")))?;
    if items.len() > MOST_EVENTS {
        return Err(Error::new(StatusCode::PAYLOAD_TOO_LARGE, format!("a post has at most {MOST_EVENTS} events")));
    }
    let field = service.job.reading.stream_field.as_deref().unwrap_or(STREAM_NAME);
    let label = stream.map(|stream| format!("{}:{}", json!(field), json!(stream)));
    let verdict = match service.post(body::json_lines(&items, label.as_deref()))? {
        Receipt::Read(verdict) => verdict,
        Receipt::Stored => {
            let answer = json!({ "stored": items.len(), "cause": service.hold_up() });
            return Ok(Response::json(&answer).status(StatusCode::ACCEPTED));
        }
        Receipt::NoRoom => {
            let message = format!("too many events are waiting, so none was taken: {}", service.hold_up());
            return Err(Error::from(Refusal::Unavailable(message)).header("retry-after", "1"));
        }
    };

    let describe = |&(number, ref cause): &(u64, String)| json!({ "index": number - 1, "line": items[number as usize - 1].line, "cause": cause });
    let rejected: Value = verdict.rejected.iter().take(DESCRIBED).map(describe).collect();
    let answer = json!({
        "accepted": verdict.accepted, "unread": verdict.unread, "rejected_count": verdict.rejected.len(), "rejected": rejected,
    });
    let status = if verdict.rejected.is_empty() { StatusCode::OK } else { StatusCode::UNPROCESSABLE_ENTITY };
    Ok(Response::json(&answer).status(status))
}

fn rows(service: &Service, request: Request) -> Answer {
    check_parameters(&request, &["query", "after"])?;
    let plan = service.deployed().plan.clone();
    let queries = names(&request, "query", |name| plan.query(name).is_some());
    if let Some(name) = queries.iter().find(|name| plan.query(name).is_none()) {
        return Err(Refusal::unknown("query", name, plan.named_queries().iter().map(|query| &query.name)).into());
    }
    let after = request.query("after").map(str::parse).transpose();
    let after = after.map_err(|_| bad_request("`after` is the `_number_` of a row, or 0"))?;
    Ok(Response::stream("application/x-ndjson", service.watch.backlog.subscribe(&queries, after)))
}

fn metrics(service: &Service, _: Request) -> Answer {
    let (figures, is_up) = (lock(&service.watch.figures).clone(), service.stoppage().is_none());
    let text = metrics::text(&service.deployed(), &figures, service.watch.backlog.counts(), is_up);
    Ok(Response::bytes(metrics::CONTENT_TYPE, text))
}
