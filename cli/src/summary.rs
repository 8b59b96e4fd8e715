//! What a run says on standard error when it ends.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use epl_connectors::SourceReport;
use timely_epl::plan::{Kernel, LATE_STREAM, NodeId, Purpose, QueryId, Trap};
use timely_epl::time::{self, Micros, format_duration};
use timely_epl::{Plan, Tally, Until};

use crate::Console;
use crate::runner::{Intake, Outcome};

/// Lists longer than this are cut short.
const LISTED: usize = 20;

pub(crate) fn count(number: u64, one: &str, many: &str) -> String {
    format!("{number} {}", if number == 1 { one } else { many })
}

fn rows(number: u64) -> String {
    count(number, "row", "rows")
}

/// The tallies of each node, added up over the workers.
fn by_node(tallies: &[Tally]) -> BTreeMap<NodeId, Tally> {
    let mut totals: BTreeMap<NodeId, Tally> = BTreeMap::new();
    tallies.iter().for_each(|tally| totals.entry(tally.node).or_default().absorb(tally));
    totals
}

/// The number of rows of each printed query, in the order of the program.
pub(crate) fn printed_rows(plan: &Plan, tallies: &[Tally]) -> impl Iterator<Item = (QueryId, u64)> {
    let queries = plan.queries.iter().enumerate().filter(|(_, query)| query.is_printed);
    let mut totals: BTreeMap<QueryId, u64> = queries.map(|(id, _)| (id, 0)).collect();
    tallies
        .iter()
        .flat_map(|tally| &tally.printed)
        .for_each(|(&query, rows)| *totals.entry(query).or_default() += rows);
    totals.into_iter()
}

pub(crate) fn say_list(console: &Console, lines: Vec<String>, what: &str) {
    lines.iter().take(LISTED).for_each(|line| console.say(line));
    if lines.len() > LISTED {
        console.say(format_args!("... and {} more {what}", lines.len() - LISTED));
    }
}

pub(crate) fn write(
    plan: &Plan,
    until: Until,
    sources: &[SourceReport],
    outcome: &Outcome,
    console: &Console,
) -> Result<()> {
    let Outcome { intake, tallies, problems, is_suspended } = outcome;
    let told = sources.iter().flat_map(|source| source.notes.iter().map(|note| format!("{}: {note}", source.name)));
    say_list(console, told.collect(), "lines about sources");
    console.say(format_args!("read {}", count(intake.rows(), "event", "events")));
    let printed =
        printed_rows(plan, tallies).map(|(query, count)| format!("{}: {}", plan.queries[query].name, rows(count)));
    say_list(console, printed.collect(), "queries");

    let totals = by_node(tallies);
    let mut notes = if *is_suspended { Vec::new() } else { input_notes(plan, until, intake) };
    totals.iter().for_each(|(&node, tally)| notes.extend(node_notes(plan, node, tally)));
    for part in plan.shared_parts() {
        let matches = count(totals.get(&part.node).map_or(0, |tally| tally.rows), "match", "matches");
        notes.push(format!("shared: {} had {matches}, found once for {} queries", part.pattern, part.readers.len()));
    }
    say_list(console, notes, "notes");
    pending(&totals, until, intake).filter(|_| !is_suspended).into_iter().for_each(|note| console.say(note));
    if problems.late > 0 {
        let needed = option_text(problems.needed_lateness);
        console.say(format_args!("{} came too late; --lateness {needed} would have been enough", rows(problems.late)));
    }
    if problems.rejected > 0 {
        console.say(format_args!("{} rejected", rows(problems.rejected)));
    }
    if problems.has_unshown() {
        console.say("only the first are named above; --rejects FILE keeps them all");
    }
    if *is_suspended {
        console.say("stopped at a checkpoint; the same command goes on from there");
    }
    match intake.mismatched_fields(plan) {
        Some(mismatch) => bail!(mismatch),
        None => Ok(()),
    }
}

/// The warnings and notes about a run that has come to the end of its input.
pub(crate) fn notes(plan: &Plan, until: Until, intake: &Intake, tallies: &[Tally]) -> Vec<String> {
    let totals = by_node(tallies);
    let of_nodes = totals.iter().flat_map(|(&node, tally)| node_notes(plan, node, tally));
    input_notes(plan, until, intake).into_iter().chain(of_nodes).chain(pending(&totals, until, intake)).collect()
}

