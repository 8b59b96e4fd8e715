//! Holds a node to the limit on state, at a cost that is lost among that of its work.

/// The items of each collection that a quick look takes in.
const SAMPLE: usize = 4;
/// More bytes than an event or a row usually adds to state.
const GROWTH: usize = 1024;
/// The most work between two looks.
const SELDOM: usize = 1 << 16;

pub(crate) struct Gauge {
    pub limit: usize,
    /// The events, rows and instances that may still come before the next look.
    credit: usize,
    /// Once it is set, the node's state and rows are incomplete, and it must not be used again.
    pub is_over: bool,
}

impl Gauge {
    pub fn new(limit: usize) -> Self {
        Self { limit, credit: SELDOM.min(limit / GROWTH / 8), is_over: false }
    }

    #[inline]
    pub fn spend(&mut self, work: usize) {
        self.credit = self.credit.saturating_sub(work);
    }

    /// Whether the node holds too much. If a look is due, `bytes` tells its size from a sample of the given size.
    #[inline]
    pub fn check(&mut self, bytes: impl Fn(usize) -> usize) -> bool {
        if self.credit == 0 && !self.is_over {
            self.look(&bytes);
        }
        self.is_over
    }

    #[cold]
    fn look(&mut self, bytes: &dyn Fn(usize) -> usize) {
        *self = Self::new(self.limit);
        if bytes(SAMPLE) > self.limit {
            // A sample can be far out, so only a full count stops a run. That is slow, and is not soon repeated.
            let room = self.limit.checked_sub(bytes(usize::MAX));
            (self.is_over, self.credit) = (room.is_none(), room.unwrap_or(0).max(self.limit / 8) / GROWTH);
        }
    }
}
