//! Who may ask: the checks of a request's host, origin and token.
//!
//! Any page that a user opens can send requests to their own machine. The browser names that page in `Origin`. If the
//! page's owner points its name at this machine, to pass for the same origin, that name shows in `Host`.

use std::net::IpAddr;

use hyper::Uri;
use hyper::header::{AUTHORIZATION, HOST, HeaderMap, HeaderName, HeaderValue, ORIGIN};
use hyper::http::uri::Authority;

use super::{Error, StatusCode, Token};

pub(super) struct Gate {
    pub token: Token,
    pub hosts: Vec<String>,
    pub origins: Vec<String>,
    pub is_on_loopback: bool,
}

pub(super) fn host(text: &str) -> Result<String, &'static str> {
    let authority = text.parse::<Authority>().ok().filter(|_| !text.contains(['*', '@']));
    authority.map(|authority| authority.host().to_ascii_lowercase()).ok_or("expected a name, such as epl.example.com")
}

/// An origin as browsers write it.
pub(super) fn origin(text: &str) -> Result<String, &'static str> {
    let written = |uri: Uri| {
        let (scheme, host) = (uri.scheme_str()?, uri.host().filter(|host| !host.contains('*'))?);
        let port = uri.port_u16().filter(|&port| ![("http", 80), ("https", 443)].contains(&(scheme, port)));
        let port = port.map(|port| format!(":{port}")).unwrap_or_default();
        (uri.path() == "/").then(|| format!("{scheme}://{host}{port}").to_ascii_lowercase())
    };
    text.parse().ok().and_then(written).ok_or("expected a site with no path, such as https://dash.example.com")
}

/// The value of a header that is there just once.
fn only(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    let mut values = headers.get_all(name).iter();
    values.next().filter(|_| values.next().is_none())?.to_str().ok()
}

impl Gate {
    /// Returns the request's origin, if it is another site that has been allowed.
    pub fn check_site(&self, headers: &HeaderMap) -> Result<Option<HeaderValue>, Error> {
        let Some(authority) = only(headers, HOST).filter(|authority| self.is_own(authority)) else {
            let message = "the server is not known by the name in the Host header; --allow-host adds a name";
            return Err(Error::new(StatusCode::FORBIDDEN, message));
        };
        let Some(value) = headers.get(ORIGIN) else { return Ok(None) };
        let origin = only(headers, ORIGIN).unwrap_or_default();
        if self.origins.iter().any(|allowed| allowed == origin) {
            Ok(Some(value.clone()))
        } else if origin.split_once("://").is_some_and(|(_, site)| site.eq_ignore_ascii_case(authority)) {
            Ok(None)
        } else {
            let message = "pages of other sites may not call this server; --allow-origin adds a site";
            Err(Error::new(StatusCode::FORBIDDEN, message))
        }
    }

    /// Any port will do, since a tunnel or a container changes it. So will any address, if the server can be reached
    /// from outside: only a name can be pointed at another machine.
    fn is_own(&self, authority: &str) -> bool {
        host(authority).is_ok_and(|name| {
            let address = name.trim_matches(['[', ']']).parse::<IpAddr>();
            let is_own_address = address.is_ok_and(|address| address.is_loopback() || !self.is_on_loopback);
            is_own_address || name == "localhost" || self.hosts.contains(&name)
        })
    }

    pub fn check_token(&self, headers: &HeaderMap) -> Result<(), Error> {
        let credentials = only(headers, AUTHORIZATION).and_then(|value| value.split_once(' '));
        match credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) {
            Some((_, shown)) if self.token.is(shown.trim()) => Ok(()),
            shown => {
                let message = shown.map_or("send the token as `Authorization: Bearer TOKEN`", |_| "the token is wrong");
                Err(Error::new(StatusCode::UNAUTHORIZED, message).header("www-authenticate", "Bearer"))
            }
        }
    }
}
