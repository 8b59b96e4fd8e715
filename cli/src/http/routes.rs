//! Finds the handler of a method and a path.

use std::sync::Arc;

use percent_encoding::percent_decode_str;

use super::{Answer, Error, Method, Request, StatusCode};

type Handler<S> = Arc<dyn Fn(&S, Request) -> Answer + Send + Sync>;
type Params = Vec<(&'static str, String)>;

/// Handlers, and the state that they share. Each call has a thread to itself, and may block.
pub(crate) struct Routes<S> {
    pub(super) state: Arc<S>,
    routes: Vec<Route<S>>,
}

pub(super) struct Route<S> {
    method: Method,
    /// A segment such as `{name}` stands for any that is not empty.
    path: &'static str,
    pub needs_token: bool,
    pub handler: Handler<S>,
}

impl<S> Route<S> {
    fn params(&self, path: &str) -> Option<Params> {
        let (mut params, mut given) = (Vec::new(), path.split('/'));
        for wanted in self.path.split('/') {
            let segment = percent_decode_str(given.next()?).decode_utf8().ok()?;
            match wanted.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')) {
                Some(name) if !segment.is_empty() => params.push((name, segment.into())),
                None if segment == wanted => {}
                _ => return None,
            }
        }
        given.next().is_none().then_some(params)
    }
}

impl<S> Routes<S> {
    pub fn new(state: Arc<S>) -> Self {
        Self { state, routes: Vec::new() }
    }

    pub fn route(
        mut self,
        method: Method,
        path: &'static str,
        handler: impl Fn(&S, Request) -> Answer + Send + Sync + 'static,
    ) -> Self {
        self.routes.push(Route { method, path, needs_token: true, handler: Arc::new(handler) });
        self
    }

    /// A `GET` that needs no token, and so must tell nothing.
    pub fn public(
        mut self,
        path: &'static str,
        handler: impl Fn(&S, Request) -> Answer + Send + Sync + 'static,
    ) -> Self {
        self.routes.push(Route { method: Method::GET, path, needs_token: false, handler: Arc::new(handler) });
        self
    }

    pub(super) fn find(&self, method: &Method, path: &str) -> Result<(&Route<S>, Params), Error> {
        let (method, mut others) = (if method == Method::HEAD { &Method::GET } else { method }, Vec::new());
        for (route, params) in self.routes.iter().filter_map(|route| Some((route, route.params(path)?))) {
            if route.method == method {
                return Ok((route, params));
            }
            others.push(route.method.as_str());
        }
        Err(match others.join(", ") {
            none if none.is_empty() => Error::new(StatusCode::NOT_FOUND, format!("there is nothing at {path}")),
            allowed => {
                Error::new(StatusCode::METHOD_NOT_ALLOWED, format!("{path} takes {allowed}")).header("allow", &allowed)
            }
        })
    }
}
