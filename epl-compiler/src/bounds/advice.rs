//! Names the node that takes the most time, and what would shrink it.

use super::Lane;
use super::flow::Flow;
use super::program::Worst;
use super::work::{Unit, Work};
use crate::plan::{Kernel, NodeId};
use crate::time::{Micros, format_duration};

fn heaviest(worst: &Worst) -> Option<&(NodeId, Work)> {
    worst.nodes.iter().max_by(|a, b| a.1.at(&worst.costs).total_cmp(&b.1.at(&worst.costs)))
}

/// The pattern that `node` matches, if it is a part of other queries.
fn part<'a>(flow: &Flow<'a>, node: NodeId) -> Option<&'a String> {
    let Kernel::Join(join) = &flow.plan.nodes[node].kernel else { return None };
    flow.plan.queries[join.statement as usize].part.as_ref()
}

fn name(flow: &Flow<'_>, id: NodeId) -> String {
    let node = &flow.plan.nodes[id];
    match &node.kernel {
        Kernel::Meter(_) => format!("the check of the RATE of `{}`", node.name),
        _ => format!("`{}`", part(flow, id).unwrap_or(&node.name)),
    }
}

/// What would shrink the `work` of `node`.
fn cure(flow: &Flow<'_>, &(node, work): &(NodeId, Work)) -> String {
    let (plan, triggers) = (flow.plan, flow.triggers(node).unwrap_or_default());
    let widest =
        triggers.iter().filter_map(|trigger| trigger.widest.as_ref()).max_by(|a, b| a.events.total_cmp(&b.events));
    let Some(widest) = widest.filter(|_| work[Unit::Candidate] > 2.0 * work[Unit::Event]) else {
        return format!("it can take in {:.0} events at once; lower a BURST or a WATERMARK", work[Unit::Event]);
    };
    let (feed, alias) = (&plan.feeds[widest.feed], &widest.alias);
    let stream = &plan.streams[feed.stream];
    let fields: Vec<&String> =
        widest.key.iter().filter_map(|&at| Some(&stream.fields[feed.columns[at].as_column()?].name)).collect();
    let has_rate =
        flow.rates(feed.stream).iter().any(|rate| rate.key.as_ref().is_some_and(|key| fields.contains(&key)));
    // The program has no name for the stream of a part, nor for its alias.
    let writer =
        flow.writers(feed.stream).first().map(|writer| writer.0).filter(|&writer| part(flow, writer).is_some());
    let alias = writer.map_or_else(|| format!("`{alias}`"), |writer| name(flow, writer));
    let cure = match fields.first() {
        None => format!("join {alias} by a key that has a RATE of its own, or shorten WITHIN"),
        Some(key) if !has_rate && stream.input.is_some() => {
            format!("give `{}` a RATE ... PER {key}, or shorten WITHIN", stream.name)
        }
        Some(_) if writer.is_some() => "shorten WITHIN, or lower the RATE or BURST of its streams".into(),
        Some(_) => format!("shorten WITHIN, or lower the RATE or BURST of `{}`", stream.name),
    };
    format!("each look-up of {alias} can find {:.0} events; {cure}", widest.events)
}

pub(super) fn dominant(flow: &Flow<'_>, lane: &Lane, wait: Micros) -> Option<String> {
    let (own, blocker) = (lane.own.as_ref().ok()?, lane.blocker.as_ref().ok()?.as_ref());
    let (waiting, blocked) = (1000.0 * wait as f64, blocker.map_or(0.0, |step| step.nanos));
    let share = |nanos: f64| format!("{:.0}%", 100.0 * nanos / (waiting + blocked + own.nanos));
    let node = heaviest(own)?;
    let nanos = node.1.at(&own.costs);
    Some(if waiting > nanos.max(blocked) {
        format!("the wait for disorder takes {}; lower the WATERMARK of {}", share(waiting), format_duration(wait))
    } else if let Some(other) = blocker.filter(|_| blocked > nanos).and_then(heaviest) {
        format!(
            "{} has no deadline, but one step of it takes {}: {}",
            name(flow, other.0),
            share(blocked),
            cure(flow, other)
        )
    } else {
        format!("{} takes {}: {}", name(flow, node.0), share(nanos), cure(flow, node))
    })
}

pub(super) fn overload(load: f64, flow: &Flow<'_>, whole: &Worst) -> String {
    let most = heaviest(whole).map(|node| format!(", most of all for {}: {}", name(flow, node.0), cure(flow, node)));
    format!(
        "at the declared rates, work can come {load:.1} times as fast as one core does it{}",
        most.unwrap_or_default()
    )
}
