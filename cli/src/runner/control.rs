//! Sends a process's requests to the dataflow: for a snapshot, and to suspend the run.

use timely::dataflow::{InputHandleVec, ProbeHandle};
use timely_epl::{Progress, Request};

/// The input of requests. It follows the frontier of the events, so a request covers what has been sent and waits
/// for no source.
pub(super) struct Control {
    /// It is `None` once it is closed.
    pub requests: Option<InputHandleVec<Progress, Request>>,
    pub events: ProbeHandle<Progress>,
    has_suspended: bool,
}

/// The way to a suspension. The feeds first send what they have taken from their sources, so that the clock stops
/// after that, and a query that is about to be dropped still makes the rows that were due.
#[derive(Default)]
pub(super) struct Winding {
    /// How many workers have done so.
    pub workers: usize,
    /// The least timestamp of their feeds.
    pub least: Option<Progress>,
}

impl Control {
    pub fn new() -> Self {
        Self { requests: Some(InputHandleVec::new()), events: ProbeHandle::new(), has_suspended: false }
    }

    /// The timestamp that a request would have, unless it is too late for one.
    pub fn now(&self) -> Option<Progress> {
        self.requests.as_ref().filter(|_| !self.has_suspended).map(|requests| *requests.time())
    }

    /// Returns whether it was sent.
    pub fn send(&mut self, request: Request) -> bool {
        let Some(requests) = self.requests.as_mut().filter(|_| !self.has_suspended) else { return false };
        requests.send(request);
        requests.flush();
        self.has_suspended = request == Request::Suspend;
        true
    }

    /// Moves on to the frontier of the events. Returns whether it has moved.
    pub fn follow(&mut self) -> bool {
        let Some(requests) = &mut self.requests else { return false };
        match super::frontier(&self.events) {
            Some(next) if next <= *requests.time() => return false,
            Some(next) => requests.advance_to(next),
            None => self.requests = None,
        }
        true
    }
}
