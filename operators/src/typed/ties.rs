//! Gives every event a position of its own, in an order that depends on the events alone.
//!
//! The events of one time are ordered by their tie field, and then by a hash of their content. Those that could tie
//! meet on one worker, which numbers them once the watermark has passed their time. Equal events get neighbouring
//! positions, so they stay two events.

use std::collections::BTreeMap;
use std::sync::Arc;

use epl_compiler::Plan;
use epl_compiler::plan::StreamId;
use epl_compiler::time::Micros;
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;
use timely::dataflow::{Stream, StreamVec};

use crate::data::key::{encode, stable_hash};
use crate::data::{Batch, Cells, Position, Rows, times_rise};
use crate::dataflow::{Ordered, Parcel, Port, Savers, Stash, Timeline, to_worker};
use crate::notice::Failure;
use crate::snapshot::{Resume, SavedEvents, Share, Unordered, field_labels};
use crate::stage::{Events, Packet, Reorder};

/// Stands in a packet for the stream of events that no query reads.
const UNREAD: usize = u32::MAX as usize;

/// A hash of each event's stream and fields.
pub(crate) fn content_hashes(stream: Option<StreamId>, events: &Batch) -> Vec<u64> {
    let (mut hashes, mut bytes) = (vec![stable_hash(stream); events.len()], Vec::new());
    for column in events.columns() {
        for (row, hash) in hashes.iter_mut().enumerate() {
            *hash = match column.cells() {
                _ if column.is_null(row) => stable_hash(*hash),
                Cells::Boolean(cells) => stable_hash((*hash, cells[row])),
                Cells::Int(cells) => stable_hash((*hash, cells[row])),
                Cells::Double(cells) => stable_hash((*hash, cells[row].to_bits())),
                Cells::Text(texts) => stable_hash((*hash, texts.get(row))),
                Cells::Any(values) => {
                    bytes.clear();
                    encode(&values[row], &mut bytes);
                    stable_hash((*hash, values[row].ty(), &bytes))
                }
            };
        }
    }
    hashes
}

fn with_positions(events: Batch, positions: Vec<Position>) -> Batch {
    Batch::new(events.ends.times, positions, events.columns)
}

/// The bits of an input event's position.
pub(crate) fn position(events: &Batch, row: usize) -> u64 {
    events.ends.get(row).position().map_or(0, Position::bits)
}

/// Adds each worker's share of `events` to `packets`.
///
/// With no tie field, the top bits of the hash go in the position. They order events as the whole hash does, and
/// let the workers share even one crowded instant.
pub(super) fn route(
    stream: Option<StreamId>,
    mut events: Batch,
    has_tie_field: bool,
    peers: usize,
    packets: &mut Vec<Packet>,
) {
    let feed = stream.unwrap_or(UNREAD);
    if peers == 1 {
        return packets.push(Packet { worker: 0, feed, events });
    } else if !has_tie_field {
        let buckets = content_hashes(stream, &events).into_iter().map(|hash| Position::new((hash >> 48) as usize, 0));
        events = with_positions(events, buckets.collect());
    }
    let mut shares = vec![Vec::new(); peers];
    for (row, &time) in events.end_times().iter().enumerate() {
        let hash = stable_hash((time, if has_tie_field { 0 } else { position(&events, row) }));
        shares[(((hash >> 32) * peers as u64) >> 32) as usize].push(row as u32);
    }
    let shares = shares.iter().enumerate().filter(|(_, rows)| !rows.is_empty());
    packets.extend(shares.map(|(worker, rows)| Packet { worker, feed, events: events.take(&Rows::Picked(rows)) }));
}

/// One worker's share of the events that were waiting when a snapshot was taken.
pub(super) fn restore(resume: Option<&Resume>, has_tie_field: bool, (worker, peers): (usize, usize)) -> Vec<Packet> {
    let mut packets = Vec::new();
    for (stream, events) in resume.iter().flat_map(|resume| resume.unordered.iter().cloned()) {
        // With no tie field, the positions were those of the other run's routing.
        let blank = vec![Position::from_bits(0); events.len()];
        let events = if has_tie_field { events } else { with_positions(events, blank) };
        route(stream, events, has_tie_field, peers, &mut packets);
    }
    packets.retain(|packet| packet.worker == worker);
    packets
}

