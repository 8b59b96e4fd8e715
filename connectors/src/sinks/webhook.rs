//! Each row as a POST, one at a time and in order.

use std::io;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ureq::Agent;
use ureq::http::header::{AUTHORIZATION, CONTENT_TYPE, RETRY_AFTER};
use ureq::http::{HeaderMap, HeaderName, HeaderValue, Request, Uri};

use super::{Delivery, Refusal, Row, Sink};
use crate::Address;
use crate::format::json;
use crate::net::{for_good, tls};

const REQUEST_TIME: Duration = Duration::from_secs(15);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(300);
/// How much of an answer is read, so that its connection can be used again.
const LONGEST_ANSWER: u64 = 1 << 16;

pub(super) struct Webhook {
    agent: Agent,
    uri: Uri,
    headers: HeaderMap,
    delivery: Delivery,
}

impl Webhook {
    pub fn new(address: &Address, delivery: Delivery) -> io::Result<Self> {
        address.endpoint(Some(0))?;
        let uri = address.without_login().parse().map_err(|_| for_good("it is not a URL: write a space as %20"))?;
        let login = address.login().map(|(user, password)| STANDARD.encode(format!("{user}:{password}")));
        let login = login.map(|login| (AUTHORIZATION.to_string(), format!("Basic {login}")));
        let mut headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
        for (name, value) in login.iter().chain(&delivery.headers) {
            let (name, value) = HeaderName::try_from(name)
                .ok()
                .zip(HeaderValue::try_from(value).ok())
                .ok_or_else(|| for_good("a --header has a character that no header may have"))?;
            headers.insert(name, value);
        }
        let config = Agent::config_builder()
            .tls_config(tls::web_client_tls(address.scheme())?)
            .http_status_as_error(false)
            // A redirect would send rows and secrets to an address that the user has not given.
            .max_redirects(0)
            .timeout_global(Some(REQUEST_TIME))
            .user_agent(concat!("epl/", env!("CARGO_PKG_VERSION")));
        Ok(Self { agent: config.build().into(), uri, headers, delivery })
    }

    /// Gives the cause, if the server will not have this one row.
    fn post(&self, body: &[u8]) -> io::Result<Option<String>> {
        let mut request = Request::post(&self.uri).body(body).map_err(io::Error::other)?;
        *request.headers_mut() = self.headers.clone();
        // The id comes first, and is a string of JSON, which is how the header has it too.
        let id = json::entries(body).ok().and_then(|entries| HeaderValue::from_str(entries.first()?.1).ok());
        request.headers_mut().extend(id.map(|id| (HeaderName::from_static("idempotency-key"), id)));
        let mut answer = self.agent.run(request).map_err(|error| match error {
            ureq::Error::Io(error) if error.get_ref().is_some_and(|cause| cause.is::<rustls::Error>()) => {
                for_good(error.to_string())
            }
            ureq::Error::Io(error) => io::Error::other(error),
            ureq::Error::BadUri(_) | ureq::Error::Http(_) => for_good("it is not a URL"),
            ureq::Error::Rustls(error) => for_good(error.to_string()),
            other => io::Error::other(other.to_string()),
        })?;
        _ = answer.body_mut().with_config().limit(LONGEST_ANSWER).read_to_vec();
        let cause = format!("it answers {}", answer.status());
        match answer.status().as_u16() {
            200..300 => Ok(None),
            408 | 425 | 429 | 500.. => {
                let seconds = answer.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
                self.delivery.pause(seconds.map_or(Duration::ZERO, Duration::from_secs).min(LONGEST_RETRY_AFTER));
                Err(io::Error::other(cause))
            }
            // These would be the answer to every row.
            ..=399 | 401..=407 | 410 | 415 => Err(for_good(cause)),
            400.. => Ok(Some(cause)),
        }
    }
}

impl Sink for Webhook {
    fn write(&mut self, rows: &[Row<'_>]) -> io::Result<Vec<Refusal>> {
        let mut refusals = Vec::new();
        for (index, row) in rows.iter().enumerate() {
            let cause = self.delivery.persist(|| self.post(row.line.trim_ascii_end()))?;
            refusals.extend(cause.map(|cause| Refusal { row: index, cause }));
        }
        Ok(refusals)
    }

    fn wants_ids(&self) -> bool {
        true
    }
}
