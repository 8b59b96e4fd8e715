//! The text of a reactor's plan.

use std::fmt::{self, Formatter};

use itertools::Itertools;

use super::explain::NodeText;
use super::notation;
use super::reactor::*;
use crate::expr::{Expr, ExprKind};
use crate::time::format_duration;

impl NodeText<'_> {
    pub(super) fn write_reactor(&self, f: &mut Formatter<'_>, reactor: &Reactor) -> fmt::Result {
        let kind = if reactor.statements.len() > 1 { "statements" } else { "statement" };
        writeln!(f, "  {kind} {}: reactor", self.node.name)?;
        for input in 0..self.node.feeds.len() {
            self.write_feed(f, input)?;
            writeln!(f)?;
        }
        for scope in reactor.scopes.iter().filter(|scope| !scope.keys.is_empty()) {
            let keys = scope
                .keys
                .iter()
                .map(|key| format!("{} of {}", self.stored(key.tap.input, &key.values), self.tap(&key.tap)));
            writeln!(
                f,
                "    partitions of {}: {}",
                scope.context.as_deref().unwrap_or("an implied key"),
                keys.format("; ")
            )?;
        }
        reactor.statements.iter().try_for_each(|statement| StatementText { node: self, reactor, statement }.write(f))
    }

    fn stored(&self, input: usize, values: &[Expr]) -> String {
        self.columns(input, values.iter().filter_map(Expr::as_column))
    }

    fn tap(&self, tap: &Tap) -> String {
        let test = tap.test.as_ref().map(|test| format!("({})", self.stored(tap.input, std::slice::from_ref(test))));
        format!("t{}{}", tap.input + 1, test.unwrap_or_default())
    }
}

struct StatementText<'a> {
    node: &'a NodeText<'a>,
    reactor: &'a Reactor,
    statement: &'a Statement,
}

