//! Binds what follows `from`: filters, windows, joins, and the same inside subselects.

use super::super::bind::Binder;
use super::names::{Aggregation, Visible};
use crate::diagnostic::Diagnostic;
use crate::expr::{Expr, ExprKind, Function};
use crate::plan::StreamId;
use crate::plan::reactor::{
    self, Computed, JoinKind, Selector, Source, Subselect, SubselectResult, Tag, Tap, TapId, View, Window,
};
use crate::planner::intern;
use crate::scalar::{Arithmetic, Comparison};
use crate::syntax::ast::Name;
use crate::syntax::esper::ast::{self as esper, Argument, Item};
use crate::syntax::esper::unsupported;
use crate::time::{self, Micros};
use crate::value::{Type, Value};

const WINDOWS: [&str; 12] = [
    "length",
    "time",
    "length_batch",
    "time_batch",
    "lastevent",
    "firstevent",
    "firstlength",
    "unique",
    "firstunique",
    "keepall",
    "groupwin",
    "ext_timed",
];
const OTHER_WINDOWS: [&str; 17] = [
    "time_length_batch",
    "time_accum",
    "firsttime",
    "ext_timed_batch",
    "sort",
    "rank",
    "time_order",
    "timetolive",
    "expr",
    "expr_batch",
    "size",
    "uni",
    "linest",
    "correl",
    "weighted_avg",
    "merge",
    "groupby",
];

/// The parts of a condition that must each be true.
pub(super) fn conjuncts(condition: Expr) -> Vec<Expr> {
    match condition.kind {
        ExprKind::Call(Function::And, parts) => parts.into_iter().flat_map(conjuncts).collect(),
        // Null fails a condition just as false does.
        ExprKind::Call(Function::Coalesce, mut parts) if parts.len() == 2 && parts[1] == Expr::literal(false) => {
            conjuncts(parts.swap_remove(0))
        }
        _ => vec![condition],
    }
}

pub(super) fn conjunction(mut parts: Vec<Expr>) -> Option<Expr> {
    if parts.len() > 1 { Some(Expr::call(Function::And, parts, Type::Boolean)) } else { parts.pop() }
}

