//! The probes of a SODSQL query.

use itertools::Itertools;

use super::terms::{self, Event, call, list, literal};
use super::{Comparing, GROUP, Obstacle, Operand, PARTITION, PROBE, Role, Screening, Setting, Subject, Trial};
use super::{add_columns, role_column};
use crate::diagnostic::Span;
use crate::plan::{Cardinality, END_TIME, START_TIME};
use crate::scalar::{Arithmetic, Comparison};
use crate::syntax::ast::{
    Alias, Composite, Expr, ExprKind, Name, Operator, Pattern, PatternKind, Query, Statement, Ties,
};
use crate::time::to_millis;

/// How a pattern uses an alias.
#[derive(Clone, Copy, PartialEq)]
enum Usage {
    Plain,
    List,
    /// The list of a `Cou`.
    Run,
    Negated,
    /// It is a list inside a list, or differs between branches.
    Unclear,
}

/// What the operand at `at` of `pattern` is, if it is not one event or match.
fn operand_usage(pattern: &Pattern, at: usize) -> Option<Usage> {
    match (&pattern.kind, at) {
        (PatternKind::Gap(_, cardinality) | PatternKind::Composite(Composite::Many(cardinality), _), _) => {
            Some(if *cardinality == Cardinality::Absent { Usage::Negated } else { Usage::List })
        }
        (PatternKind::Composite(Composite::Not | Composite::Per(_), _), 1) => Some(Usage::Negated),
        (PatternKind::Composite(Composite::Bet, _), 1) => Some(Usage::List),
        (PatternKind::Composite(Composite::Cou(_), _), 0) => Some(Usage::Run),
        _ => None,
    }
}

/// The aliases of `pattern` in the order of its text, where it is used as `around`.
fn usages<'a>(pattern: &'a Pattern, around: Usage, found: &mut Vec<(&'a Name, Usage)>) {
    let inside = |at| match (around, operand_usage(pattern, at)) {
        (Usage::Negated, _) | (_, Some(Usage::Negated)) => Usage::Negated,
        (around, None) => around,
        (Usage::Plain, Some(usage)) => usage,
        _ => Usage::Unclear,
    };
    if let PatternKind::Plain(name) | PatternKind::Gap(name, _) = &pattern.kind {
        match found.iter_mut().find(|known| known.0.text == name.text) {
            Some(known) if known.1 != inside(0) => known.1 = Usage::Unclear,
            Some(_) => {}
            None => found.push((name, inside(0))),
        }
    }
    pattern.parts().iter().enumerate().for_each(|(at, part)| usages(part, inside(at), found));
}

/// The parts of `pattern` that are not inside a negated or listed one, each with the operands that lead to it.
fn sites(pattern: &Pattern) -> Vec<(Vec<usize>, &Pattern)> {
    let parts = pattern.parts().iter().enumerate().filter(|&(at, _)| operand_usage(pattern, at).is_none());
    let inner =
        parts.flat_map(|(at, part)| sites(part).into_iter().map(move |(way, site)| ([vec![at], way].concat(), site)));
    [(Vec::new(), pattern)].into_iter().chain(inner).collect()
}

fn plain(pattern: &Pattern) -> Option<&Name> {
    if let PatternKind::Plain(name) = &pattern.kind { Some(name) } else { None }
}

/// `operand^*`.
fn any_number(operand: &Pattern) -> PatternKind {
    match &operand.kind {
        PatternKind::Plain(name) | PatternKind::Gap(name, _) => PatternKind::Gap(name.clone(), Cardinality::Any),
        _ => PatternKind::Composite(Composite::Many(Cardinality::Any), vec![operand.clone()]),
    }
}

fn of_one_alias(alias: &Alias, select: Vec<Expr>) -> Query {
    let Name { span, .. } = alias.name;
    let named = |(at, expr)| (expr, Some(Name { text: format!("#{at}"), span }));
    Query {
        name: Some(Name { text: PROBE.into(), span }),
        select: Some([literal(true, span)].into_iter().chain(select).enumerate().map(named).collect()),
        ..Query::new(span, vec![alias.clone()], Pattern { kind: PatternKind::Plain(alias.name.clone()), span })
    }
}