fn input_notes(plan: &Plan, until: Until, intake: &Intake) -> Vec<String> {
    let mut notes = Vec::new();
    if let Some(example) = &intake.counts.unread_example {
        notes.push(format!("note: no query reads the stream of {}, such as `{example}`", rows(intake.counts.unread)));
    }
    if intake.counts.passed_over > 0 {
        notes.push(format!(
            "note: passed over {} that --pattern does not match",
            count(intake.counts.passed_over, "line", "lines")
        ));
    }
    for (id, stream, _) in
        plan.inputs().filter(|(_, s, _)| !s.readers.is_empty() && !s.is_written && s.name != LATE_STREAM)
    {
        if intake.counts.read.get(&id).is_none_or(|&count| count == 0) {
            notes.push(format!(
                "warning: stream `{0}` had no events; a file is given to it with --input {0}=FILE",
                stream.name
            ));
        }
        notes.extend(
            intake
                .null_fields(plan, id)
                .map(|field| format!("warning: `{field}` was null in every event of `{}`", stream.name)),
        );
    }
    if let Until::Time(stop) = until
        && intake.counts.latest.is_some_and(|latest| latest > stop)
    {
        notes.push(format!("note: the events after --until, which is {}, were not used", time::format_time(stop)));
    }
    for query in plan.queries.iter().filter(|_| intake.rows() > 1) {
        if let Some(within) = query.needs_span.filter(|&within| within < intake.grain) {
            let (within, grain) = (format_duration(within), format_duration(intake.grain));
            notes.push(format!(
                "warning: {}: WITHIN is {within}, but all times are multiples of {grain}, so one event never follows \
                 another soon enough; raise WITHIN, or add ORDERED to follow the order of the input",
                query.name
            ));
        }
    }
    notes
}

fn node_notes(plan: &Plan, node: NodeId, tally: &Tally) -> Vec<String> {
    let (name, mut notes) = (&plan.nodes[node].name, Vec::new());
    if let (Kernel::Suppress(suppress), dropped @ 1..) =
        (&plan.nodes[node].kernel, tally.events.saturating_sub(tally.rows))
    {
        notes.extend(match suppress.purpose {
            Purpose::Duplicates => Some(format!("{name}: dropped {}", count(dropped, "duplicate", "duplicates"))),
            Purpose::Throttle => Some(format!("{name}: THROTTLE held back {}", rows(dropped))),
            Purpose::Moments => None,
        });
    }
    if let (Kernel::Meter(rate), excess @ 1..) = (&plan.nodes[node].kernel, tally.events.saturating_sub(tally.rows)) {
        notes.push(format!(
            "warning: {name}: {excess} of {} came faster than {rate} allows",
            count(tally.events, "event", "events")
        ));
    }
    for (trap, &number) in &tally.traps {
        let (events, each) = (count(number, "event", "events"), if number == 1 { "it" } else { "each" });
        notes.push(match trap {
            Trap::OnTick => format!(
                "warning: {name}: {events} fell exactly on a tick, and so in neither the window that ends there nor the \
                 one that starts there; add ORDERED to put {each} in the one that starts"
            ),
            Trap::CountedTwice => format!(
                "warning: {name}: {events} fell between a tick and its copy 1 ms later, and so in two windows; use one \
                 timer and ORDERED"
            ),
            Trap::Tie => format!(
                "warning: {name}: {} an event was passed over only because it had the same time as its neighbour in \
                 the pattern; add ORDERED to follow the order of the input",
                if number == 1 { "once,".into() } else { format!("{number} times,") }
            ),
        });
    }
    notes
}

/// A duration as an option takes it.
pub(crate) fn option_text(duration: Micros) -> String {
    format_duration(duration).replace(' ', "")
}

fn pending(totals: &BTreeMap<NodeId, Tally>, until: Until, intake: &Intake) -> Option<String> {
    let due: Micros = totals.values().filter_map(|tally| tally.pending_until).max()?;
    let timeouts: u64 = totals.values().map(|tally| tally.pending_timeouts).sum();
    let windows = totals.values().filter(|tally| tally.has_open_window).count() as u64;
    let kinds = [(windows, "window", "windows"), (timeouts, "timeout", "timeouts")];
    let kinds: Vec<String> = kinds.iter().filter(|kind| kind.0 > 0).map(|kind| count(kind.0, kind.1, kind.2)).collect();
    let cure = match intake.counts.latest.filter(|_| !matches!(until, Until::Time(_))) {
        Some(latest) => format!("+{}", option_text(due - latest)),
        None => time::format_time(due),
    };
    // A timeout that a later event has cancelled is counted until its time comes, so not each would give a row.
    let them = if windows + timeouts == 1 { "it" } else { "them" };
    Some(format!(
        "note: {} still pending when the clock stopped; --until {cure} would settle {them}",
        kinds.join(" and ")
    ))
}
