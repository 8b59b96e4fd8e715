//! Plans the interval join of one query: its tables, and a search for each branch and trigger.

use itertools::Itertools;

use super::KeyColumns;
use super::keys::{Conditions, is_per_event};
use super::routing::Routing;
use super::search;
use super::tables::{Identity, Tables, intern};
use super::timing::Timing;
use super::traps;
use crate::analyze::{Branch, Gap, GapKind, Query};
use crate::diagnostic::Diagnostic;
use crate::expr::{Expr, ExprKind, Function};
use crate::plan::{AliasId, AliasSet, Extent, Feed, Join, Moment, QueryId, Route, Stream, Ticks};
use crate::syntax::ast::Ties;
use crate::time::Micros;
use crate::value::Value;

/// What all the searches of one branch have in common.
pub(super) struct BranchPlan<'a> {
    pub index: usize,
    pub query: &'a Query,
    pub branch: &'a Branch,
    streams: &'a [Stream],
    pub conditions: Conditions,
    routing: Routing,
    /// The distances between the plain aliases.
    pub timing: Timing,
    pub extent: Extent,
}

pub(super) fn plan(
    id: QueryId,
    query: &Query,
    streams: &[Stream],
    problems: &mut Vec<Diagnostic>,
) -> (Join, Vec<Feed>, KeyColumns) {
    let is_stateful = query.branches.iter().any(uses_state);
    let is_serial = is_stateful || query.batchmode.is_some();
    let branches: Vec<BranchPlan<'_>> =
        (0..query.branches.len()).map(|index| BranchPlan::new(index, query, streams, is_serial)).collect();
    traps::warn(query, &branches, problems);

    // The second pass knows every index, and so finds each key that it can take from one without hashing.
    let (mut tables, mut searches) = (Tables::default(), Vec::new());
    for _ in 0..2 {
        let triggers =
            branches.iter().flat_map(|branch| branch.triggers().iter().map(move |trigger| (branch, trigger)));
        searches = triggers.filter_map(|(branch, trigger)| search::plan(branch, trigger, &mut tables)).collect();
    }
    if searches.is_empty() {
        let warning = Diagnostic::warning(query.name.span, "this query can never match");
        problems.push(warning.help("its order of events, WITHIN and conditions on times contradict each other"));
    }
    if branches.iter().any(|branch| branch.required().is_empty()) {
        tables.tables.iter_mut().for_each(|table| table.is_required = false);
    }

    let key_columns = branches.iter().map(|branch| branch.routing.key_columns(branch.branch)).reduce(|a, b| {
        let common = |(a, b): (Vec<usize>, Vec<usize>)| a.into_iter().filter(|column| b.contains(column)).collect();
        a.zip(b).filter(|(a, b)| a.len() == b.len()).map(|(a, b)| a.into_iter().zip(b).map(common).collect())
    });
    let has_intervals = query.aliases.iter().any(|alias| streams[alias.1].intervals);
    let (tables, feeds) = tables.finish();
    let join = Join {
        aliases: query.aliases.iter().map(|alias| alias.0.clone()).collect(),
        tables,
        searches,
        columns: query.columns.iter().map(|column| column.ty).chain(query.throttle_key.iter().copied()).collect(),
        span: (query.within.or((!has_intervals).then_some(0)))
            .and_then(|within| query.branches.iter().map(|branch| branch.shape.reach(within)).max()),
        has_length: query.has_length,
        is_ordered: query.ties == Ties::Ordered,
        is_batchmode: query.batchmode.is_some(),
        is_stateful,
        statement: id as u32,
        level: 0,
    };
    (join, feeds, key_columns.flatten())
}

fn uses_state(branch: &Branch) -> bool {
    let qualifiers = branch.qualifiers.iter().map(|qualifier| &qualifier.1);
    let arguments = branch.aggregates.iter().flat_map(|call| &call.arguments);
    branch.conditions.iter().chain(&branch.select).chain(qualifiers).chain(arguments).any(Expr::is_stateful)
}

