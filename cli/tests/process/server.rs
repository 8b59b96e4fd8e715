//! An `epl serve` for a test, on a loopback port that the system picks.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use serde_json::Value;
use ureq::http::{Request, Response};
use ureq::{Agent, Body};

use crate::job::{Job, signal, wait_until};

pub struct Server<'a> {
    job: &'a Job,
    child: Child,
    pub address: String,
    pub token: String,
    agent: Agent,
}

impl<'a> Server<'a> {
    /// Its state is in `saved`, and what it says in `log`.
    pub fn command(binary: &str, job: &Job, arguments: &str) -> Command {
        let mut command = Command::new(binary);
        command.args("serve --listen 0 --state saved".split(' ').chain(arguments.split_whitespace()));
        command.current_dir(job.path("")).env_remove("EPL_TOKEN").stdin(Stdio::null());
        command
    }

    pub fn start(job: &'a Job, arguments: &str) -> Self {
        Self::spawn(job, Self::command(env!("CARGO_BIN_EXE_epl"), job, arguments))
    }

    pub fn spawn(job: &'a Job, mut command: Command) -> Self {
        let mut child = command.stderr(File::create(job.path("log")).unwrap()).spawn().unwrap();
        let address = || Some(job.read("log").split_once("listening on http://")?.1.split_once(';')?.0.to_owned());
        wait_until("the server", || {
            assert_eq!(child.try_wait().unwrap(), None, "{}", job.read("log"));
            address().is_some()
        });
        let agent = Agent::config_builder().http_status_as_error(false).proxy(None).build().into();
        Self { job, child, address: address().unwrap(), token: job.read("saved/token").trim().into(), agent }
    }

    /// `line` is a method and a path. No token is added.
    pub fn send(&self, line: &str, headers: &[(&str, &str)], body: &[u8]) -> Response<Body> {
        let (method, path) = line.split_once(' ').unwrap();
        let request = Request::builder().method(method).uri(format!("http://{}{path}", self.address));
        let request = headers.iter().fold(request, |request, header| request.header(header.0, header.1));
        let answer = match body {
            [] => self.agent.run(request.body(()).unwrap()),
            _ => self.agent.run(request.body(body).unwrap()),
        };
        answer.unwrap_or_else(|error| panic!("{line}: {error}\n{}", self.job.read("log")))
    }

    fn send_with_token(&self, line: &str, body: &[u8]) -> Response<Body> {
        self.send(line, &[("authorization", &format!("Bearer {}", self.token))], body)
    }

    /// The status, and the answer as JSON or else as a string.
    pub fn ask(&self, line: &str, body: impl AsRef<[u8]>) -> (u16, Value) {
        let mut answer = self.send_with_token(line, body.as_ref());
        let text = answer.body_mut().read_to_string().unwrap();
        (answer.status().as_u16(), serde_json::from_str(&text).unwrap_or(text.into()))
    }

    #[track_caller]
    pub fn ok(&self, line: &str, body: impl AsRef<[u8]>) -> Value {
        let (status, answer) = self.ask(line, body);
        assert!(status < 300, "{line}: {status} {answer}");
        answer
    }

    #[track_caller]
    pub fn assert_refuses(&self, line: &str, body: impl AsRef<[u8]>, status: u16, words: &str) {
        let (found, answer) = self.ask(line, body);
        assert!(
            found == status && answer["error"].as_str().is_some_and(|said| said.contains(words)),
            "{found} {answer}"
        );
    }

    pub fn subscribe(&self, parameters: &str) -> impl Iterator<Item = Value> + Send + use<> {
        let answer = self.send_with_token(&format!("GET /rows{parameters}"), b"");
        assert_eq!(answer.status(), 200);
        let lines = BufReader::new(answer.into_body().into_reader()).lines().map(Result::unwrap);
        lines.filter(|line| !line.is_empty()).map(|line| serde_json::from_str(&line).unwrap())
    }

    /// The value of the sample that has this name and these labels.
    pub fn metric(&self, sample: &str) -> Option<f64> {
        let text = self.ok("GET /metrics", "");
        text.as_str()?.lines().find_map(|line| line.strip_prefix(sample)?.strip_prefix(' ')?.parse().ok())
    }

    /// Sends SIGTERM, and gives the exit status.
    pub fn stop(mut self) -> Option<i32> {
        signal(&self.child, "TERM");
        self.child.wait().unwrap().code()
    }
}

/// It is killed, with no chance to save anything.
impl Drop for Server<'_> {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