/// For each alias of a statement, a query that selects its lineage, and the fields that a plan might leave out.
pub(super) fn readers(statement: &Statement) -> Vec<Query> {
    let of_stream = |stream: &Name| of_one_alias(&Alias::new(stream.clone(), stream.clone()), Vec::new());
    let query = match statement {
        Statement::Query(query) => query,
        Statement::Esper(statement) => return statement.reads.iter().map(of_stream).collect(),
        _ => return Vec::new(),
    };
    let (mut paths, mut aliases) = (Vec::new(), Vec::new());
    for expr in query.select.iter().flatten().map(|item| &item.0).chain(&query.group_by).chain(&query.condition) {
        expr.visit(&mut |inner| paths.extend(inner.as_path().map(|path| (&path[0].text, inner))));
    }
    usages(&query.pattern, Usage::Plain, &mut aliases);
    let reader = |alias: &Alias| {
        let event = Event { name: alias.name.clone(), nth: None, has_lineage: false };
        let keys = query.partition_by.iter().map(|key| event.field(&key.partition_path(&query.from)));
        let own = paths.iter().filter(|path| *path.0 == alias.name.text).map(|path| path.1.clone());
        of_one_alias(alias, own.chain(keys).collect())
    };
    let is_used = |alias: &&Alias| query.from.len() > 1 && aliases.iter().any(|used| used.0.text == alias.name.text);
    query.from.iter().filter(is_used).map(reader).collect()
}

struct Relaxer<'a> {
    setting: Setting<'a>,
    /// The query with a probe's name, and with no `INTO`, `BATCHMODE` or `THROTTLE`.
    base: Query,
    aliases: Vec<(Event, Usage)>,
    columns: Vec<(String, Expr)>,
    /// Whether the matches of an event depend on nothing further than `WITHIN` from it.
    is_local: bool,
}

pub(super) fn subject(query: &Query, setting: Setting<'_>) -> Subject {
    let mut written = Query { name: Some(Name { text: PROBE.into(), span: query.span }), ..query.clone() };
    (written.into, written.deadline) = (Vec::new(), None);
    let is_moment = |site: &Pattern| {
        matches!(site.kind, PatternKind::Composite(Composite::Rel(_) | Composite::Per(_) | Composite::Tim(_), _))
    };
    let is_timed = sites(&query.pattern).iter().any(|site| is_moment(site.1));
    let uses_state = written.expressions().any(|expr| setting.context.uses_state(expr));
    let mut used = Vec::new();
    usages(&query.pattern, Usage::Plain, &mut used);
    let declared = |name: &Name| query.from.iter().find(|alias| alias.name.text == name.text);
    let event = |&(name, usage): &(&Name, Usage)| Some((setting.event(name, &declared(name)?.stream), usage));
    let mut relaxer = Relaxer {
        setting,
        base: Query { batchmode: None, throttle: None, ..written.clone() },
        aliases: used.iter().filter_map(event).collect(),
        columns: Vec::new(),
        is_local: !is_timed && !uses_state && query.from.iter().all(|alias| !setting.stream(&alias.stream).is_written),
    };
    let roles = relaxer.add_roles();

    let mut levels = vec![setting.trial(relaxer.probe(written.clone()), None, None)];
    if written.throttle.take().is_some() {
        levels.push(setting.trial(relaxer.probe(written), Some(Obstacle::Throttle), None));
    }
    levels.extend(query.batchmode.map(|span| relaxer.trial(|_| (), Obstacle::Batchmode, Some(span))));

    let shapes = || setting.checked.branches.iter().map(|branch| &branch.shape);
    let open_start = query.within.map(|within| within.0).filter(|_| shapes().any(|shape| shape.has_open_start()));
    let has_open_end = shapes().any(|shape| shape.has_open_end());
    let is_open = open_start.is_some() || has_open_end;
    let mut trials = relaxer.ties();
    trials.extend(sites(&query.pattern).into_iter().filter_map(|(way, site)| relaxer.operator(&way, site)));
    trials.extend(relaxer.conditions());
    trials.extend(query.partition_by.iter().enumerate().filter_map(|(at, key)| relaxer.partition(at, key)));
    // A wider open end only makes a negation stricter, and moves a row that nothing but its time tells from others.
    if !is_open || (!is_timed && relaxer.aliases.iter().filter(|alias| alias.1 != Usage::Negated).count() > 1) {
        trials.extend(relaxer.within());
    }
    let screenings = used.iter().filter_map(|&(name, usage)| Some(relaxer.screening(declared(name)?, usage))).collect();
    Subject { roles, is_timed, open_start, has_open_end, levels, trials, screenings }
}

