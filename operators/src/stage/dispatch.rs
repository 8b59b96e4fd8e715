//! Gives the events of a stream to the feeds that want them. Those that no event is for cost nothing.

use std::collections::BTreeMap;

use epl_compiler::Plan;
use epl_compiler::expr::{Expr, ExprKind};
use epl_compiler::plan::{Feed, FeedId, NodeId, StreamId};
use foldhash::HashMap;

use super::scan::Scan;
use super::select::{Selectors, constant_columns};
use super::{Outbox, Packet, Worker};
use crate::data::{Batch, Column, Rows, gather};
use crate::eval::{first_failures, sound_rows};
use crate::notice::Rejection;

/// Where events are made.
#[derive(Clone, Copy)]
pub(crate) struct Sender {
    pub worker: Worker,
    /// Its feeds take the events where they are, through [`Outbox::local`].
    pub stage: Option<usize>,
    /// A node that has read the events already.
    pub skipped: Option<NodeId>,
    /// If set, only the urgent nodes get the events, or only the others.
    pub urgent: Option<bool>,
}

impl Sender {
    fn serves(self, plan: &Plan, feed: FeedId) -> bool {
        self.urgent.is_none_or(|urgent| urgent == plan.is_urgent(plan.feeds[feed].node))
    }
}

/// The indexes and constants of one plan's shared scans, each built when it is first needed.
#[derive(Default)]
pub(super) struct Dispatcher {
    selectors: HashMap<StreamId, Selectors>,
    constants: HashMap<NodeId, Vec<Column>>,
}

impl Outbox {
    /// Filters, projects and routes `events` for each reader of `stream`.
    pub(super) fn send(&mut self, plan: &Plan, stream: StreamId, events: &Batch, sender: Sender) {
        if events.is_empty() {
            return;
        }
        let (shared, mut last) = (plan.sharing.scans.get(&stream), None::<(&Vec<Expr>, _)>);
        for &id in shared.map_or(&plan.streams[stream].readers, |scan| &scan.unshared) {
            let feed = &plan.feeds[id];
            if Some(feed.node) != sender.skipped && sender.serves(plan, id) {
                // Neighbours often filter alike. A filter that has failed runs again, to report that for each node.
                let (known, same) = (self.rejections.len(), last.take().filter(|last| *last.0 == feed.filter));
                let mut scan = Scan { events, node: feed.node, rejections: &mut self.rejections };
                let rows = same.map_or_else(|| scan.filter(&feed.filter), |same| same.1);
                let is_sound = self.rejections.len() == known;
                self.send_rows(plan, (id, feed), events, rows.as_deref(), sender);
                last = is_sound.then_some((&feed.filter, rows));
            }
        }
        if shared.is_none() {
            return;
        }
        for (id, (rows, variants)) in self.select(plan, stream, events, sender) {
            let feed = &plan.feeds[id];
            if !plan.sharing.families.contains_key(&feed.node) {
                self.send_rows(plan, (id, feed), events, Some(&rows), sender);
                continue;
            }
            let tagged = self.tagged(plan, id, events, &rows, &variants);
            if sender.worker.peers == 1 && !is_local(plan, feed, sender) {
                self.packets.push(Packet { worker: 0, feed: id, events: tagged });
                continue;
            }
            let field = |(at, column): (usize, &Column)| Expr { kind: ExprKind::Field(0, at), ty: column.layout() };
            let whole = Feed {
                filter: Vec::new(),
                columns: tagged.columns.iter().enumerate().map(field).collect(),
                ..feed.clone()
            };
            self.send_rows(plan, (id, &whole), &tagged, None, sender);
        }
    }

    fn send_rows(
        &mut self,
        plan: &Plan,
        (id, feed): (FeedId, &Feed),
        events: &Batch,
        rows: Option<&[u32]>,
        sender: Sender,
    ) {
        let mut scan = Scan { events, node: feed.node, rejections: &mut self.rejections };
        match rows {
            Some([]) => {}
            _ if is_local(plan, feed, sender) => self.local.push((id, scan.project(&feed.columns, rows))),
            _ => scan.route(feed, rows, sender.worker, |worker, events| {
                self.packets.push(Packet { worker, feed: id, events })
            }),
        }
    }

    /// For each feed that a selector finds any for, the rows of its events, in order, and their variants.
    fn select(
        &mut self,
        plan: &Plan,
        stream: StreamId,
        events: &Batch,
        sender: Sender,
    ) -> BTreeMap<FeedId, (Vec<u32>, Vec<u32>)> {
        let plans = &plan.sharing.scans[&stream].selectors;
        let selectors = self.dispatcher.selectors.entry(stream).or_insert_with(|| Selectors::new(plans));
        let mut by_feed: BTreeMap<FeedId, (Vec<u32>, Vec<u32>)> = BTreeMap::new();
        let pass = |feed, rows: &[u32], variants: &[u32]| {
            let picked = by_feed.entry(feed).or_default();
            picked.0.extend_from_slice(rows);
            picked.1.extend_from_slice(variants);
        };
        selectors.run(
            plans,
            events,
            |feed| sender.serves(plan, feed),
            pass,
            |row, member, cause| {
                reject(plan, (member.feed, member.variant), events, row, cause, &mut self.rejections);
            },
        );
        for (rows, variants) in by_feed.values_mut().filter(|(rows, _)| !rows.is_sorted()) {
            let mut order: Vec<u32> = (0..rows.len() as u32).collect();
            order.sort_by_key(|&at| rows[at as usize]);
            (*rows, *variants) = (gather(rows, &order), gather(variants, &order));
        }
        by_feed
    }

    /// The events at `rows` as a leader's feed takes them: its columns, and then the constants of their variants.
    fn tagged(&mut self, plan: &Plan, id: FeedId, events: &Batch, rows: &[u32], variants: &[u32]) -> Batch {
        let (feed, leader) = (&plan.feeds[id], plan.feeds[id].node);
        let family = &plan.sharing.families[&leader];
        let constants = self.dispatcher.constants.entry(leader).or_insert_with(|| constant_columns(&family.constants));
        let constants = &constants[..family.widths[id - plan.nodes[leader].feeds[0]]];
        let (mut tagged, failures) = Scan::evaluate(events, &feed.columns, Some(rows));
        tagged.columns.extend(constants.iter().map(|column| column.take(&Rows::Picked(variants))));
        if failures.is_empty() {
            return tagged;
        }
        let sound = sound_rows(&failures, tagged.len());
        for (at, cause) in first_failures(failures) {
            reject(plan, (id, variants[at as usize]), events, rows[at as usize], cause, &mut self.rejections);
        }
        tagged.take(&Rows::Picked(&sound))
    }
}

fn is_local(plan: &Plan, feed: &Feed, sender: Sender) -> bool {
    sender.stage == Some(plan.nodes[feed.node].stage)
}

fn reject(
    plan: &Plan,
    (feed, variant): (FeedId, u32),
    events: &Batch,
    row: u32,
    cause: String,
    rejections: &mut Vec<Rejection>,
) {
    let nodes = plan.nodes_of(&plan.feeds[feed].node, variant as usize).iter();
    rejections.extend(nodes.map(|&node| Rejection::new(events.ends.get(row as usize), Some(node), cause.clone())));
}
