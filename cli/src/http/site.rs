//! Answers one request: it passes the gate, its body is read within limits, and its handler is called.

use std::sync::Arc;
use std::time::Duration;

use bytesize::ByteSize;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Bytes, Incoming};
use hyper::header::{ACCESS_CONTROL_ALLOW_ORIGIN, CONTENT_ENCODING};
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};

use super::gate::Gate;
use super::message::Body;
use super::{Answer, Error, Method, Request, Response, Routes, StatusCode, bad_request};

/// How long the head of a request may take, and so how long a connection may be idle. A body gets as long, and a
/// second more for each `SLOWEST_RATE` bytes that have come.
pub(super) const SENDING_TIME: Duration = Duration::from_secs(10);
const SLOWEST_RATE: f64 = 16.0 * 1024.0;
/// How many bodies of the largest size are held at once. Further ones wait in their sockets.
const BODIES: usize = 8;

pub(super) struct Site<S> {
    gate: Gate,
    routes: Routes<S>,
    largest_body: u32,
    pub most_connections: u32,
    /// A permit for each byte.
    room: Arc<Semaphore>,
}

impl<S: Send + Sync + 'static> Site<S> {
    pub fn new(gate: Gate, routes: Routes<S>, largest_body: u32, most_connections: u32) -> Self {
        let room = Arc::new(Semaphore::new((largest_body as usize).saturating_mul(BODIES).min(Semaphore::MAX_PERMITS)));
        Self { gate, routes, largest_body, most_connections, room }
    }

    /// A connection with no seat is one too many, and is only told so.
    pub async fn answer(&self, request: hyper::Request<Incoming>, has_seat: bool) -> hyper::Response<Body> {
        let (answer, other_site) = match self.gate.check_site(request.headers()) {
            Err(refusal) => (Err(refusal), None),
            Ok(site) if !has_seat => {
                let message =
                    format!("the server has {} connections, which is --max-connections", self.most_connections);
                (Err(Error::new(StatusCode::SERVICE_UNAVAILABLE, message).header("retry-after", "1")), site)
            }
            // A browser asks first, and without the token.
            Ok(site @ Some(_)) if request.method() == Method::OPTIONS => {
                let permission = Response::bytes("text/plain", "")
                    .header("access-control-allow-methods", "GET, POST, PUT, DELETE")
                    .header("access-control-allow-headers", "authorization, content-type")
                    .header("access-control-max-age", "600");
                (Ok(permission), site)
            }
            Ok(site) => (self.handle(request).await, site),
        };
        let mut response = answer.unwrap_or_else(|refusal| *refusal.0).begin();
        response.headers_mut().extend(other_site.map(|site| (ACCESS_CONTROL_ALLOW_ORIGIN, site)));
        response
    }

    async fn handle(&self, request: hyper::Request<Incoming>) -> Answer {
        let (head, body) = request.into_parts();
        let found = self.routes.find(&head.method, head.uri.path());
        let is_public = found.as_ref().is_ok_and(|(route, _)| !route.needs_token);
        if !is_public {
            self.gate.check_token(&head.headers)?;
        }
        let (route, params) = found?;
        if head.headers.get(CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
            return Err(Error::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "send the body without compression"));
        }
        // Whoever has no token can take up no room.
        let size = if is_public { 0 } else { body.size_hint().exact().unwrap_or(self.largest_body.into()) };
        let room = self.room.clone().acquire_many_owned(self.check_size(size)?).await;
        let body = if is_public { Bytes::new() } else { self.read(body).await? };
        let queries = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).into_owned().collect();
        let request = Request { params, queries, headers: head.headers, body };
        let (handler, state) = (route.handler.clone(), self.routes.state.clone());
        let handled = tokio::task::spawn_blocking(move || (handler(&state, request), room).0).await;
        handled.map_err(|panic| Error::new(StatusCode::INTERNAL_SERVER_ERROR, format!("internal error: {panic}")))?
    }

    fn check_size(&self, size: u64) -> Result<u32, Error> {
        size.try_into().ok().filter(|&size| size <= self.largest_body).ok_or_else(|| {
            let message =
                format!("the body is larger than {}, which is --max-request", ByteSize(self.largest_body.into()));
            Error::new(StatusCode::PAYLOAD_TOO_LARGE, message)
        })
    }

    async fn read(&self, mut body: Incoming) -> Result<Bytes, Error> {
        let (mut bytes, began) = (Vec::with_capacity(body.size_hint().lower() as usize), Instant::now());
        loop {
            let deadline = began + SENDING_TIME + Duration::from_secs_f64(bytes.len() as f64 / SLOWEST_RATE);
            let frame = timeout_at(deadline.min(Instant::now() + SENDING_TIME), body.frame()).await;
            match frame.map_err(|_| Error::new(StatusCode::REQUEST_TIMEOUT, "the body came too slowly"))? {
                None => return Ok(bytes.into()),
                Some(Err(cause)) => return Err(bad_request(cause)),
                Some(Ok(frame)) => {
                    let data = frame.into_data().unwrap_or_default();
                    self.check_size((bytes.len() + data.len()) as u64)?;
                    bytes.extend_from_slice(&data);
                }
            }
        }
    }
}
