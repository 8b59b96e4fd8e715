//! The text of a plan. It depends on nothing but the program, so tests can pin it.

use std::fmt::{self, Display, Formatter};

use itertools::Itertools;

use super::notation;
use super::*;
use crate::expr::ExprKind;
use crate::time::{format_duration, format_time};

impl Display for Plan {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for stream in self.streams.iter().filter(|stream| !stream.readers.is_empty()) {
            write_stream(f, stream)?;
        }
        for (index, stage) in self.stages.iter().enumerate() {
            let order = match self.schedule {
                Schedule::Arrival => "",
                Schedule::Priority if index < self.urgent_stages() => ", urgent, by priority",
                Schedule::Priority => ", by priority",
            };
            writeln!(f, "\nstage {}{order}", index + 1)?;
            for group in &stage.groups {
                let is_cycle = self.nodes[group[0]].writers.iter().any(|writer| group.contains(&writer.0));
                if is_cycle {
                    writeln!(
                        f,
                        "  cycle of {}",
                        group.iter().map(|&node| &self.nodes[node].name).dedup().format(", ")
                    )?;
                }
                group.iter().try_for_each(|&node| NodeText { plan: self, node: &self.nodes[node] }.fmt(f))?;
            }
        }
        self.write_sharing(f)
    }
}

fn write_stream(f: &mut Formatter<'_>, stream: &Stream) -> fmt::Result {
    if let Some(ticks) = stream.ticks.as_ref().filter(|ticks| ticks.period > crate::time::LIMIT) {
        return writeln!(f, "timer {} once at {}", stream.name, format_time(ticks.start));
    } else if let Some(ticks) = &stream.ticks {
        write!(f, "timer {} every {} from {}", stream.name, format_duration(ticks.period), format_time(ticks.start))?;
        return if ticks.delay > 0 { writeln!(f, ", delayed {}", format_duration(ticks.delay)) } else { writeln!(f) };
    }
    let kind = if stream.is_table() {
        "table"
    } else if stream.input.is_some() {
        "input"
    } else {
        "stream"
    };
    let fields = stream.fields.iter().map(|field| format!("{} {}", field.name, field.ty));
    write!(f, "{kind} {} ({})", stream.name, fields.format(", "))?;
    if let Some(time) = stream.input.as_ref().and_then(|input| input.time_field.as_ref()) {
        write!(f, " time {time}")?;
    }
    writeln!(f, "{}", if stream.intervals { ", intervals" } else { "" })
}

/// A leaf of an expression over one event or row.
fn event_leaf(leaf: &ExprKind, column: impl Fn(usize) -> String) -> String {
    match leaf {
        ExprKind::Field(_, index) => column(*index),
        ExprKind::Time(Moment { edge: Edge::Start, .. }) => START_TIME.into(),
        _ => END_TIME.into(),
    }
}

pub(super) struct NodeText<'a> {
    pub plan: &'a Plan,
    pub node: &'a Node,
}