impl StatementText<'_> {
    fn expr(&self, expr: &Expr) -> String {
        self.expr_with(expr, &self.statement.totals)
    }

    fn expr_with(&self, expr: &Expr, totals: &[Total]) -> String {
        let statement = self.statement;
        notation::write(expr, &|leaf| match *leaf {
            ExprKind::Field(alias, column) => {
                let Alias { name, stream, .. } = &statement.aliases[alias];
                let mut taps =
                    statement.taps.iter().chain(self.reactor.scopes[statement.scope].keys.iter().map(|key| &key.tap));
                match taps.find(|tap| Some(tap.stream) == *stream) {
                    Some(tap) => {
                        self.node.event_expr(tap.input, &self.node.feed(tap.input).columns[column], &format!("{name}."))
                    }
                    None => format!("{name}#{}", column + 1),
                }
            }
            ExprKind::Aggregate(slot) => match &statement.computed[slot] {
                Computed::Total(total) => self.total(&totals[*total]),
                Computed::OverTag(_, total) => self.total(total),
                Computed::Now => "current_timestamp".into(),
                Computed::Key(part) => format!("context.key{}", part + 1),
                Computed::Subselect(index) => format!("subselect#{}", index + 1),
                Computed::Current(tap, value) => {
                    format!("(this event's {})", self.node.stored(tap.input, std::slice::from_ref(value)))
                }
                Computed::Register(index) => {
                    let (tap, value) = &self.reactor.scopes[statement.scope].registers[*index];
                    format!(
                        "(last {} of {})",
                        self.node.stored(tap.input, std::slice::from_ref(value)),
                        self.node.tap(tap)
                    )
                }
            },
            _ => unreachable!("a reactor reads times as columns"),
        })
    }

    fn exprs<'e>(&self, exprs: impl IntoIterator<Item = &'e Expr>) -> String {
        exprs.into_iter().map(|expr| self.expr(expr)).join(", ")
    }

    fn total(&self, total: &Total) -> String {
        let name = format!("{:?}", total.function).to_lowercase().replace("(0)", "");
        let arguments = self.exprs([&total.argument].into_iter().chain(&total.filter));
        format!("{name}({}{arguments})", if total.is_distinct { "distinct " } else { "" })
    }

    fn view(&self, view: &View) -> String {
        let mut text = view.tap.map_or("matches".into(), |(tap, _)| self.node.tap(&self.statement.taps[tap]));
        text.extend(view.filter.iter().map(|filter| format!(" if {}", self.expr(filter))));
        text += &match &view.window {
            Window::Unbounded => String::new(),
            Window::KeepAll => ", all kept".into(),
            Window::Length(length) => format!(", last {length}"),
            Window::FirstLength(length) => format!(", first {length}"),
            Window::Time(period) => format!(", last {}", format_duration(*period)),
            Window::ExternallyTimed(time, period) => {
                format!(", last {} by {}", format_duration(*period), self.expr(time))
            }
            Window::Unique(keys) => format!(", last of each ({})", self.exprs(keys)),
            Window::FirstUnique(keys) => format!(", first of each ({})", self.exprs(keys)),
            Window::LengthBatch(length) => format!(", batches of {length}"),
            Window::TimeBatch(period) => format!(", batches of {}", format_duration(*period)),
        };
        text.extend((!view.group_by.is_empty()).then(|| format!(" for each ({})", self.exprs(&view.group_by))));
        text.extend(
            view.index.iter().filter(|key| !key.is_empty()).map(|key| format!(", indexed by {}", self.exprs(key))),
        );
        for (at, lookback) in view.lookbacks.iter().flat_map(|lookbacks| &lookbacks.1).enumerate() {
            let call = match lookback {
                Lookback::Prior(count, value) => format!("prior({count}, {})", self.expr(value)),
                Lookback::Previous(count, value) => format!("prev({})", self.exprs([count, value])),
                Lookback::Tail(count, value) => format!("prevtail({})", self.exprs([count, value])),
                Lookback::Count => "prevcount".into(),
                Lookback::All(value) => format!("prevwindow({})", self.expr(value)),
            };
            text += &format!(", #{} = {call}", at + 1);
        }
        text
    }

    fn write_pattern(&self, f: &mut Formatter<'_>, nodes: &[PatternNode], at: usize, depth: usize) -> fmt::Result {
        let period = |period: &Expr| match period.as_literal().and_then(crate::Value::as_double) {
            Some(micros) => format_duration(micros as i64),
            None => format!("{} us", self.expr(period)),
        };
        let text = match &nodes[at].operator {
            PatternOperator::Event(filter) => {
                let alias = self.statement.aliases.iter().find(|alias| Some(alias.tag) == filter.tag);
                let mut text = alias
                    .map(|alias| format!("{} = ", alias.name.split('[').next().unwrap_or_default()))
                    .unwrap_or_default();
                text += &self.node.tap(&self.statement.taps[filter.tap]);
                text.extend(filter.condition.iter().map(|condition| format!(" if {}", self.expr(condition))));
                let indexed = filter.keys.iter().map(|key| &key.1).chain(filter.range.iter().map(|range| &range.2));
                text.extend(
                    Some(self.exprs(indexed))
                        .filter(|list| !list.is_empty())
                        .map(|list| format!(", indexed by {list}")),
                );
                text
            }
            PatternOperator::Interval(wait) => format!("wait {}", period(wait)),
            PatternOperator::At(cron) => format!("wait for {:x?} in {}", cron.sets, cron.zone),
            PatternOperator::EveryDistinct(keys, memory) => {
                format!(
                    "every distinct ({}){}",
                    self.exprs(keys),
                    memory.map(|m| format!(" in {}", format_duration(m))).unwrap_or_default()
                )
            }
            PatternOperator::Repeat(least, most) => {
                format!("repeat {least} to {}", most.map_or("any".into(), |most| most.to_string()))
            }
            PatternOperator::Within(limit, most) => {
                format!(
                    "within {}{}",
                    period(limit),
                    most.map(|most| format!(", at most {most} times")).unwrap_or_default()
                )
            }
            PatternOperator::While(condition) => format!("while {}", self.expr(condition)),
            PatternOperator::FollowedBy => "in turn".into(),
            simple => format!("{simple:?}").to_lowercase(),
        };
        writeln!(f, "{:depth$}{text}", "")?;
        nodes[at].children.iter().try_for_each(|&child| self.write_pattern(f, nodes, child, depth + 2))
    }

    fn write_recognize(&self, f: &mut Formatter<'_>, recognize: &Recognize) -> fmt::Result {
        let instruction = |(at, instruction): (usize, &Instruction)| match *instruction {
            Instruction::Take(variable) => format!("{at}:{}", recognize.variables[variable].name),
            Instruction::Fork(first, second) => format!("{at}:{first}|{second}"),
            Instruction::Jump(to) => format!("{at}:{to}"),
            Instruction::Accept => format!("{at}:match"),
        };
        let which = if recognize.all_matches { "all matches" } else { "one match" };
        writeln!(
            f,
            "      recognize {}; {which}; skip {:?}",
            recognize.program.iter().enumerate().map(instruction).format(" "),
            recognize.skip
        )?;
        self.write_list(f, "  partition by", &recognize.partition_by)?;
        for Variable { name, definition, .. } in &recognize.variables {
            self.write_list(f, &format!("  {name} if"), definition)?;
        }
        recognize
            .previous
            .1
            .iter()
            .try_for_each(|(count, value)| self.write_list(f, &format!("  {count} back:"), [value]))?;
        if let Some((period, or_terminated)) = recognize.interval {
            writeln!(
                f,
                "        wait {}{}",
                format_duration(period),
                if or_terminated { " or until it ends" } else { "" }
            )?;
        }
        self.write_list(f, "  measure", &recognize.measures.1)
    }

    fn write_list<'e>(
        &self,
        f: &mut Formatter<'_>,
        label: &str,
        exprs: impl IntoIterator<Item = &'e Expr>,
    ) -> fmt::Result {
        Some(self.exprs(exprs))
            .filter(|list| !list.is_empty())
            .map_or(Ok(()), |list| writeln!(f, "      {label} {list}"))
    }

    fn write(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let statement = self.statement;
        writeln!(f, "    {} from {}", self.node.plan.queries[statement.query].name, self.view(&statement.views[0]))?;
        match &statement.source {
            Source::Stream => {}
            Source::Pattern(nodes) => self.write_pattern(f, nodes, 0, 6)?,
            Source::Recognize(recognize) => self.write_recognize(f, recognize)?,
            Source::Join(join) => {
                let driver =
                    join.unidirectional.map(|side| format!(", driven by side {}", side + 1)).unwrap_or_default();
                writeln!(
                    f,
                    "      {} join with {}{driver}",
                    format!("{:?}", join.kind).to_lowercase(),
                    self.view(&statement.views[1])
                )?;
                self.write_list(f, "  on", &join.on)?;
            }
        }
        for (index, subselect) in statement.subselects.iter().enumerate() {
            let Subselect { view, condition, totals, having, select, result, .. } = subselect;
            let (select, view) = (self.expr_with(select, totals), self.view(&statement.views[*view]));
            writeln!(f, "      subselect#{} = {result:?} {select} from {view}", index + 1)?;
            self.write_list(f, "  where", condition)?;
            having.iter().try_for_each(|having| writeln!(f, "        having {}", self.expr_with(having, totals)))?;
        }
        self.write_list(f, "where", &statement.condition)?;
        self.write_list(f, "group by", &statement.group_by)?;
        self.write_list(f, "having", &statement.having)?;
        let distinct = if statement.is_distinct { " distinct" } else { "" };
        let shape = if statement.shape == Shape::PerGroup { "for each group that changes, " } else { "" };
        self.write_list(f, &format!("{shape}select{distinct}"), &statement.select)?;
        if let Some((emit, every)) = statement.output {
            let every = match every {
                Every::Period(period) => format_duration(period),
                Every::Events(count) => format!("{count} events"),
            };
            writeln!(f, "      output {} every {every}", format!("{emit:?}").to_lowercase())?;
        }
        for (key, is_descending) in &statement.order_by {
            self.write_list(f, if *is_descending { "order by descending" } else { "order by" }, [key])?;
        }
        statement.limit.iter().try_for_each(|(skipped, most)| writeln!(f, "      limit {most} after {skipped}"))?;
        for Destination { selector, input, .. } in &statement.destinations {
            input.iter().try_for_each(|input| writeln!(f, "      feed t{} at once", input + 1))?;
            if *selector != Selector::New {
                writeln!(
                    f,
                    "      give {} rows",
                    if *selector == Selector::Old { "removed" } else { "new and removed" }
                )?;
            }
        }
        Ok(())
    }
}
