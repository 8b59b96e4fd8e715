//! Events, and event order.

use std::rc::Rc;

use super::Fields;

/// What began a chain of events within one instant, earliest first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Root {
    /// An open start.
    #[default]
    BeforeAll,
    Tick,
    TickCopy,
    Delayed,
    Input(usize),
    /// The end of the instant, as the query with this number waits for it.
    Close(usize),
    /// An open end.
    AfterAll,
}

/// A place in event order. The language fixes `time` and `root`, and that an effect follows its cause. Among the
/// effects of one root, the other fields follow the engine's choice.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub time: i64,
    pub root: Root,
    /// The number of queries between the root and this event.
    pub depth: usize,
    pub query: usize,
    pub cause: Option<Rc<Place>>,
    /// The number of the row in its query, of the `INTO`, and of the copy that `SPLIT` made.
    pub rank: [usize; 3],
}

impl Place {
    pub fn at(time: i64, root: Root) -> Self {
        Self { time, root, ..Self::default() }
    }

    /// The place of a row that the event here causes.
    pub fn effect(self, query: usize, row: usize) -> Self {
        let (time, root, depth) = (self.time, self.root, self.depth + 1);
        Self { time, root, depth, query, cause: Some(Rc::new(self)), rank: [row, 0, 0] }
    }

    pub fn delayed(self, by: i64) -> Self {
        let time = self.time + by;
        if by == 0 { self } else { Self { cause: Some(Rc::new(self)), ..Self::at(time, Root::Delayed) } }
    }
}

#[derive(Clone, PartialEq)]
pub struct Event {
    pub start: Place,
    pub end: Place,
    pub fields: Fields,
    /// The most queries that any input or tick passed on its way to this event.
    pub generation: usize,
}