impl NodeText<'_> {
    pub fn feed(&self, table: usize) -> &Feed {
        &self.plan.feeds[self.node.feeds[table]]
    }

    /// An expression over an event of the stream behind `table`, each field after `prefix`.
    pub fn event_expr(&self, table: usize, expr: &Expr, prefix: &str) -> String {
        let fields = &self.plan.streams[self.feed(table).stream].fields;
        notation::write(expr, &|leaf| format!("{prefix}{}", event_leaf(leaf, |column| fields[column].name.clone())))
    }

    pub fn columns(&self, table: usize, columns: impl IntoIterator<Item = usize>) -> String {
        columns.into_iter().map(|column| self.event_expr(table, &self.feed(table).columns[column], "")).join(", ")
    }

    pub fn write_feed(&self, f: &mut Formatter<'_>, table: usize) -> fmt::Result {
        let feed = self.feed(table);
        let stream = &self.plan.streams[feed.stream];
        write!(f, "    t{} = {} ({})", table + 1, stream.name, self.columns(table, 0..feed.columns.len()))?;
        if !feed.filter.is_empty() {
            write!(f, " where {}", feed.filter.iter().map(|test| self.event_expr(table, test, "")).format("; "))?;
        }
        match &feed.route {
            Route::Stay => write!(f, "\n      not exchanged"),
            Route::Key(key) => write!(f, "\n      routed by {}", self.columns(table, key.iter().copied())),
            Route::Spread => write!(f, "\n      shared out"),
            Route::Everywhere if stream.ticks.is_some() => write!(f, "\n      made on every worker"),
            Route::Everywhere => write!(f, "\n      sent to every worker"),
            Route::Single(_) => write!(f, "\n      on one worker"),
        }
    }

    fn write_join(&self, f: &mut Formatter<'_>, join: &Join) -> fmt::Result {
        let modes =
            [(join.is_ordered, ", ORDERED"), (join.is_batchmode, ", BATCHMODE"), (join.is_stateful, ", with state")];
        writeln!(
            f,
            "  query {}: interval join{}",
            self.node.name,
            modes.iter().filter(|m| m.0).map(|m| m.1).format("")
        )?;
        if let Some(pattern) = &self.plan.queries[join.statement as usize].part {
            writeln!(f, "    for {pattern}")?;
        }
        for (index, table) in join.tables.iter().enumerate() {
            self.write_feed(f, index)?;
            if table.panes.is_some() {
                write!(f, "; aggregated by pane")?;
            }
            if table.retention > 0 {
                write!(f, "; kept {}", format_duration(table.retention))?;
            }
            for key in table.indexes.iter().filter(|key| !key.is_empty()) {
                write!(f, "; indexed by {}", self.columns(index, key.iter().copied()))?;
            }
            writeln!(f)?;
        }
        join.searches.iter().try_for_each(|search| SearchText { node: self, join, search }.fmt(f))
    }

    fn write_suppress(&self, f: &mut Formatter<'_>, suppress: &Suppress) -> fmt::Result {
        let what = if suppress.purpose == Purpose::Throttle { "throttle" } else { "deduplicate" };
        write!(f, "  {what} {}: first of each ({})", self.node.name, self.columns(0, suppress.key.iter().copied()))?;
        match suppress.span + i64::from(suppress.purpose == Purpose::Throttle) {
            0 => writeln!(f, " at each time")?,
            span => writeln!(f, " in {}", format_duration(span))?,
        }
        self.write_feed(f, 0)?;
        writeln!(f)
    }
}

impl Display for NodeText<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match &self.node.kernel {
            Kernel::Join(join) => self.write_join(f, join)?,
            Kernel::Suppress(suppress) => self.write_suppress(f, suppress)?,
            Kernel::Reactor(reactor) => self.write_reactor(f, reactor)?,
            Kernel::Meter(rate) => {
                writeln!(f, "  check {} against {rate}", self.node.name)?;
                self.write_feed(f, 0).and_then(|()| writeln!(f))?;
            }
            Kernel::Enrich(_) => {
                writeln!(f, "  look up in {}, as of each event's time", self.node.name)?;
                (0..2).try_for_each(|table| self.write_feed(f, table).and_then(|()| writeln!(f)))?;
            }
        }
        self.node
            .deadline
            .iter()
            .try_for_each(|&deadline| writeln!(f, "    deadline {}", format_duration(deadline)))?;
        for output in &self.node.outputs {
            match output {
                Output::Print(query) => {
                    write!(f, "    print {}", self.plan.queries[*query].columns.iter().map(|c| &c.name).format(", "))?;
                }
                Output::Insert(insert) => {
                    write!(f, "    into {}", self.plan.streams[insert.stream].name)?;
                    match &insert.delay {
                        Some(Delay::Fixed(delay)) => write!(f, ", delayed {}", format_duration(*delay))?,
                        Some(Delay::Millis(_)) => write!(f, ", delayed by a column")?,
                        Some(Delay::Periods(period)) => write!(f, ", every {}", format_duration(*period))?,
                        None => {}
                    }
                    insert.split.into_iter().try_for_each(|count| write!(f, ", split in {count}"))?;
                }
            }
            writeln!(f)?;
        }
        Ok(())
    }
}

struct SearchText<'a> {
    node: &'a NodeText<'a>,
    join: &'a Join,
    search: &'a Search,
}

