//! The live sources that are built in, and which of them an input means.

mod follow;
mod mqtt;
mod pipe;
mod senders;
mod tape;
mod tcp;

use std::io;
use std::sync::Arc;

use epl_compiler::Plan;

use self::follow::Follow;
use self::pipe::Pipe;
use self::tape::Player;
pub(crate) use self::tape::{LANE as TEXT_LANE, Place};
use crate::chunker::Chunk;
use crate::format::Format;
use crate::live::{Inbox, Source, Tap};
use crate::source::SourceInfo;
use crate::{Address, Error, ReadOptions, SourceSpec, layout};

/// How an input is read, if not as a regular file.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Pipe,
    Followed,
    /// JSON Lines from the network, or from a source of the user's.
    Messages,
}

impl Kind {
    pub fn of(spec: &SourceSpec, draft: &Plan, options: &ReadOptions) -> Option<Self> {
        // A compressed file does not grow, and a table with no times holds from the beginning.
        let may_grow = || !spec.is_stdin() && !spec.is_packed() && !layout::is_timeless(spec, draft, options);
        if spec.address().is_some() || options.taps.has(&spec.name()) {
            Some(Self::Messages)
        } else if options.follows && may_grow() && (spec.path.is_file() || !spec.path.exists()) {
            Some(Self::Followed)
        } else {
            spec.size().is_none().then_some(Self::Pipe)
        }
    }
}

/// A source that is running.
pub(crate) struct Started {
    kind: Kind,
    pub tap: Arc<Tap>,
    /// Whether no run has read any of it.
    pub is_new: bool,
}

impl Started {
    /// Starts `specs[number]` if need be. There is none for a regular file.
    pub fn of(
        (number, specs): (usize, &[SourceSpec]),
        draft: &Plan,
        options: &ReadOptions,
    ) -> Result<Option<Self>, Error> {
        let spec = &specs[number];
        let Some(kind) = Kind::of(spec, draft, options) else { return Ok(None) };
        let make = |may_connect: bool| -> io::Result<Box<dyn Source>> {
            let player = || Player::new(spec, layout::expected(spec, draft, options), options);
            Ok(match kind {
                Kind::Messages => of_address(spec.address().unwrap_or_default().parse()?, may_connect, options)?,
                Kind::Followed => Box::new(Follow::new(spec.path.clone(), player(), options)?),
                Kind::Pipe => Box::new(Pipe::new(spec.clone(), player())?),
            })
        };
        let is_new = !options.taps.is_open(number) && options.bookmarks.as_ref().is_none_or(|marks| marks.is_empty());
        let tap = options.taps.open((number, specs), (options, kind != Kind::Pipe), make);
        Ok(Some(Self { kind, tap: tap.map_err(|error| Error::new(&spec.name(), error))?, is_new }))
    }

    /// Waits until its format is known. Also gives its first rows, unless it is one of messages.
    pub fn describe(
        &self,
        (number, spec): (usize, &SourceSpec),
        options: &ReadOptions,
    ) -> Result<(SourceInfo, Option<Chunk>), Error> {
        let fail = |cause: String| Error::new(&spec.name(), cause);
        let is_json = ["jsonl", "ndjson"].contains(&spec.stem_and_extension().1.as_str()) && options.pattern.is_none();
        let opening = match self.kind {
            Kind::Messages => None,
            // An empty log that is plainly JSON need not keep the other sources waiting for its first row.
            Kind::Followed if is_json && spec.size().unwrap_or(0) == 0 => {
                self.tap.totals(|totals| totals.opening.clone())
            }
            _ => self.tap.wait_for_opening().map_err(fail)?,
        };
        let mut source = SourceInfo::live(number, spec);
        let Some(opening) = opening else { return Ok((source, None)) };
        (source.format, source.note) = (Format::of_opening(&opening, options).map_err(fail)?, opening.note.clone());
        if let Some(encoding) = opening.encoding.as_ref().and_then(|name| crate::Encoding::for_label(name.as_bytes())) {
            source.changes.guessed.get_or_init(|| encoding);
        }
        Ok((source, Some(Chunk::of_rows(opening.sample.clone(), opening.first_line))))
    }
}

fn of_address(address: Address, may_connect: bool, options: &ReadOptions) -> io::Result<Box<dyn Source>> {
    let source: Box<dyn Source> = match address.scheme() {
        "tcp" | "epl" => Box::new(tcp::Listener::new(&address, options.longest_row, may_connect)?),
        "mqtt" | "mqtts" => Box::new(mqtt::Subscriber::new(&address)?),
        "kafka" if may_connect => return Err(io::Error::other(crate::net::NO_KAFKA)),
        "kafka" => Box::new(Unconnected),
        other => {
            return Err(io::Error::other(format!("an input cannot be {other}://; use tcp://, mqtt:// or kafka://")));
        }
    };
    Ok(if may_connect { source } else { Box::new(Unconnected) })
}

/// What stands for a network source while a program is only checked.
struct Unconnected;

impl Source for Unconnected {
    fn run(self: Box<Self>, _: Inbox) -> io::Result<()> {
        Err(io::Error::other("it never ends, so only `epl run` and `epl serve` read it"))
    }
}
