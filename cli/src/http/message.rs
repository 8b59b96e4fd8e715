//! What a handler is given, and what it gives back.

use std::convert::Infallible;
use std::fmt::Display;
use std::pin::Pin;
use std::task::{Context, Poll};

use hyper::body::{Bytes, Frame, SizeHint};
use hyper::header::{HeaderMap, HeaderValue};
use serde::Serialize;
use tokio::sync::mpsc;

use super::StatusCode;

/// The headers of every answer, unless its handler sets them. They keep a browser from running, framing or storing it.
const GUARDS: [(&str, &str); 4] = [
    ("content-security-policy", "default-src 'none'; frame-ancestors 'none'"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cache-control", "no-store"),
];

pub(crate) type Answer = Result<Response, Error>;

pub(crate) struct Request {
    pub(super) params: Vec<(&'static str, String)>,
    /// The names and values after the `?`, decoded.
    pub queries: Vec<(String, String)>,
    pub(super) headers: HeaderMap,
    pub body: Bytes,
}

impl Request {
    /// What the path has in the place of the route's `{name}`, decoded.
    pub fn param(&self, name: &str) -> &str {
        &self.params.iter().find(|param| param.0 == name).expect("the route has that parameter").1
    }

    pub fn query(&self, name: &str) -> Option<&str> {
        self.queries.iter().find(|query| query.0 == name).map(|query| &*query.1)
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn text(&self) -> Result<&str, Error> {
        str::from_utf8(&self.body).map_err(|_| bad_request("the body is not UTF-8"))
    }
}

pub(crate) struct Response {
    status: StatusCode,
    headers: HeaderMap,
    content: Content,
}

enum Content {
    Whole(Bytes),
    Pieces(Box<dyn Iterator<Item = Vec<u8>> + Send>),
}

impl Response {
    fn new(content_type: &str, content: Content) -> Self {
        let response = Self { status: StatusCode::OK, headers: HeaderMap::new(), content };
        GUARDS.into_iter().chain([("content-type", content_type)]).fold(response, |all, one| all.header(one.0, one.1))
    }

    pub fn bytes(content_type: &str, body: impl Into<Bytes>) -> Self {
        Self::new(content_type, Content::Whole(body.into()))
    }

    pub fn json(value: &impl Serialize) -> Self {
        Self::bytes("application/json", serde_json::to_string(value).expect("an answer is plain data") + "\n")
    }

    /// An answer that is sent as it is made. `pieces` is pulled on a thread of its own, only as fast as the client
    /// reads. It may block, but should give a piece now and then, if only an empty one: that is when it is dropped,
    /// once the client has gone.
    pub fn stream(content_type: &str, pieces: impl Iterator<Item = Vec<u8>> + Send + 'static) -> Self {
        Self::new(content_type, Content::Pieces(Box::new(pieces)))
    }

    pub fn status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }

    /// # Panics
    /// If `name` is not in lower case, or `value` has a control character.
    pub fn header(mut self, name: &'static str, value: &str) -> Self {
        self.headers.insert(name, HeaderValue::from_str(value).expect("a header has no control characters"));
        self
    }

    pub(super) fn begin(self) -> hyper::Response<Body> {
        let mut response = hyper::Response::new(match self.content {
            Content::Whole(bytes) => Body::Whole(bytes),
            Content::Pieces(mut pieces) => {
                let (sender, receiver) = mpsc::channel(1);
                tokio::task::spawn_blocking(move || pieces.try_for_each(|piece| sender.blocking_send(piece)));
                Body::Pieces(receiver)
            }
        });
        (*response.status_mut(), *response.headers_mut()) = (self.status, self.headers);
        response
    }
}

/// A refusal. It is sent as `{"error": "..."}`.
pub(crate) struct Error(pub(super) Box<Response>);

impl Error {
    pub fn new(status: StatusCode, message: impl ToString) -> Self {
        Self(Response::json(&serde_json::json!({ "error": message.to_string() })).status(status).into())
    }

    pub fn header(self, name: &'static str, value: &str) -> Self {
        Self(self.0.header(name, value).into())
    }
}

pub(crate) fn bad_request(cause: impl Display) -> Error {
    Error::new(StatusCode::BAD_REQUEST, format!("{cause:#}"))
}

impl From<anyhow::Error> for Error {
    fn from(error: anyhow::Error) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}"))
    }
}

pub(super) enum Body {
    Whole(Bytes),
    Pieces(mpsc::Receiver<Vec<u8>>),
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let next = match self.get_mut() {
            Self::Whole(bytes) => Poll::Ready(Some(std::mem::take(bytes)).filter(|bytes| !bytes.is_empty())),
            Self::Pieces(pieces) => pieces.poll_recv(context).map(|piece| piece.map(Bytes::from)),
        };
        next.map(|bytes| bytes.map(|bytes| Ok(Frame::data(bytes))))
    }

    fn size_hint(&self) -> SizeHint {
        if let Self::Whole(bytes) = self { SizeHint::with_exact(bytes.len() as u64) } else { SizeHint::new() }
    }
}