impl<'a> BranchPlan<'a> {
    fn new(index: usize, query: &'a Query, streams: &'a [Stream], is_serial: bool) -> Self {
        let (branch, within) = (&query.branches[index], query.within.unwrap_or_default());
        let shape = &branch.shape;
        let conditions = Conditions::of(branch);
        let ticks = shape.aliases().iter().filter(|&alias| streams[query.aliases[alias].1].ticks.is_some()).collect();
        let routing = Routing::choose(branch, &conditions, ticks, is_serial);
        let extent = match (shape.has_open_start(), shape.has_open_end()) {
            (true, _) => Extent::OpenStart(within),
            (_, true) => Extent::OpenEnd(within),
            _ => Extent::Closed,
        };
        let whole = query.aliases.len();
        let mut plan = Self { index, query, branch, streams, conditions, routing, timing: Timing::new(whole), extent };
        query.within.into_iter().for_each(|within| plan.timing.limit(Moment::start(whole), Moment::end(whole), within));
        for &alias in &shape.plain {
            plan.timing.add_event(alias, plan.stream(alias).intervals);
            if shape.extent.contains(alias) {
                plan.timing.add_containment(whole, alias);
            }
        }
        if let Some(within) = query.within {
            let pairs = shape.behind.iter().flat_map(|aliases| aliases.iter().cartesian_product(aliases.iter()));
            pairs.for_each(|(a, b)| plan.timing.limit(Moment::start(a), Moment::end(b), within));
            shape.periods.iter().for_each(|&(a, b, _)| plan.timing.limit(Moment::end(a), Moment::end(b), within));
        }
        shape.limits.iter().for_each(|&(from, to, most)| plan.timing.limit(from, to, most));
        for &(earlier, later) in &shape.order {
            plan.timing.add_order(earlier, later, plan.least_step());
        }
        for condition in branch.conditions.iter().take_while(|condition| !condition.writes_state()) {
            plan.timing.add_condition(condition);
        }
        plan
    }

