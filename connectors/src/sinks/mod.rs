//! Where rows go, other than to files.

mod allow;
mod delivery;
mod mqtt;
mod tcp;
mod varying;
mod webhook;

use std::io;

use epl_compiler::time::Micros;
use serde::{Deserialize, Serialize};

pub use self::allow::Allowed;
pub use self::delivery::Delivery;
pub use self::varying::address_fields;
use crate::Address;

/// Where a row stands among those of one sink. Rows come in this order, and a run that resumes gives each the place
/// that it had before. So a sink that stores the last place together with its rows can write each row exactly once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RowPlace {
    /// The row's end.
    pub time: Micros,
    /// How many rows with that end have come before it.
    pub number: u64,
}

/// One row of a query.
#[derive(Clone, Copy, Debug)]
pub struct Row<'a> {
    /// The query's name.
    pub query: &'a str,
    /// Its place in the output.
    pub place: RowPlace,
    /// The row as a JSON object, with a line ending.
    pub line: &'a [u8],
}

/// A row that a sink cannot take. It is counted and kept as a rejected row, and the run goes on.
#[derive(Clone, Debug)]
pub struct Refusal {
    /// Its index among those that were given.
    pub row: usize,
    /// Why.
    pub cause: String,
}

/// Something that takes rows. While it is busy the run waits, and so in turn do its sources.
///
/// ```
/// use epl_connectors::{Refusal, Row, Sink};
///
/// struct Pager;
///
/// impl Sink for Pager {
///     fn write(&mut self, rows: &[Row<'_>]) -> std::io::Result<Vec<Refusal>> {
///         rows.iter().for_each(|row| println!("{} has fired", row.query));
///         Ok(Vec::new())
///     }
/// }
/// ```
pub trait Sink: Send {
    /// Delivers rows. Once it has returned a checkpoint may cover them, and they are then never given again. After a
    /// crash, those since the last checkpoint are. An error stops the run.
    fn write(&mut self, rows: &[Row<'_>]) -> io::Result<Vec<Refusal>>;

    /// Says that every row that ends before `clock` has been written.
    fn advance(&mut self, _clock: Micros) -> io::Result<()> {
        Ok(())
    }

    /// Says that the input has ended. It is not called when a run only stops at a checkpoint.
    fn finish(&mut self) -> io::Result<()> {
        Ok(())
    }

    /// Whether its rows should have the column `_id_`, as if `--row-ids` were given.
    fn wants_ids(&self) -> bool {
        false
    }
}

/// The built-in sink for `address`. It connects when it first has something to send.
pub fn sink_for(address: &Address, delivery: Delivery) -> io::Result<Box<dyn Sink>> {
    Ok(match address.scheme() {
        "tcp" | "epl" if address.has_fields() => Box::new(varying::Varying::new(address, delivery)?),
        _ if address.has_fields() => return Err(io::Error::other("only a tcp:// address can have ?{field}")),
        "tcp" | "epl" => Box::new(tcp::Peer::fixed(address, delivery)?),
        "http" | "https" => Box::new(webhook::Webhook::new(address, delivery)?),
        "mqtt" | "mqtts" => Box::new(mqtt::Publisher::new(address, delivery)?),
        "kafka" => return Err(io::Error::other(crate::net::NO_KAFKA)),
        other => {
            let known = "tcp://, http://, https://, mqtt:// or kafka://";
            return Err(io::Error::other(format!("an output cannot be {other}://; use {known}")));
        }
    })
}