impl Binder<'_> {
    pub fn stream_named(&self, name: &Name) -> StreamId {
        self.catalog.id(&name.text).expect("every stream that is read has been wired")
    }

    /// A period in microseconds. A bare number is seconds.
    pub fn period(&mut self, argument: &Argument) -> Expr {
        let double = |operator, a: Expr, b: Expr| Expr::call(Function::Arithmetic(operator), vec![a, b], Type::Double);
        let parts: Vec<Expr> = (argument.parts.iter())
            .map(|(amount, unit)| {
                let amount = self.number(amount, "a period").cast(Type::Double);
                double(Arithmetic::Multiply, amount, Expr::literal(unit.unwrap_or(time::SECOND) as f64))
            })
            .collect();
        parts.into_iter().reduce(|a, b| double(Arithmetic::Add, a, b)).unwrap_or(Expr::NULL)
    }

    pub fn constant_period(&mut self, argument: &Argument) -> Micros {
        let micros =
            self.period(argument).as_literal().and_then(Value::as_double).map(|micros| micros.round() as Micros);
        micros.filter(|micros| (1..=time::LIMIT).contains(micros)).unwrap_or_else(|| {
            self.report(Diagnostic::error(
                argument.span,
                "expected a constant period that is more than zero, such as `10 sec`",
            ));
            1
        })
    }

    /// Binds a stream's filter with `event` as its own event. Returns the tap, and the conditions that need more.
    pub fn filter(&mut self, filtered: &esper::Filtered, events: Vec<Visible>) -> (Tap, Vec<Expr>) {
        let tag = events[0].tag;
        self.within(events, |binder| {
            let mut rest: Vec<Expr> =
                filtered.conditions.iter().flat_map(|test| conjuncts(binder.bind_condition(test))).collect();
            let own =
                rest.extract_if(.., |test| binder.reads_only(test, tag)).map(|test| test.of_one_event()).collect();
            (Tap { stream: binder.stream_named(&filtered.stream), input: 0, test: conjunction(own) }, rest)
        })
    }

    pub fn tap(&mut self, tap: Tap) -> TapId {
        intern(&mut self.names().plan.taps, tap)
    }

    /// The view of one stream, with the tap that it is still to be given, and its event.
    fn stream_view(&mut self, from: &esper::From, filtered: &esper::Filtered) -> (View, Tap, Visible) {
        let name = from.alias.as_ref().unwrap_or(&filtered.stream);
        let event = Visible::new(&name.text, self.new_tag(), self.stream_named(&filtered.stream));
        let (tap, rest) = self.filter(filtered, vec![event.clone()]);
        (View { filter: conjunction(rest), ..self.view(from, vec![event.clone()]) }, tap, event)
    }

    fn add_view(&mut self, (view, tap, event): (View, Tap, Visible)) -> Visible {
        let tap = Some((self.tap(tap), event.tag));
        let views = &mut self.names().plan.views;
        views.push(View { tap, ..view });
        Visible { view: Some(views.len() - 1), ..event }
    }

    /// The windows of `from`, over tuples of `events`.
    pub fn view(&mut self, from: &esper::From, events: Vec<Visible>) -> View {
        let mut view = View {
            tap: None,
            filter: None,
            group_by: Vec::new(),
            window: Window::Unbounded,
            index: None,
            lookbacks: None,
        };
        self.within(events, |binder| {
            for (at, (name, arguments)) in from.windows.iter().enumerate() {
                if view.window != Window::Unbounded {
                    binder.report(unsupported(name.span, "more than one data window on a stream"));
                } else if name.text.eq_ignore_ascii_case("groupwin")
                    && !arguments.is_empty()
                    && at + 1 < from.windows.len()
                {
                    view.group_by.extend(binder.keys(arguments));
                } else {
                    view.window = binder.window(name, arguments);
                }
            }
        });
        view
    }

    pub fn keys(&mut self, arguments: &[Argument]) -> Vec<Expr> {
        let key = |argument: &Argument| match &argument.parts[0] {
            (key, None) => self.bind(key),
            _ => self.report(Diagnostic::error(argument.span, "expected a key, not a period")),
        };
        arguments.iter().map(key).collect()
    }

    fn window(&mut self, name: &Name, arguments: &[Argument]) -> Window {
        let mut length = |argument: &Argument| match self.constant_count(&argument.parts[0].0, u32::MAX.into()) {
            length @ 1.. if argument.parts[0].1.is_none() => length,
            _ => {
                self.report(Diagnostic::error(argument.span, "expected a number of events, from 1 up"));
                1
            }
        };
        let problem = match (name.text.to_lowercase().as_str(), arguments) {
            ("keepall", []) => return Window::KeepAll,
            ("lastevent", []) => return Window::Length(1),
            ("firstevent", []) => return Window::FirstLength(1),
            ("length", [count]) => return Window::Length(length(count)),
            ("firstlength", [count]) => return Window::FirstLength(length(count)),
            ("length_batch", [count]) => return Window::LengthBatch(length(count)),
            ("time", [period]) => return Window::Time(self.constant_period(period)),
            ("time_batch", [period]) => return Window::TimeBatch(self.constant_period(period)),
            ("ext_timed", [timestamp, period]) => {
                return Window::ExternallyTimed(
                    self.number(&timestamp.parts[0].0, "ext_timed"),
                    self.constant_period(period),
                );
            }
            ("unique", [_, ..]) => return Window::Unique(self.keys(arguments)),
            ("firstunique", [_, ..]) => return Window::FirstUnique(self.keys(arguments)),
            ("time_batch", [_, _, ..]) => unsupported(name.span, "`time_batch` with a reference point or flow control"),
            ("groupwin", _) => Diagnostic::error(name.span, "`groupwin` needs keys, and a data window after it"),
            (known, _) if WINDOWS.contains(&known) => {
                Diagnostic::error(name.span, format!("`{known}` has the wrong number of arguments"))
            }
            (other, _) if OTHER_WINDOWS.contains(&other) => unsupported(name.span, &format!("the window `{other}`")),
            (other, _) => Diagnostic::error(name.span, format!("unknown window `{other}`")).suggest(other, WINDOWS),
        };
        self.report(problem);
        Window::KeepAll
    }

    /// For each of `conditions` that compares a value of the event `tag` with one that does not read it: those two.
    pub fn correlations(&mut self, conditions: &[Expr], tag: Tag) -> Vec<(Expr, Comparison, Expr)> {
        let both_ways =
            conditions.iter().filter_map(Expr::as_comparison).flat_map(|(c, a, b)| [(a, c, b), (b, c.flipped(), a)]);
        let mut is_correlation = |own: &Expr, other: &Expr| {
            self.reads(own, tag)
                && self.reads_only(own, tag)
                && !self.reads(other, tag)
                && other.aggregates().is_empty()
                && !other.aliases().is_empty()
        };
        both_ways
            .filter(|(own, _, other)| is_correlation(own, other))
            .map(|(own, c, other)| (own.clone(), c, other.clone()))
            .collect()
    }

    pub fn equalities(&mut self, conditions: &[Expr], tag: Tag) -> Vec<(Expr, Expr)> {
        let correlations = self.correlations(conditions, tag).into_iter();
        correlations
            .filter(|correlation| correlation.1 == Comparison::Equal)
            .map(|(own, _, other)| (own, other))
            .collect()
    }

    /// Binds the streams of `from`, and makes their events visible.
    pub fn source(&mut self, select: &esper::Select) -> Source {
        let is_join = select.from.len() > 1;
        if !is_join && select.from[0].is_unidirectional {
            self.report(Diagnostic::error(select.from[0].span, "only a stream of a join can be `unidirectional`"));
        }
        if let [esper::From { alias: Some(first), .. }, esper::From { alias: Some(second), .. }] = &select.from[..]
            && first.text == second.text
        {
            self.report(Diagnostic::duplicate("alias", &second.text, second.span, first.span));
        }
        // A subselect in a filter adds its view while the stream's own is being bound, so places are kept first.
        let blank = self.view(&esper::From { windows: Vec::new(), ..select.from[0].clone() }, Vec::new());
        self.names().plan.views = vec![blank; select.from.len()];
        for (index, from) in select.from.iter().enumerate() {
            match &from.source {
                esper::Source::Stream(filtered) => {
                    let bound = self.stream_view(from, filtered);
                    let event = Visible { view: Some(index), ..self.add_view(bound) };
                    self.names().plan.views.swap_remove(index);
                    self.frame().events.push(event);
                }
                esper::Source::Pattern(_) if is_join || select.recognize.is_some() => {
                    self.report(unsupported(from.span, "a pattern in a join or under `match_recognize`"));
                    return Source::Stream;
                }
                esper::Source::Pattern(pattern) => {
                    let (nodes, tags) = self.event_pattern(pattern);
                    self.names().plan.views[0] = self.view(from, tags.clone());
                    self.frame().events = tags.into_iter().map(|tag| Visible { view: Some(0), ..tag }).collect();
                    self.frame().qualifier = from.alias.as_ref().map(|alias| alias.text.clone());
                    return Source::Pattern(nodes);
                }
            }
        }
        match &select.recognize {
            Some(recognize) if is_join => {
                self.report(Diagnostic::error(recognize.span, "`match_recognize` reads one stream"));
                Source::Stream
            }
            Some(recognize) => Source::Recognize(Box::new(self.recognize(recognize))),
            None if is_join => Source::Join(self.join(select)),
            None => Source::Stream,
        }
    }

    fn join(&mut self, select: &esper::Select) -> reactor::Join {
        let unidirectional = select.from.iter().position(|from| from.is_unidirectional);
        for (side, from) in select.from.iter().enumerate() {
            let has_window = self.names().plan.views[side].window != Window::Unbounded;
            match (from.is_unidirectional, has_window) {
                (true, _) if unidirectional != Some(side) => self.report(unsupported(from.span, "a second `unidirectional`")),
                (true, true) => self.report(Diagnostic::error(from.span, "a unidirectional stream has no window")),
                (false, false) => self.report(
                    Diagnostic::error(from.span, "each stream of a join needs a data window")
                        .help("add one, such as `#time(1 min)` or `#lastevent`; if this is meant to be SODSQL, it lacks a PATTERN clause"),
                ),
                _ => Expr::NULL,
            };
        }
        let on = select.join.1.as_ref().map(|on| self.bind_condition(on));
        reactor::Join { kind: select.join.0, on, unidirectional }
    }

    /// Indexes both sides of a join by the equalities between them. In an inner join those of `where` count too.
    pub fn index_join(&mut self, join: &reactor::Join, condition: Option<&Expr>) {
        let tests = join.on.iter().chain(condition.filter(|_| join.kind == JoinKind::Inner));
        let tests: Vec<Expr> = tests.cloned().flat_map(conjuncts).collect();
        let [left, right] = [0, 1].map(|side| self.frame().events[side].tag);
        let mut equalities = self.equalities(&tests, left);
        equalities.retain(|(_, other)| self.reads_only(other, right));
        let (left_keys, right_keys) = equalities.into_iter().unzip();
        let views = &mut self.names().plan.views;
        (views[0].index, views[1].index) = (Some(left_keys), Some(right_keys));
    }

    fn check_subselect(&mut self, select: &esper::Select, result: SubselectResult) -> Option<esper::Filtered> {
        let refusal = match &select.from[..] {
            _ if !select.group_by.is_empty() => "`group by` in a subselect",
            _ if select.items.len() > 1 => "a subselect with several columns",
            _ if select.selector != Selector::New => "`rstream` or `irstream` in a subselect",
            _ if select.is_distinct && result == SubselectResult::Single => "`distinct` in a subselect for one value",
            _ if select.output.is_some()
                || !select.order_by.is_empty()
                || select.limit.is_some()
                || select.recognize.is_some() =>
            {
                "`output`, `order by`, `limit` or `match_recognize` in a subselect"
            }
            [esper::From { source: esper::Source::Stream(filtered), .. }] => return Some(filtered.clone()),
            _ => "a subselect over a pattern or a join",
        };
        self.report(unsupported(select.span, refusal));
        None
    }

    /// The subselect's result, and the type of its column.
    pub fn subselect(&mut self, select: &esper::Select, result: SubselectResult) -> (Expr, Type) {
        let Some(filtered) = self.check_subselect(select, result) else { return (Expr::NULL, Type::Null) };
        // Its filter and window see its own stream alone.
        let outer = std::mem::take(&mut self.names().frames);
        let (mut view, tap, event) = self.stream_view(&select.from[0], &filtered);
        self.names().frames = outer;
        let (condition, column, having, totals) = self.within(vec![event.clone()], |binder| {
            let condition = select.condition.as_ref().map(|condition| binder.bind_condition(condition));
            binder.frame().aggregation = Aggregation::Totals(Vec::new(), view.window.releases());
            let column = match &select.items[0] {
                Item::Wildcard(..) if result == SubselectResult::Exists => Expr::NULL,
                Item::Wildcard(_, span) => binder.read_event(&event, &[], *span),
                Item::Column(expr, _) => binder.bind(expr),
            };
            let having = select.having.as_ref().map(|having| binder.bind_condition(having));
            (condition, column, having, binder.take_totals())
        });
        let item = column.ty;
        let is_plain = condition.is_none() && having.is_none() && view.filter.is_none() && view.group_by.is_empty();
        if is_plain
            && view.window == Window::Length(1)
            && result == SubselectResult::Single
            && self.reads_only(&column, event.tag)
        {
            let register = intern(&mut self.names().registers, (tap, column.of_one_event()));
            return (self.computed(Computed::Register(register), item), item);
        }

        let tests = condition.clone().map(conjuncts).unwrap_or_default();
        let is_correlated = !tests.iter().all(|test| self.reads_only(test, event.tag));
        if view.window == Window::Unbounded && (totals.is_empty() || is_correlated) {
            self.report(Diagnostic::error(
                select.from[0].span,
                "this subselect needs a data window, such as `#lastevent`",
            ));
        }
        let (keys, probe) = self.equalities(&tests, event.tag).into_iter().unzip();
        view.index = Some(keys).filter(|_| totals.is_empty() || is_correlated);
        let view = self.add_view((view, tap, event)).view.expect("it was just added");
        let subselects = &mut self.names().plan.subselects;
        subselects.push(Subselect { view, probe, condition, is_correlated, totals, having, select: column, result });
        let ty = match result {
            SubselectResult::Single => item,
            SubselectResult::Exists => Type::Boolean,
            SubselectResult::List => Type::List,
        };
        let index = subselects.len() - 1;
        (self.computed(Computed::Subselect(index), ty), item)
    }

    pub fn take_totals(&mut self) -> Vec<reactor::Total> {
        if let Aggregation::Totals(totals, _) = std::mem::take(&mut self.frame().aggregation) {
            totals
        } else {
            Vec::new()
        }
    }
}