fn save(plan: &Plan, queues: &BTreeMap<usize, Reorder>) -> Share {
    let save = |(&feed, queue): (&usize, &Reorder)| {
        let (stream, events) = (plan.streams.get(feed), queue.contents());
        (!events.is_empty()).then(|| Unordered {
            stream: stream.map(|stream| stream.name.clone()),
            fields: stream.map(|stream| field_labels(&stream.fields)).unwrap_or_default(),
            events: SavedEvents::new(&events, &Rows::Range(0..events.len()), events.columns.len()),
        })
    };
    Share { unordered: queues.iter().filter_map(save).collect(), ..Share::default() }
}

/// `waiting` are events that this worker has already.
pub(super) fn break_ties<'s, T: Ordered>(
    tied: Stream<'s, T, Parcel>,
    waiting: Vec<Packet>,
    plan: &Arc<Plan>,
    timeline: &Timeline<'s, T>,
    (failures, savers): (&mut Vec<StreamVec<'s, T, Failure>>, &mut Savers<'s, T>),
) -> StreamVec<'s, T, Events> {
    let (scope, plan) = (tied.scope(), plan.clone());
    let mut builder = OperatorBuilder::new("EplTies".into(), scope);
    let (mut input, mut queues) = (builder.new_input(tied, to_worker()), BTreeMap::<usize, Reorder>::new());
    let ((mut port, events), mut failure_port) = (Port::new(&mut builder), Port::wired(&mut builder, failures));
    let (mut share_port, mut stash, saved_plan) = (savers.port(&mut builder), Stash::new(), plan.clone());
    waiting.into_iter().for_each(|packet| queues.entry(packet.feed).or_default().push(packet.events));
    let fits = move |packet: &Packet| {
        let fields = plan.streams.get(packet.feed).into_iter().flat_map(|stream| &stream.fields);
        packet.events.has_layout(fields.map(|field| field.ty))
    };
    timeline.follow(scope, builder, move |turn| {
        let (mut ready, mut failures, watermark) = (Vec::new(), Vec::new(), turn.watermark.unwrap_or(Micros::MAX));
        input.for_each(|stamp, parcel| stash.add(stamp.least(), parcel.open(&fits)));
        stash.take(turn).for_each(|packet| match packet {
            Ok(packet) => queues.entry(packet.feed).or_default().push(packet.events),
            Err(cause) => failures.push(Failure::new("input", None, cause)),
        });
        while queues.values().filter_map(Reorder::earliest).any(|time| time < watermark) {
            let until = queues.values().fold(watermark, |until, queue| queue.slice_end(until));
            let slices = queues
                .iter_mut()
                .map(|(&feed, queue)| (Some(feed).filter(|&feed| feed != UNREAD), queue.take_before(until)));
            let slices = number(slices.filter(|slice| !slice.1.is_empty()).collect());
            ready.extend(slices.into_iter().map(|(stream, batch)| Events::new(stream, batch)));
        }
        share_port.save(turn, || Some(save(&saved_plan, &queues)));
        port.give(ready, &|port| turn.capability(port));
        failure_port.give(failures, &|port| turn.capability(port));
        None
    });
    events
}

/// Moves on the positions of the events that tie. The batches are in order, and hold whole instants.
fn number(batches: Vec<(Option<StreamId>, Batch)>) -> Vec<(Option<StreamId>, Batch)> {
    if let [(_, only)] = &batches[..]
        && times_rise(only.end_times())
    {
        return batches;
    }
    let mut order = Vec::new();
    for (index, (stream, events)) in batches.iter().enumerate() {
        let keys = events.end_times().iter().zip(content_hashes(*stream, events)).enumerate();
        order.extend(keys.map(|(row, (&time, hash))| (time, position(events, row), hash, index as u32, row as u32)));
    }
    // The first sort only merges runs. The second does the real work, on ties alone.
    order.sort_by_key(|event| (event.0, event.1));
    order.chunk_by_mut(|a, b| (a.0, a.1) == (b.0, b.1)).for_each(|tied| tied.sort_unstable_by_key(|event| event.2));
    let mut positions: Vec<_> = batches.iter().map(|batch| vec![Position::from_bits(0); batch.1.len()]).collect();
    for instant in order.chunk_by(|a, b| a.0 == b.0) {
        instant.iter().fold(0, |free, &(_, wanted, _, batch, row)| {
            positions[batch as usize][row as usize] = Position::from_bits(wanted.max(free));
            wanted.max(free) + 1
        });
    }
    batches
        .into_iter()
        .zip(positions)
        .map(|((stream, events), positions)| (stream, with_positions(events, positions)))
        .collect()
}
