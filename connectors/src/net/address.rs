//! Addresses, and the part of each that may be shown.
//!
//! They are not quite URLs: MQTT has `#` in its topics, Kafka has a list of hosts, and `?{field}` may stand for a host.

use std::str::FromStr;
use std::time::Duration;
use std::{fmt, io};

use epl_compiler::time;
use percent_encoding::percent_decode_str;

/// `SCHEME://[USER[:PASSWORD]@]HOST[:PORT][/PATH][?NAME=VALUE&...]`.
///
/// It is displayed without its user, password and options, and a webhook's without its path, since any of those may be
/// a secret. No error quotes them either.
#[derive(Clone)]
pub struct Address {
    scheme: String,
    login: Option<(String, String)>,
    host: String,
    /// With its `/` and its escapes.
    path: String,
    query: String,
}

fn refuse<T>(cause: impl Into<String>) -> io::Result<T> {
    Err(io::Error::new(io::ErrorKind::InvalidInput, cause.into()))
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into()
}

impl FromStr for Address {
    type Err = io::Error;

    fn from_str(text: &str) -> io::Result<Self> {
        let Some(scheme) = Self::scheme_of(text) else { return refuse("expected an address, such as tcp://HOST:PORT") };
        let rest = &text[scheme.len() + "://".len()..];
        let options = rest.match_indices('?').map(|found| found.0).find(|&at| !rest[at..].starts_with("?{"));
        let (rest, query) = options.map_or((rest, ""), |at| (&rest[..at], &rest[at + 1..]));
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        if path.contains('@') || query.contains('@') {
            return refuse("write `/` and `?` in a password as %2F and %3F, and `@` after the host as %40");
        }
        let (login, host) = authority.rsplit_once('@').map_or((None, authority), |(login, host)| (Some(login), host));
        let login = login.map(|login| login.split_once(':').unwrap_or((login, "")));
        Ok(Self {
            scheme,
            login: login.map(|(user, password)| (decode(user), decode(password))),
            host: host.into(),
            path: path.into(),
            query: query.into(),
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shows_path = ["mqtt", "mqtts", "kafka"].contains(&self.scheme());
        write!(f, "{}://{}{}", self.scheme, self.host, if shows_path { &self.path } else { "" })
    }
}

impl Address {
    /// The scheme of `text` in lower case, if it is an address and not the name of a file.
    pub fn scheme_of(text: &str) -> Option<String> {
        let is_word =
            |scheme: &&str| !scheme.is_empty() && scheme.chars().all(|c| c.is_ascii_alphanumeric() || c == '+');
        text.split_once("://").map(|parts| parts.0).filter(is_word).map(str::to_lowercase)
    }

    /// What messages, checkpoints and lineage call `text`, which may be the name of a file or an address that is wrong.
    pub fn name_of(text: &str) -> String {
        match (text.parse::<Self>(), Self::scheme_of(text)) {
            (Ok(address), _) => address.to_string(),
            (_, Some(scheme)) => format!("{scheme}://..."),
            _ => text.into(),
        }
    }

    /// Such as `tcp`.
    pub fn scheme(&self) -> &str {
        &self.scheme
    }

    /// The user and the password.
    pub fn login(&self) -> Option<(&str, &str)> {
        self.login.as_ref().map(|(user, password)| (&**user, &**password))
    }

    /// The host and the port, as they are written.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// What follows the `/` after the host.
    pub fn path(&self) -> String {
        decode(self.path.get(1..).unwrap_or_default())
    }

    pub(crate) fn without_login(&self) -> String {
        let Self { scheme, host, path, query, .. } = self;
        format!("{scheme}://{host}{path}{}{query}", if query.is_empty() { "" } else { "?" })
    }

    /// The name and the value of each option.
    pub fn options(&self) -> impl Iterator<Item = (String, String)> {
        let options = self.query.split('&').filter(|option| !option.is_empty());
        options
            .map(|option| option.split_once('=').unwrap_or((option, "")))
            .map(|(name, value)| (decode(name), decode(value)))
    }

    /// The value of one option.
    pub fn option(&self, name: &str) -> Option<String> {
        self.options().filter(|option| option.0 == name).last().map(|option| option.1)
    }

    pub(crate) fn duration(&self, name: &str) -> io::Result<Option<Duration>> {
        let parse = |text: String| time::parse_duration(&text).or_else(|cause| refuse(format!("`{name}`: {cause}")));
        Ok(self.option(name).map(parse).transpose()?.map(|micros| Duration::from_micros(micros.max(0) as u64)))
    }

    /// Whether part of it is to be taken from each row.
    pub fn has_fields(&self) -> bool {
        [&self.host, &self.path, &self.query].iter().any(|part| part.contains("?{"))
    }

    /// Fails if it has an option that is not `known`.
    pub(crate) fn check_options(&self, known: &[&str]) -> io::Result<()> {
        match known {
            _ if self.options().all(|option| known.contains(&option.0.as_str())) => Ok(()),
            [] => refuse("it takes no options after `?`"),
            _ => refuse(format!("the only options after `?` are `{}`", known.join("`, `"))),
        }
    }

    /// Fails unless it is a host and a port, with perhaps some of the `known` options.
    pub(crate) fn check_plain(&self, known: &[&str]) -> io::Result<()> {
        if self.login.is_some() || self.path.len() > 1 {
            return refuse("it takes a host and a port, and no user or path");
        }
        self.check_options(known)
    }

    /// The host and the port. With no host it is this machine.
    pub(crate) fn endpoint(&self, usual_port: Option<u16>) -> io::Result<(String, u16)> {
        split_endpoint(&self.host, usual_port)
            .map_or_else(|| refuse("expected a host and a port, as in 127.0.0.1:9000"), Ok)
    }
}

pub(crate) fn split_endpoint(text: &str, usual_port: Option<u16>) -> Option<(String, u16)> {
    let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
        Some((host, port)) => (host, port.parse().ok()?),
        None => (text, usual_port?),
    };
    let host = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
    let is_name = host.chars().all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c));
    let host = if host.is_empty() { "127.0.0.1".into() } else { host.to_lowercase() };
    (is_name || host.parse::<std::net::Ipv6Addr>().is_ok()).then_some((host, port))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_shows_a_secret() {
        for (text, name) in [
            ("mqtt://ann:s3cret@broker:1883/plant/#?client-id=s3cret", "mqtt://broker:1883/plant/#"),
            ("mqtt://ann:s3@cret@broker/a", "mqtt://broker/a"),
            ("mqtt://ann:12/s3cret@broker/a", "mqtt://..."),
            ("mqtt://ann:s3?cret@broker/a", "mqtt://..."),
            ("HTTPS://hooks.example/T0/s3cret?key=s3cret", "https://hooks.example"),
            ("tcp://?{host}:?{port}", "tcp://?{host}:?{port}"),
            ("logs/a://b.csv", "logs/a://b.csv"),
        ] {
            assert_eq!(Address::name_of(text), name);
        }
        let address: Address = "mqtt://ann:a%2Fb@[::1]/x%3Fy".parse().unwrap();
        assert_eq!((address.login(), &*address.path()), (Some(("ann", "a/b")), "x?y"));
        assert_eq!(address.endpoint(Some(1883)).unwrap(), ("::1".into(), 1883));
    }
}
