//! The state of a run as data that outlives it: the stored format, and how it is fitted to another plan.
//!
//! A snapshot is a list of *records*. Each holds one kind of state of one query, by key or by event, as values. None
//! says which worker held it, which queries shared it in memory, or how it was hashed. *Labels* name the queries and
//! their columns, so a later plan can number them as it likes.
//!
//! **Every type here or in a `saved` module that derives `Serialize` is part of the format**, as are `Value`, `Trap`
//! and the text that `epl_compiler::plan` gives for identities. A change to one needs a new [`VERSION`], and a way to
//! read the old one. The fixtures in `tests/checkpoints` hold each version to that.

mod events;
mod labels;
mod records;
mod refill;
mod resume;
mod seal;
mod sizes;

use std::sync::Arc;

use epl_compiler::time::{self, Micros};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub(crate) use self::events::{SavedEvents, SavedPlace};
pub(crate) use self::labels::{Began, Label, SavedCounts, labels};
pub(crate) use self::records::{Loader, Origin, Part, Record, SavedPane, Saver};
pub use self::resume::Resume;
pub(crate) use self::resume::field_labels;
pub use self::seal::{Seal, SealError};

const VERSION: u32 = 1;
const SEAL: Seal = Seal { magic: *b"EPLSTATE", version: VERSION };

/// The state of a plan's queries at one moment. [`Resume`] fits it to a plan again.
///
/// Store it with [`Snapshot::to_bytes`], or through serde, which gives the same bytes. They carry a checksum and a
/// version, and every later release can read them.
#[derive(Clone)]
pub struct Snapshot {
    pub(crate) labels: Arc<[Label]>,
    pub(crate) share: Share,
    /// It is not stored.
    start: Start,
}

/// Where the queries that are added begin.
#[derive(Clone, Copy)]
enum Start {
    /// After the last event, or after this time if that is earlier. See [`Snapshot::taken_at`].
    AfterEvents(Micros),
    /// See [`Snapshot::to_be_refilled`].
    AtWatermark,
}

/// What one operator on one worker adds to a snapshot, or what all of them do.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Share {
    pub clock: Option<SavedClock>,
    pub records: Vec<Record>,
    pub counts: Vec<SavedCounts>,
    pub unordered: Vec<Unordered>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct SavedClock {
    /// The ends of the first and the last event.
    pub seen: Option<(Micros, Micros)>,
    /// Every row that ends before this has been made.
    pub horizon: Micros,
    /// An event that ends before this is late.
    pub watermark: Micros,
}

/// Input events whose order among those of their time is still to be settled.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Unordered {
    pub stream: Option<String>,
    /// The name and type of each column.
    pub fields: Vec<String>,
    pub events: SavedEvents,
}

impl Share {
    pub fn absorb(&mut self, other: Share) {
        self.clock = self.clock.or(other.clock);
        self.records.extend(other.records);
        self.counts.extend(other.counts);
        self.unordered.extend(other.unordered);
    }
}

/// Why a [`Snapshot`] could not be read or restored.
#[derive(Debug, thiserror::Error)]
pub enum RestoreError {
    /// These queries, or the streams that they read, are not what they were. [`Resume::resetting`] starts them afresh.
    #[error("the saved state does not fit `{}`, which changed since", .0.join("`, `"))]
    Changed(Vec<String>),
    /// Its bytes are not those that were written, or are of a later release.
    #[error("the snapshot cannot be read: {0}")]
    Unreadable(#[from] SealError),
    /// The [`Resume`] was made for another plan.
    #[error("the snapshot was fitted to another plan")]
    OtherPlan,
    /// It holds events that only [`EplBuilder::resume`](crate::EplBuilder::resume) can put in order.
    #[error("the snapshot is of a typed dataflow, and can be resumed only by one")]
    OfTypedDataflow,
}

impl RestoreError {
    pub(crate) const DAMAGED: Self = Self::Unreadable(SealError::Malformed);
}

impl Snapshot {
    pub(crate) fn new(labels: Arc<[Label]>, share: Share) -> Self {
        Self { labels, share, start: Start::AfterEvents(time::LIMIT) }
    }

    /// Says what the wall clock read when its last event came. A query that is added then starts at that time at the
    /// latest, and does not wait for an event from a sender whose clock is fast.
    pub fn taken_at(self, present: Micros) -> Self {
        Self { start: Start::AfterEvents(present), ..self }
    }

    /// Says that the input events that wait in it for the watermark can be read again, and will be given to
    /// [`Resume::refill`]. A query that is added then starts at the watermark, which is just where one that is removed
    /// stops.
    pub fn to_be_refilled(self) -> Self {
        Self { start: Start::AtWatermark, ..self }
    }

    /// An event that ends before this is late for a run that resumes from here.
    pub fn watermark(&self) -> Micros {
        self.share.clock.map_or(Micros::MIN, |clock| clock.watermark)
    }

    /// The stored form.
    pub fn to_bytes(&self) -> Vec<u8> {
        SEAL.close(&(&self.labels, &self.share))
    }

    /// Reads the stored form.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, RestoreError> {
        let (labels, share) = SEAL.open(bytes)?;
        Ok(Self::new(labels, share))
    }
}

impl Serialize for Snapshot {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.to_bytes())
    }
}

impl<'de> Deserialize<'de> for Snapshot {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_bytes(&serde_bytes::ByteBuf::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}