impl SearchText<'_> {
    fn steps(&self) -> impl Iterator<Item = &Step> {
        self.search.steps.iter().chain(&self.search.serial).chain(&self.search.finish)
    }

    fn alias(&self, alias: AliasId) -> String {
        format!("{} in t{}", self.join.aliases[alias], self.search.tables[alias].unwrap_or_default() + 1)
    }

    fn expr(&self, expr: &Expr) -> String {
        notation::write(expr, &|leaf| match *leaf {
            ExprKind::Field(alias, column) => {
                let table = self.search.tables[alias].unwrap_or_default();
                self.node.event_expr(
                    table,
                    &self.node.feed(table).columns[column],
                    &format!("{}.", self.join.aliases[alias]),
                )
            }
            ExprKind::Time(moment) => {
                format!("{}.{}", self.join.aliases[moment.alias], event_leaf(leaf, |_| String::new()))
            }
            _ => {
                let collects = self.steps().filter_map(|step| if let Step::Collect(c) = step { Some(c) } else { None });
                let mut aggregates = collects.flat_map(|collect| &collect.aggregates);
                aggregates.find(|a| *leaf == ExprKind::Aggregate(a.slot)).map(|a| self.aggregate(a)).unwrap_or_default()
            }
        })
    }

    fn exprs(&self, exprs: &[Expr]) -> String {
        exprs.iter().map(|expr| self.expr(expr)).join(", ")
    }

    fn aggregate(&self, aggregate: &Aggregate) -> String {
        format!("{}({})", aggregate.function.name(), self.exprs(&aggregate.arguments))
    }

    fn moment(&self, (moment, offset): (Moment, Micros)) -> String {
        let name =
            format!("{}.{}", self.join.aliases[moment.alias], if moment.edge == Edge::Start { "start" } else { "end" });
        match offset {
            0 => name,
            _ => format!("{name} {} {}", if offset < 0 { '-' } else { '+' }, format_duration(offset.abs())),
        }
    }

    fn lookup(&self, lookup: &Lookup) -> String {
        let key = match &lookup.probe {
            Probe::All => String::new(),
            Probe::SameAs(alias, _) => format!(" with the key of {}", self.join.aliases[*alias]),
            Probe::Key(values) => format!(" with key {}", self.exprs(values)),
        };
        let [from, to] =
            [&lookup.earliest, &lookup.latest].map(|side| side.iter().map(|&bound| self.moment(bound)).join(" and "));
        let name = |alias: AliasId| &self.join.aliases[alias];
        let run = match (lookup.run.first, lookup.run.last, lookup.run.nth) {
            (_, Some(last), Some(nth)) => format!(", number {nth} counting back from {}", name(last)),
            (Some(first), Some(last), _) => format!(", {} through {}", name(first), name(last)),
            _ => String::new(),
        };
        format!("{}{key}, from {from} to {to}{run}", self.alias(lookup.alias))
    }

    fn check(&self, check: &Check) -> String {
        let name = |alias: &AliasId| &self.join.aliases[*alias];
        match check {
            Check::Condition(condition) => self.expr(condition),
            Check::Span(from, to, most) => format!("{} <= {}", self.moment((*to, 0)), self.moment((*from, *most))),
            Check::Precedes(earlier, later) => format!("{} before {} in event order", name(earlier), name(later)),
            Check::Distinct(a, b) => format!("{} is not {}", name(a), name(b)),
            Check::Observed(alias, span) => format!("the run began by {}", self.moment((Moment::end(*alias), -span))),
        }
    }

    fn write_collect(&self, f: &mut Formatter<'_>, collect: &Collect) -> fmt::Result {
        let lookup = self.lookup(&collect.lookup);
        match collect.cardinality {
            Cardinality::Absent => writeln!(f, "      require no {lookup}")?,
            Cardinality::AtLeastOne => writeln!(f, "      require some {lookup}")?,
            Cardinality::Exactly(count) => writeln!(f, "      require {count} of {lookup}")?,
            Cardinality::Any => writeln!(f, "      collect {lookup}")?,
        }
        if collect.is_rest_of_bind {
            writeln!(f, "        in the same pass")?;
        }
        collect.qualifiers.iter().try_for_each(|check| writeln!(f, "        where {}", self.check(check)))?;
        if !collect.group_by.is_empty() {
            writeln!(f, "        group by {}", self.exprs(&collect.group_by))?;
        }
        if !collect.aggregates.is_empty() {
            writeln!(f, "        compute {}", collect.aggregates.iter().map(|a| self.aggregate(a)).format(", "))?;
        }
        Ok(())
    }
}

impl Display for SearchText<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let trigger = self.alias(self.search.trigger);
        match self.search.extent {
            Extent::OpenEnd(within) => {
                writeln!(f, "    {} after the start of each {trigger}", format_duration(within))?
            }
            _ => writeln!(f, "    on each {trigger}")?,
        }
        for step in self.steps() {
            match step {
                Step::Bind(lookup) => writeln!(f, "      bind {}", self.lookup(lookup))?,
                Step::Check(check) => writeln!(f, "      check {}", self.check(check))?,
                Step::Collect(collect) => self.write_collect(f, collect)?,
            }
        }
        writeln!(f, "      select {}", self.exprs(&self.search.select))
    }
}
