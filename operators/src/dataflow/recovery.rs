//! Snapshots of a running dataflow.
//!
//! A snapshot at the timestamp `t` has all that was sent before `t`, and nothing else. No source pauses for it. An
//! event is of no use to an operator until its timestamp is complete, so each operator leaves its input in a
//! [`Stash`] until then, and takes a turn of its own at `t`, in which it saves its share.

use std::collections::BTreeMap;
use std::sync::Arc;

use epl_compiler::Plan;
use serde::{Deserialize, Serialize};
use timely::dataflow::channels::pact::Exchange;
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;
use timely::dataflow::operators::{Capability, Concatenate};
use timely::dataflow::{Scope, StreamVec};

use super::{Ordered, Port, Turn};
use crate::snapshot::{Began, Label, Resume, Share, Snapshot, labels};

/// What a host asks of a running plan, at the timestamp at which it is sent. It may be sent on any worker. An input
/// handle keeps it until the handle is flushed or advanced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Request {
    /// A snapshot of all that has been sent at earlier timestamps.
    Snapshot,
    /// Stop the clock here. Events are still taken in, and wait in the snapshot that comes when the inputs close.
    Suspend,
}

/// How a plan is to be saved and resumed.
pub struct Recovery<'s, 'r, T: Ordered> {
    /// Its frontier holds the plan back as that of the events does, so advance it with them.
    pub requests: Option<StreamVec<'s, T, Request>>,
    /// The state to start from. Every worker needs the same.
    pub resume: Option<&'r Resume>,
}

impl<T: Ordered> Default for Recovery<'_, '_, T> {
    fn default() -> Self {
        Self { requests: None, resume: None }
    }
}

/// A snapshot of a dataflow.
#[derive(Clone)]
pub struct Taken<T> {
    /// The timestamp of its request. The rows at earlier timestamps were made before it, and no others. It is `None`
    /// for the one that is taken when the inputs have closed.
    pub at: Option<T>,
    /// The state of all the workers.
    pub snapshot: Snapshot,
}

/// A worker, and one of its operators.
type Sender = (usize, usize);

/// A share, with the time of its snapshot and the worker and operator that it is from.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Piece<T> {
    at: Option<T>,
    from: Sender,
    share: Share,
}

/// The operators that save a share.
pub(crate) struct Savers<'s, T: Ordered> {
    pieces: Option<Vec<StreamVec<'s, T, Piece<T>>>>,
    worker: usize,
}

type PiecePort<T> = Port<T, Vec<Piece<T>>>;

/// An operator's output for its shares.
pub(crate) struct SharePort<T: Ordered>(Option<(PiecePort<T>, Sender)>);

impl<T: Ordered> SharePort<T> {
    /// Sends what `share` gives, if this turn is that of a snapshot.
    pub fn save(&mut self, turn: &Turn<'_, T>, share: impl FnOnce() -> Option<Share>) {
        if let Some(((port, from), at)) = self.0.as_mut().zip(turn.snapshot) {
            let piece = share().map(|share| Piece { at: at.cloned(), from: *from, share });
            port.give(Vec::from_iter(piece), &|port| turn.capability(port));
        }
    }
}

impl<'s, T: Ordered> Savers<'s, T> {
    /// Unless `is_asked`, nothing is added to the dataflow.
    pub fn new(scope: Scope<'s, T>, is_asked: bool) -> Self {
        Self { pieces: is_asked.then(Vec::new), worker: scope.index() }
    }

    pub fn is_asked(&self) -> bool {
        self.pieces.is_some()
    }

    pub fn port(&mut self, builder: &mut OperatorBuilder<'s, T>) -> SharePort<T> {
        SharePort(self.pieces.as_mut().map(|pieces| (Port::wired(builder, pieces), (pieces.len(), self.worker))))
    }

    /// Puts each snapshot together on worker 0. One that lacks a share, because a stage has stopped, is dropped.
    pub fn gather(self, scope: Scope<'s, T>, plan: Arc<Plan>, began: Began) -> StreamVec<'s, T, Taken<T>> {
        let Some(pieces) = self.pieces else { return scope.concatenate(Vec::new()) };
        let expected = pieces.len() * scope.peers();
        let mut builder = OperatorBuilder::new("EplSnapshots".into(), scope);
        let mut input = builder.new_input(scope.concatenate(pieces), Exchange::new(|_: &Piece<T>| 0));
        let (mut port, taken) = Port::new(&mut builder);
        let mut open: BTreeMap<Option<T>, (Capability<T>, Vec<_>)> = BTreeMap::new();
        let mut known_labels: Option<Arc<[Label]>> = None;
        builder.build(move |_| {
            move |frontiers| {
                let mut whole = Vec::new();
                input.for_each(|stamp, pieces| {
                    let Some(time) = stamp.least() else { return };
                    for piece in pieces.drain(..) {
                        let at = piece.at.clone();
                        let later = at.as_ref().map_or(time, |at| at.max(time));
                        let (held, all) =
                            open.entry(at.clone()).or_insert_with(|| (stamp.delayed(later, 0), Vec::new()));
                        held.downgrade(&later.max(held.time()).clone());
                        all.push(piece);
                        if all.len() == expected {
                            whole.extend(open.remove_entry(&at));
                        }
                    }
                });
                for (at, (held, mut pieces)) in whole {
                    let labels = known_labels.get_or_insert_with(|| labels(&plan, &began).into()).clone();
                    let mut snapshot = Snapshot::new(labels, Share::default());
                    pieces.sort_by_key(|piece| piece.from);
                    pieces.into_iter().for_each(|piece| snapshot.share.absorb(piece.share));
                    port.give(vec![Taken { at, snapshot }], &|_| held.clone());
                }
                let frontier = frontiers[0].frontier();
                open.retain(|at, _| frontier.first().is_some_and(|next| at.as_ref().is_none_or(|at| next <= at)));
            }
        });
        taken
    }
}

/// An operator's input, which waits until its timestamp is complete if snapshots may be asked for.
pub(crate) struct Stash<T, V>(BTreeMap<T, Vec<V>>);

impl<T: Ordered, V> Stash<T, V> {
    pub fn new() -> Self {
        Self(BTreeMap::new())
    }

    pub fn add(&mut self, time: Option<&T>, items: impl IntoIterator<Item = V>) {
        self.0.entry(time.cloned().unwrap_or_else(T::minimum)).or_default().extend(items);
    }

    pub fn take(&mut self, turn: &Turn<'_, T>) -> impl Iterator<Item = V> {
        let next = || if turn.may_be_saved { turn.pop_complete(&mut self.0) } else { self.0.pop_first() };
        std::iter::from_fn(next).flat_map(|entry| entry.1)
    }
}