    pub fn stream(&self, alias: AliasId) -> &'a Stream {
        &self.streams[self.query.aliases[alias].1]
    }

    /// The ticks that `aliases` is, if it is one alias that reads a timer.
    pub fn ticks(&self, aliases: AliasSet) -> Option<&'a Ticks> {
        self.stream(aliases.only()?).ticks.as_ref()
    }

    /// The least time from the end of one step of a sequence to the start of the next.
    pub fn least_step(&self) -> Micros {
        Micros::from(self.query.ties == Ties::Strict)
    }

    /// The aliases that can start first, if the end is open, and otherwise those that can end last.
    pub fn triggers(&self) -> AliasSet {
        if matches!(self.extent, Extent::OpenEnd(_)) { self.branch.shape.firsts() } else { self.branch.shape.lasts() }
    }

    /// Whether `BATCHMODE` takes a trigger's matches in the order of their events, and binding in that order loses
    /// no key. It must be one sequence of instants, and not `EXTENDED`.
    pub fn binds_in_order(&self) -> bool {
        let (query, shape) = (self.query, &self.branch.shape);
        let keeps_keys = self.conditions.keys.iter().all(|key| shape.plain_set().is_subset(key.aliases()));
        (query.batchmode.is_some() && query.ties != Ties::Extended && query.branches.len() == 1)
            && (self.extent == Extent::Closed && self.grouped().is_none() && !uses_state(self.branch))
            && (keeps_keys && shape.plain.len() > 1 && shape.behind.is_empty())
            && shape.plain.windows(2).all(|pair| shape.order.contains(&(pair[0], pair[1])))
            && shape.plain.iter().all(|&alias| !self.stream(alias).intervals)
    }

    pub fn grouped(&self) -> Option<AliasId> {
        self.branch.group_by.as_ref().map(|group_by| group_by.0)
    }

    /// The aliases, timers apart, that have an event in every match.
    fn required(&self) -> AliasSet {
        let shape = &self.branch.shape;
        let is_required = |alias: &AliasId| {
            let needs_event = shape.gap(*alias).is_none_or(|gap| !gap.cardinality.accepts(0));
            (needs_event || self.grouped() == Some(*alias) || self.refuses_empty_list(*alias))
                && self.stream(*alias).ticks.is_none()
        };
        shape.aliases().iter().filter(is_required).collect()
    }

    /// Whether a condition, such as `count(k.x) > 0`, is sure to fail when the list of `alias` is empty.
    fn refuses_empty_list(&self, alias: AliasId) -> bool {
        let is_false = |condition| self.over_empty_list(condition, alias).is_some_and(|value| value != true.into());
        self.branch.conditions.iter().any(is_false)
    }

    /// The value of `expr` when the list of `alias` is empty, if nothing else has a say in it.
    fn over_empty_list(&self, expr: &Expr, alias: AliasId) -> Option<Value> {
        use crate::plan::AggregateFunction::{Count, CountDistinct, List, ToString, ToStringDistinct};
        let (function, arguments) = match &expr.kind {
            ExprKind::Literal(value) => return Some(value.clone()),
            ExprKind::Aggregate(slot) if self.branch.aggregates[*slot].alias == alias => {
                return match self.branch.aggregates[*slot].function {
                    Count | CountDistinct => Some(Value::Int(0)),
                    ToString | ToStringDistinct => Some("".into()),
                    List => None,
                    _ => Some(Value::Null),
                };
            }
            ExprKind::Call(Function::User(_), _) => return None,
            ExprKind::Call(function, arguments) => (function, arguments),
            _ => return None,
        };
        let values: Vec<_> = arguments.iter().map(|argument| self.over_empty_list(argument, alias)).collect();
        let is_untrue = |value: &Option<Value>| matches!(value, Some(Value::Null | Value::Boolean(false)));
        match function {
            Function::Compare(_) | Function::CompareLoosely(_) | Function::Arithmetic(_)
                if values.contains(&Some(Value::Null)) =>
            {
                Some(Value::Null)
            }
            Function::Coalesce => {
                values.into_iter().find(|value| *value != Some(Value::Null)).unwrap_or(Some(Value::Null))
            }
            Function::And if values.contains(&Some(false.into())) => Some(false.into()),
            Function::And if values.iter().all(|value| *value == Some(Value::Null)) => Some(Value::Null),
            Function::Or if values.iter().all(is_untrue) => {
                Some(if values.contains(&Some(Value::Null)) { Value::Null } else { false.into() })
            }
            _ => function.apply(&values.into_iter().collect::<Option<Vec<_>>>()?)?.ok(),
        }
    }

    /// Whether `value` can be computed once for each event of `alias`, before it is stored. A whole event is
    /// not, since building it is dear and few end up in a match.
    pub fn is_stored(value: &Expr, alias: AliasId) -> bool {
        let is_whole_event = matches!(value.kind, ExprKind::Call(Function::Object(_), _));
        is_per_event(value) && value.aliases().is_subset(AliasSet::of(alias)) && !is_whole_event
    }

    /// Whether a gap lies between ticks, and treats all the events between two ticks alike.
    pub fn has_panes(&self, gap: &Gap) -> bool {
        let (stream, branch) = (self.stream(gap.alias), self.branch);
        let arguments =
            branch.aggregates.iter().filter(|call| call.alias == gap.alias).flat_map(|call| &call.arguments);
        let groups = branch.group_by.iter().filter(|group_by| group_by.0 == gap.alias).flat_map(|group_by| &group_by.1);
        let is_shared =
            branch.shape.plain.iter().any(|&alias| self.query.aliases[alias].1 == self.query.aliases[gap.alias].1);
        // In event order, a derived event may come before a tick of its own time or after it.
        let may_straddle = stream.intervals || (stream.is_written && self.query.ties == Ties::Ordered);
        self.ticks(gap.after).and(self.ticks(gap.before)).is_some()
            && gap.kind == GapKind::Between
            && !(may_straddle || is_shared || stream.ticks.is_some())
            && self.conditions.qualifiers(gap.alias).next().is_none()
            && arguments.chain(groups).all(|value| Self::is_stored(value, gap.alias))
    }

    /// The table of each alias, in the search that starts from `trigger`.
    pub fn tables(&self, trigger: AliasId, tables: &mut Tables) -> Vec<Option<usize>> {
        let (shape, required) = (&self.branch.shape, self.required());
        let mut table_of = |alias: AliasId| {
            let (route, route_key) = match &self.routing {
                Routing::Stay => (Route::Stay, Vec::new()),
                Routing::Single => (Route::Single(0), Vec::new()),
                Routing::Spread => (if alias == trigger { Route::Spread } else { Route::Everywhere }, Vec::new()),
                Routing::Keyed(keys) => match keys.iter().find(|key| key.0 == alias) {
                    Some((_, key)) => (Route::Key(Vec::new()), key.iter().map(Expr::of_one_event).collect()),
                    None => (Route::Everywhere, Vec::new()),
                },
            };
            let table = tables.table(Identity {
                stream: self.query.aliases[alias].1,
                filter: self.conditions.filter(alias).map(Expr::of_one_event).collect(),
                route,
                route_key,
                panes_of: shape.gap(alias).filter(|gap| self.has_panes(gap)).map(|_| (self.index, alias)),
            });
            let kept = &mut tables.tables[table];
            kept.is_required |= required.contains(alias);
            if let Some(watch) = shape.gap(alias).and_then(|gap| traps::watch(self, gap)) {
                intern(&mut kept.watches, watch);
            }
            table
        };
        (0..self.query.aliases.len()).map(|alias| shape.aliases().contains(alias).then(|| table_of(alias))).collect()
    }
}
