//! What one `epl` says to another over TCP.
//!
//! A sender begins with [`KNOCK`], which to any other reader of JSON is only space before the first row. An `epl`
//! answers [`WELCOME`], and from then on each message is a [`Frame`]: a line of JSON, with any rows after it.
//!
//! ```text
//! Hello ─▶           who is sending
//!       ◀─ Have      the last of its rows that is here, which the sender does not send again
//! Rows  ─▶
//!       ◀─ Have      once they are in the journal
//! Clock ─▶           at any time
//! Bye   ─▶ ◀─ Bye    the sender's input has ended
//! ```

use std::io::{self, BufRead, ErrorKind, Read, Write};

use epl_compiler::time::Micros;
use serde::{Deserialize, Serialize};

use crate::RowPlace;

pub(crate) const KNOCK: [u8; 4] = *b"\t \t ";
/// It ends in the version of the protocol.
pub(crate) const WELCOME: &[u8] = b"epl link 1\n";
/// What each frame starts with, and no row does.
pub(crate) const FIRST_BYTE: u8 = b'!';
/// The most bytes of rows in a frame, before its last row.
pub(crate) const FRAME_BYTES: usize = 1 << 20;
const LONGEST_LINE: u64 = 512;

#[derive(Serialize, Deserialize)]
pub(crate) struct Hello {
    /// It is the same in all the runs that share a folder of checkpoints.
    pub sender: String,
    /// Whether it is sure to come back after a crash.
    pub resumes: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Frame {
    Hello(Hello),
    Have(Option<RowPlace>),
    Rows {
        bytes: usize,
        last: RowPlace,
    },
    /// No later row ends before this.
    Clock(Micros),
    Bye,
}

pub(crate) fn out_of_turn() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "it does not keep to the protocol between two epls")
}

impl Frame {
    pub fn read(reader: &mut impl BufRead) -> io::Result<Self> {
        let mut line = Vec::new();
        reader.take(LONGEST_LINE).read_until(b'\n', &mut line)?;
        if !line.ends_with(b"\n") && (line.len() as u64) < LONGEST_LINE {
            return Err(io::Error::other("the connection was closed"));
        }
        line.strip_prefix(&[FIRST_BYTE]).and_then(|json| serde_json::from_slice(json).ok()).ok_or_else(out_of_turn)
    }

    pub fn write(&self, writer: &mut impl Write, rows: &[u8]) -> io::Result<()> {
        writer.write_all(&[&[FIRST_BYTE][..], &serde_json::to_vec(self)?, b"\n", rows].concat())
    }
}
