//! `epl serve`: programs that are deployed over HTTP.

mod programs;
mod token;

use std::io::Cursor;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use clap::Args;
use serde_json::json;
use timely_epl::{Limit, Options};

use self::programs::{Programs, check_name};
use crate::checkpoint::Folder;
use crate::http::{Error, ListenArgs, Method, Request, Response, Routes, StatusCode};
use crate::runner::lock;
use crate::{Console, Status};

const PORT: u16 = 7470;

#[derive(Args)]
pub(crate) struct ServeArgs {
    /// The folder that keeps the programs, their state and the token
    #[arg(long, value_name = "DIR", default_value = "epl-state")]
    state: PathBuf,

    #[command(flatten)]
    listening: ListenArgs,
}

struct Service {
    folder: PathBuf,
    programs: Mutex<Programs>,
}

pub(crate) fn run(args: &ServeArgs, console: &Console) -> Result<Status> {
    let _locked = Folder::open(&args.state, console)?;
    let service = Service { folder: args.state.clone(), programs: Mutex::new(Programs::load(&args.state)?) };
    let (server, (token, place)) = (args.listening.bind(PORT)?, token::find(&args.state)?);
    console.say(format_args!("listening on {}; the token is in {place}", server.url()));
    let routes = Routes::new(Arc::new(service))
        .public("/health", |_, _| Ok(Response::json(&json!({ "ok": true }))))
        .route(Method::GET, "/programs", |service, _| Ok(Response::json(&*lock(&service.programs))))
        .route(Method::PUT, "/programs/{name}", deploy);
    let _running = server.start(token, routes)?;
    loop {
        std::thread::park();
    }
}

fn deploy(service: &Service, request: Request) -> Result<Response, Error> {
    let (name, options) = (request.param("name"), Options { has_modules: true, ..Options::default() });
    let refuse = |cause: String| Error::new(StatusCode::UNPROCESSABLE_ENTITY, cause);
    check_name(name).map_err(|cause| refuse(cause.to_string()))?;
    let text = epl_connectors::text_of(Cursor::new(request.body.clone()), options.limits.get(Limit::ProgramSize));
    let mut programs = lock(&service.programs);
    let mut changed = programs.clone();
    changed.set(name, Some(text.map_err(|cause| refuse(cause.to_string()))?));
    let program = timely_epl::compile_with(changed.sources(), &options).map_err(|cause| refuse(cause.to_string()))?;
    changed.store(&service.folder)?;
    let own = program.plan.named_queries().iter().filter(|query| changed.all()[query.source].name == name);
    let queries: Vec<_> = own.map(|query| &query.name).collect();
    *programs = changed.clone();
    Ok(Response::json(&json!({ "program": name, "queries": queries, "warnings": program.warnings.to_string() })))
}
