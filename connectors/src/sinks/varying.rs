//! A TCP address whose host or port comes from each row, as with SODBASE's `AddressVarySocketOutputAdaptor`.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::time::Instant;

use epl_compiler::Value;
use epl_compiler::time::Micros;

use super::tcp::{Peer, Reader};
use super::{Delivery, Refusal, Row, Sink};
use crate::Address;
use crate::format::json;
use crate::net::split_endpoint;

/// One address that is down must not hold up the rows for all the others for ever.
const USUAL_RETRIES: u32 = 3;
/// The least recently used connection is closed to make room for another.
const MOST_PEERS: usize = 256;

pub(super) struct Varying {
    template: String,
    reader: Reader,
    delivery: Delivery,
    /// Each with when it was last used.
    peers: HashMap<(String, u16), (Peer, Instant)>,
}

/// The text before the first `?{field}`, and then each field with the text after it.
fn parts(template: &str) -> (&str, impl Iterator<Item = (&str, &str)>) {
    let mut parts = template.split("?{");
    (parts.next().unwrap_or_default(), parts.map(|part| part.split_once('}').unwrap_or((part, "?"))))
}

/// The columns that `address` takes from each row.
pub fn address_fields(address: &Address) -> impl Iterator<Item = &str> {
    parts(address.host()).1.map(|part| part.0.trim())
}

fn fill(template: &str, mut value: impl FnMut(&str) -> Result<String, String>) -> Result<String, String> {
    let (start, mut fields) = parts(template);
    fields.try_fold(start.to_owned(), |text, (name, after)| Ok(text + &value(name.trim())? + after))
}

impl Varying {
    pub fn new(address: &Address, mut delivery: Delivery) -> io::Result<Self> {
        let example = fill(address.host(), |_| Ok("1".into())).unwrap_or_default();
        if split_endpoint(&example, Some(1).filter(|_| example == "1")).is_none() {
            return Err(io::Error::other("expected a host and a port, as in ?{host}:?{port}"));
        } else if delivery.allowed.is_empty() {
            return Err(io::Error::other("its address comes from the events, so say where rows may go with --allow"));
        }
        // A receiver must not wait for a sender that may never have a row for it again.
        (delivery.folder, delivery.retries) = (None, delivery.retries.or(Some(USUAL_RETRIES)));
        Ok(Self { template: address.host().into(), reader: Reader::of(address)?, delivery, peers: HashMap::new() })
    }

    fn endpoint(&self, row: &Row<'_>) -> Result<(String, u16), String> {
        let entries = json::entries(row.line.trim_ascii_end())?;
        let value = |name: &str| match entries
            .iter()
            .find(|entry| entry.0 == name)
            .map(|entry| json::value(entry.1.as_bytes(), 0))
        {
            Some(Ok(Value::Text(text))) if !text.is_empty() => Ok(text.to_string()),
            Some(Ok(Value::Int(number))) => Ok(number.to_string()),
            _ => Err(format!("`{name}` has no text or whole number for the address")),
        };
        let text = fill(&self.template, value)?;
        let shown = || text.chars().take(100).flat_map(char::escape_debug).collect::<String>();
        match split_endpoint(&text, None) {
            Some(endpoint) if self.delivery.allowed.iter().any(|allowed| allowed.has(&endpoint)) => Ok(endpoint),
            Some(_) => Err(format!("--allow does not list `{}`", shown())),
            None => Err(format!("`{}` is not a host and a port", shown())),
        }
    }

    fn peer(&mut self, endpoint: &(String, u16)) -> &mut Peer {
        if self.peers.len() >= MOST_PEERS && !self.peers.contains_key(endpoint) {
            let oldest = self.peers.iter().min_by_key(|peer| peer.1.1).map(|peer| peer.0.clone());
            oldest.and_then(|oldest| self.peers.remove(&oldest)).into_iter().for_each(|mut old| _ = old.0.finish());
        }
        let new = || {
            // Two addresses may lead to one `epl`, which must not take them for one sender.
            let sender = format!(
                "{}-{:x}",
                self.delivery.sender,
                xxhash_rust::xxh3::xxh3_64(format!("{endpoint:?}").as_bytes())
            );
            let mut delivery = self.delivery.clone();
            delivery.sender = sender;
            (Peer::new(endpoint.clone(), self.reader, delivery), Instant::now())
        };
        let (peer, used) = self.peers.entry(endpoint.clone()).or_insert_with(new);
        *used = Instant::now();
        peer
    }
}

impl Sink for Varying {
    fn write(&mut self, rows: &[Row<'_>]) -> io::Result<Vec<Refusal>> {
        let (mut refusals, mut by_endpoint) = (Vec::new(), BTreeMap::<_, Vec<usize>>::new());
        for (index, row) in rows.iter().enumerate() {
            match self.endpoint(row) {
                Ok(endpoint) => by_endpoint.entry(endpoint).or_default().push(index),
                Err(cause) => refusals.push(Refusal { row: index, cause }),
            }
        }
        for (endpoint, indexes) in by_endpoint {
            let own: Vec<_> = indexes.iter().map(|&index| rows[index]).collect();
            let mut left = &own[..];
            if let Err(error) = self.peer(&endpoint).deliver(&mut left) {
                if self.delivery.gives_up() {
                    return Err(error);
                }
                let cause = format!("{}:{}: {error}", endpoint.0, endpoint.1);
                refusals
                    .extend(indexes[own.len() - left.len()..].iter().map(|&row| Refusal { row, cause: cause.clone() }));
            }
        }
        Ok(refusals)
    }

    fn advance(&mut self, clock: Micros) -> io::Result<()> {
        self.peers.values_mut().filter(|peer| peer.0.is_connected()).try_for_each(|peer| peer.0.advance(clock))
    }

    /// Each row has been delivered or refused, so a receiver that has gone since is no error.
    fn finish(&mut self) -> io::Result<()> {
        self.peers.drain().for_each(|(_, mut peer)| _ = peer.0.finish());
        Ok(())
    }
}