impl Relaxer<'_> {
    fn events(&self, usage: Usage) -> impl Iterator<Item = &Event> {
        self.aliases.iter().filter(move |alias| alias.1 == usage).map(|alias| &alias.0)
    }

    fn alias(&self, name: &str) -> Option<&(Event, Usage)> {
        self.aliases.iter().find(|alias| alias.0.name.text == name)
    }

    /// Adds the columns that all probes have.
    fn add_roles(&mut self) -> Vec<Role> {
        let (span, mut roles) = (self.base.span, Vec::new());
        for (event, usage) in &self.aliases {
            let [lineage, start, end] = event.trace();
            let over_list = |(function, value)| call(function, vec![value], span);
            let trace = match usage {
                Usage::Plain => [lineage, start, end],
                Usage::List | Usage::Run if event.has_lineage => {
                    [("collect", lineage), ("min", start), ("max", end)].map(over_list)
                }
                Usage::List | Usage::Run => [lineage, over_list(("min", start)), over_list(("max", end))],
                Usage::Negated | Usage::Unclear => continue,
            };
            let (name, column) = (event.name.text.clone(), role_column(&event.name));
            self.columns.push((column.clone(), list(trace, span)));
            roles.push(Role { name, column, is_identity: *usage != Usage::List });
        }
        let partition = |key: &Name| {
            let values = self.events(Usage::Plain).chain(self.events(Usage::Run)).filter(|event| event.has_lineage);
            let values = values.map(|event| event.field(&key.partition_path(&self.base.from)));
            call("coalesce", values.chain([literal(crate::Value::Null, span)]).collect(), span)
        };
        let keys =
            [(GROUP, self.base.group_by.clone()), (PARTITION, self.base.partition_by.iter().map(partition).collect())];
        let keys = keys.into_iter().filter(|keys| !keys.1.is_empty());
        self.columns.extend(keys.map(|(name, keys)| (name.into(), list(keys, span))));
        roles
    }

    fn probe(&self, query: Query) -> Statement {
        let mut probe = Statement::Query(Box::new(query));
        add_columns(&mut probe, self.columns.iter().cloned());
        probe
    }

    /// The probe of the base after `change`. Under a focus, it passes over the events that are too far from that.
    fn changed(&self, change: impl FnOnce(&mut Query)) -> Statement {
        let mut query = self.base.clone();
        change(&mut query);
        if let Some(focus) = self.setting.sample.focus.filter(|_| self.is_local) {
            let (reach, span) = (query.within.map_or(0, |within| within.0), query.span);
            let is_near = |event: &Event| {
                let bounds = [focus - reach, focus + reach].map(|time| literal(to_millis(time), span));
                Expr::apply(Operator::Between, [event.field(&[END_TIME])].into_iter().chain(bounds).collect(), span)
            };
            let tests = self.events(Usage::Plain).filter(|event| event.has_lineage).map(is_near).collect_vec();
            query.condition = terms::all_of(tests.iter().chain(&query.condition));
        }
        self.probe(query)
    }

    fn trial(&self, change: impl FnOnce(&mut Query), obstacle: Obstacle, span: Option<Span>) -> Trial {
        self.setting.trial(self.changed(change), Some(obstacle), span)
    }

    fn ties(&self) -> Vec<Trial> {
        // An event on a tick needs to be in one window, and `EXTENDED` would only put it in a second.
        let has_ticks = self.aliases.iter().any(|alias| !alias.0.has_lineage);
        let modes = [
            (self.base.ties == Ties::Strict).then_some((Ties::Ordered, "ORDERED")),
            (self.base.ties != Ties::Extended && !has_ticks).then_some((Ties::Extended, "EXTENDED")),
        ];
        let trial =
            |(ties, word)| self.trial(|query| query.ties = ties, Obstacle::Tie(word), Some(self.base.pattern.span));
        modes.into_iter().flatten().filter(|_| self.aliases.len() > 1).map(trial).collect()
    }

    fn within(&self) -> Vec<Trial> {
        let Some((limit, span)) = self.base.within else { return Vec::new() };
        let trial = |wider| {
            self.trial(
                |query| query.within = Some((wider, span)),
                Obstacle::Within { name: "WITHIN {}", limit, wider },
                Some(span),
            )
        };
        self.setting.sample.wider_than(limit).map(trial).collect()
    }

    /// The aliases that `expr` names, in aggregates too if `is_deep`.
    fn named(&self, expr: &Expr, is_deep: bool) -> Vec<&(Event, Usage)> {
        match &expr.kind {
            ExprKind::Path(_) if self.base.from.len() == 1 => self.aliases.iter().collect(),
            ExprKind::Path(path) => self.alias(&path[0].text).into_iter().collect(),
            ExprKind::Apply(operator, arguments) if is_deep || !self.setting.context.is_aggregate(operator) => {
                let named = arguments.iter().flat_map(|argument| self.named(argument, is_deep));
                named.unique_by(|alias| &alias.0.name.text).collect()
            }
            _ => Vec::new(),
        }
    }

    /// The one alias that `piece` tests, if it needs nothing else.
    fn tested_alone(&self, piece: &Expr) -> Option<&Event> {
        let context = self.setting.context;
        let has_aggregate =
            piece.any(&mut |inner| terms::operator(inner).is_some_and(|call| context.is_aggregate(call)));
        let alias = self.named(piece, true).into_iter().exactly_one().ok()?;
        (!has_aggregate && !context.uses_state(piece)).then_some(&alias.0)
    }

    fn pieces(&self) -> Vec<&Expr> {
        self.base.condition.iter().flat_map(terms::pieces).collect()
    }

    /// `a.id = b.id`, if `piece` is `x.id = b.id` for a negated `x`, and one of the `earlier` is `a.id = x.id`.
    fn implied_equality(&self, piece: &Expr, earlier: &[&Expr]) -> Option<Expr> {
        let is_field_of = |side: &Expr, usage| {
            side.as_path().and_then(|path| self.alias(&path[0].text)).is_some_and(|alias| alias.1 == usage)
        };
        let link = |piece: &Expr| {
            let ExprKind::Apply(Operator::Compare(Comparison::Equal), sides) = &piece.kind else { return None };
            let side = |usage| sides.iter().find(|side| is_field_of(side, usage));
            Some((side(Usage::Negated)?.canonical(), side(Usage::Plain)?.clone()))
        };
        let (through, own) = link(piece)?;
        let (_, other) = earlier.iter().filter_map(|piece| link(piece)).find(|link| link.0 == through)?;
        Some(Expr::apply(Operator::Compare(Comparison::Equal), vec![other, own], piece.span))
    }

    fn conditions(&self) -> Vec<Trial> {
        let pieces = self.pieces();
        let trial = |(at, &piece): (usize, &&Expr)| {
            // Without a condition on a negated alias more events stand in the way, unless it ties plain ones together.
            let implied = self.implied_equality(piece, &pieces[..at]);
            let piece = implied.as_ref().unwrap_or(piece);
            let named = self.named(piece, false);
            if named.iter().any(|alias| matches!(alias.1, Usage::Negated | Usage::Unclear)) {
                return None;
            }
            let listed = named.iter().find(|alias| alias.1 != Usage::Plain).map(|alias| &alias.0);
            let probe = self.changed(|query| query.condition = terms::without(&pieces, at));
            // State is not what it was once a condition is gone, so its values would mislead.
            let selectable = Some(piece).filter(|_| !self.setting.context.uses_state(piece));
            let mut trial =
                self.setting.without_condition(probe, piece, selectable, listed.or(self.tested_alone(piece)));
            if listed.is_some() {
                trial.evidence = trial.evidence.map(|evidence| call("first", vec![evidence], piece.span));
            }
            Some(trial)
        };
        pieces.iter().enumerate().filter_map(trial).collect()
    }

    fn partition(&self, at: usize, key: &Name) -> Option<Trial> {
        let (path, span) = (key.partition_path(&self.base.from), key.span);
        let events = self.events(Usage::Plain).filter(|event| event.has_lineage).collect_vec();
        let values = events.iter().map(|event| event.field(&path)).collect_vec();
        let first = values.first()?;
        let is_first =
            |value: &Expr| Expr::apply(Operator::Compare(Comparison::Equal), vec![first.clone(), value.clone()], span);
        let agree = terms::all_of(&values.iter().map(is_first).collect_vec())?;
        let mut trial = self.trial(
            |query| _ = query.partition_by.remove(at),
            Obstacle::Condition(Comparing::Identities),
            Some(span),
        );
        trial.clause.iter_mut().for_each(|clause| clause.text.insert_str(0, "PARTITION BY "));
        let operand = |alias: &String| Operand {
            text: Some(format!("{alias}.{}", path.join("."))),
            aliases: vec![alias.clone()],
        };
        trial.values = events.iter().map(|event| operand(&event.name.text)).collect();
        trial.evidence = Some(terms::unless(agree, terms::evidence(None, values, span)));
        Some(trial)
    }

    /// The trial in which `site`, which `way` leads to, is replaced by `kind`.
    fn replaced(&self, (way, site): (&[usize], &Pattern), kind: PatternKind, obstacle: Obstacle) -> Trial {
        let replace = |query: &mut Query| {
            let step = |pattern, &at: &usize| &mut Pattern::parts_mut(pattern).expect("it leads to a site")[at];
            way.iter().fold(&mut query.pattern, step).kind = kind;
        };
        self.trial(replace, obstacle, Some(site.span))
    }

    fn operator(&self, way: &[usize], site: &Pattern) -> Option<Trial> {
        let (parts, span) = (site.parts(), site.span);
        let with = |kind, fault, instead| self.replaced((way, site), kind, Obstacle::Operator(fault, instead));
        let between = || {
            let middle = Pattern { kind: any_number(&parts[1]), span: parts[1].span };
            PatternKind::Sequence(vec![parts[0].clone(), middle, parts[2].clone()])
        };
        Some(match &site.kind {
            PatternKind::Gap(_, cardinality) => self.gap((way, site), any_number(site), site, *cardinality)?,
            PatternKind::Sequence(_) if way.is_empty() && parts.iter().all(|part| plain(part).is_some()) => {
                self.replaced((way, site), PatternKind::All(parts.to_vec()), Obstacle::Order)
            }
            PatternKind::Composite(operator, _) => match *operator {
                Composite::Many(cardinality) => self.gap((way, site), any_number(&parts[0]), &parts[0], cardinality)?,
                Composite::Not => self.gap((way, site), between(), &parts[1], Cardinality::Absent)?,
                Composite::Bet => self.gap((way, site), between(), &parts[1], Cardinality::AtLeastOne)?,
                Composite::Seq => with(
                    PatternKind::Sequence(parts.to_vec()),
                    "another instance of an operand came between",
                    "`;`, which lets others lie between",
                ),
                Composite::Sim(_) => {
                    with(PatternKind::All(parts.to_vec()), "they are too far apart", "a larger tolerance")
                }
                Composite::Dur => with(PatternKind::All(parts.to_vec()), "the first is not inside the second", "`And`"),
                Composite::Tcs(..) => {
                    let mut trial =
                        with(PatternKind::Sequence(parts.to_vec()), "the gap is out of range", "a wider range");
                    let time = |at: usize, field| Some(self.alias(&plain(&parts[at])?.text)?.0.field(&[field]));
                    if let Some((start, end)) = time(1, START_TIME).zip(time(0, END_TIME)) {
                        let gap = Expr::apply(Operator::Arithmetic(Arithmetic::Subtract), vec![start, end], span);
                        trial.values = vec![Operand { text: Some("the gap in ms".into()), aliases: Vec::new() }];
                        trial.evidence = Some(terms::evidence(None, [gap], span));
                    }
                    trial
                }
                Composite::Cou(count @ 2..) => {
                    let shorter = PatternKind::Composite(Composite::Cou(count - 1), parts.to_vec());
                    Trial {
                        may_shift: true,
                        ..with(shorter, "the run is one event short within WITHIN", "a shorter run")
                    }
                }
                Composite::Any(count @ 2..) => {
                    let fewer = PatternKind::Composite(Composite::Any(count - 1), parts.to_vec());
                    Trial {
                        may_shift: true,
                        ..with(fewer, "one more operand is needed within WITHIN", "fewer operands")
                    }
                }
                _ => return None,
            },
            _ => return None,
        })
    }

    /// The trial in which a negated or listed `operand` may have any number of events, as it does in `kind`.
    fn gap(
        &self,
        at: (&[usize], &Pattern),
        kind: PatternKind,
        operand: &Pattern,
        wanted: Cardinality,
    ) -> Option<Trial> {
        let (span, mut inner) = (operand.span, Vec::new());
        match &operand.kind {
            PatternKind::Gap(name, _) => inner.push((name, Usage::Plain)),
            _ => usages(operand, Usage::Plain, &mut inner),
        }
        let known = inner.iter().filter(|alias| alias.1 == Usage::Plain).filter_map(|alias| self.alias(&alias.0.text));
        let events = known.filter(|alias| alias.1 != Usage::Unclear).map(|alias| &alias.0).collect_vec();
        let parts = |part: usize| events.iter().map(move |event| event.trace()[part].clone());
        let end = call("coalesce", parts(2).rev().collect(), span);
        let culprit = Some(events.first().map(|_| events.iter().map(|event| &event.name.text).join(", "))?);
        let (obstacle, evidence) = match wanted {
            Cardinality::Any => return None,
            Cardinality::Absent => {
                let lineage = call("flatten", parts(0).collect(), span);
                let trace = list([lineage, call("coalesce", parts(1).collect(), span), end], span);
                (Obstacle::Negation, call("first", vec![trace], span))
            }
            Cardinality::AtLeastOne | Cardinality::Exactly(_) => {
                let wanted = if let Cardinality::Exactly(count) = wanted { Some(count) } else { None };
                (Obstacle::Count(wanted), terms::evidence(None, [call("count", vec![end], span)], span))
            }
        };
        let mut trial = Trial { culprit, evidence: Some(evidence), ..self.replaced(at, kind, obstacle) };
        // With one more list, `count(*)` would no longer say which it counts.
        if let (Statement::Query(probe), Ok(only)) = (&mut trial.probe, self.events(Usage::List).exactly_one()) {
            probe.expressions().for_each(|expr| replace_stars(expr, &only.field(&[END_TIME])));
        }
        Some(trial)
    }

    fn screening(&self, alias: &Alias, usage: Usage) -> Screening {
        let event = self.setting.event(&alias.name, &alias.stream);
        let is_own = |piece: &&Expr| self.tested_alone(piece).is_some_and(|own| own.name.text == alias.name.text);
        let (probe, tests) = (of_one_alias(alias, Vec::new()), self.pieces().into_iter().filter(is_own).collect_vec());
        let screening = self.setting.screening(Statement::Query(Box::new(probe)), &event, &alias.stream, &tests);
        Screening { is_negated: usage == Usage::Negated, ..screening }
    }
}

fn replace_stars(expr: &mut Expr, value: &Expr) {
    match &mut expr.kind {
        ExprKind::Star => expr.kind = value.kind.clone(),
        ExprKind::Apply(_, arguments) => arguments.iter_mut().for_each(|argument| replace_stars(argument, value)),
        _ => {}
    }
}
