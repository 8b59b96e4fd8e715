//! The probes of an Esper statement.
//!
//! A relaxed pattern may take other events, and not just more. So a trial either has evidence, or `may_shift`.

use itertools::Itertools;

use super::terms::{self, Event, call, list, literal};
use super::{GROUP, Obstacle, PROBE, Role, Screening, Setting, Subject, Trial, add_columns, role_column};
use crate::diagnostic::Span;
use crate::plan::END_TIME;
use crate::plan::reactor::{JoinKind, Selector};
use crate::scalar::{Arithmetic, Comparison};
use crate::syntax::ast::{self, Expr, ExprKind, Name, Operator};
use crate::syntax::esper::ast::{Argument, Filtered, From, Item, Pattern, PatternKind, Select, Source, Statement};
use crate::time::{MILLISECOND, Micros, SECOND};

/// Where a stream or a part of a pattern is: the number of its `from`, and the children that lead to it.
type Way = (usize, Vec<usize>);

/// A stream of `from`, or an event of a pattern.
struct Reader {
    way: Way,
    /// Its name for messages. An event with no tag is given one, but is called by its stream.
    label: String,
    event: Event,
    filtered: Filtered,
    is_negated: bool,
    is_repeated: bool,
}

struct Relaxer<'a> {
    setting: Setting<'a>,
    /// The statement with a probe's name and columns, and with no clause that holds rows back.
    base: Statement,
    readers: Vec<Reader>,
    is_aggregated: bool,
}

fn pattern_at<'a>(select: &'a mut Select, (from, children): &Way) -> Option<&'a mut Pattern> {
    let Source::Pattern(root) = &mut select.from[*from].source else { return None };
    Some(children.iter().fold(root, |pattern, &child| &mut pattern.children[child]))
}

fn filter_at<'a>(select: &'a mut Select, way: &Way) -> Option<&'a mut Filtered> {
    if matches!(select.from[way.0].source, Source::Pattern(_)) {
        return if let PatternKind::Event(_, filtered) = &mut pattern_at(select, way)?.kind {
            Some(filtered)
        } else {
            None
        };
    }
    if let Source::Stream(filtered) = &mut select.from[way.0].source { Some(filtered) } else { None }
}

/// Every part of `pattern`, each with the children that lead to it.
fn sites(pattern: &Pattern) -> Vec<(Vec<usize>, &Pattern)> {
    let children = pattern.children.iter().enumerate();
    let inner = children
        .flat_map(|(at, child)| sites(child).into_iter().map(move |(way, site)| ([vec![at], way].concat(), site)));
    [(Vec::new(), pattern)].into_iter().chain(inner).collect()
}

/// The parts that `way` passes from `root`, each with the child that it takes.
fn ancestors<'a>(root: &'a Pattern, way: &'a [usize]) -> impl Iterator<Item = (&'a Pattern, usize)> {
    way.iter().scan(root, |at, &child| Some((std::mem::replace(at, &at.children[child]), child)))
}

fn constant_period(period: &Argument) -> Option<Micros> {
    let part = |(amount, unit): &(Expr, Option<Micros>)| match &amount.kind {
        ExprKind::Literal(amount) => Some((amount.as_double()? * unit.unwrap_or(SECOND) as f64) as Micros),
        _ => None,
    };
    period.parts.iter().map(part).sum()
}

fn period(micros: Micros, span: Span) -> Argument {
    Argument { parts: vec![(literal(micros, span), Some(1))], span }
}

pub(super) fn subject(statement: &Statement, setting: Setting<'_>) -> Subject {
    let (name, span) = (Some(Name { text: PROBE.into(), span: statement.select.span }), statement.select.span);
    let written = Statement { name, insert: None, ..statement.clone() };
    let plan = &setting.checked.esper.as_ref().expect("it is an Esper statement").statement;
    let is_aggregated = !plan.totals.is_empty() || !plan.group_by.is_empty();
    let mut relaxer = Relaxer { setting, base: written.clone(), readers: Vec::new(), is_aggregated };
    relaxer.find_readers();

    let (mut roles, mut columns) = (Vec::new(), Vec::new());
    for reader in relaxer.readers.iter().filter(|reader| relaxer.can_select(reader) && !is_aggregated) {
        let column = role_column(&reader.event.name);
        if roles.iter().all(|role: &Role| role.column != column) {
            columns.push((column.clone(), list(reader.event.trace(), span)));
            roles.push(Role { name: reader.label.clone(), column, is_identity: true });
        }
    }
    let select = &mut relaxer.base.select;
    columns.extend((!select.group_by.is_empty()).then(|| (GROUP.into(), list(select.group_by.clone(), span))));
    let holds_back = std::mem::take(&mut select.is_distinct)
        | select.output.take().is_some()
        | select.limit.take().is_some()
        | (std::mem::replace(&mut select.selector, Selector::New) != Selector::New);
    // A wildcard would read all the fields of the events that have been given a tag.
    select.items.retain(|item| is_aggregated || matches!(item, Item::Column(..)));
    let mut base = ast::Statement::Esper(Box::new(relaxer.base.clone()));
    add_columns(&mut base, columns);
    if let ast::Statement::Esper(base) = &base {
        relaxer.base.clone_from(base);
    }

    let levels = holds_back.then(|| ast::Statement::Esper(Box::new(written))).into_iter().chain([base]);
    let mut trials = relaxer.patterns();
    trials.extend(relaxer.readers.iter().flat_map(|reader| relaxer.filters(reader)));
    trials.extend(relaxer.clauses());
    trials.extend(relaxer.windows());
    Subject {
        roles,
        is_timed: true,
        levels: levels.map(|probe| setting.trial(probe, None, None)).collect(),
        trials,
        screenings: relaxer.readers.iter().map(|reader| relaxer.screening(reader)).collect(),
        ..Subject::default()
    }
}

impl Relaxer<'_> {
    /// Lists the readers, and gives a tag to each event of a pattern that has none, so that it has lineage.
    fn find_readers(&mut self) {
        let reader = |way, name: &Name, filtered: &Filtered| Reader {
            way,
            label: name.text.clone(),
            event: self.setting.event(name, &filtered.stream),
            filtered: filtered.clone(),
            is_negated: false,
            is_repeated: false,
        };
        for (at, from) in self.base.select.from.iter().enumerate() {
            let root = match &from.source {
                Source::Pattern(root) => root,
                Source::Stream(filtered) => {
                    self.readers.push(reader(
                        (at, Vec::new()),
                        from.alias.as_ref().unwrap_or(&filtered.stream),
                        filtered,
                    ));
                    continue;
                }
            };
            for (way, site) in sites(root) {
                let PatternKind::Event(tag, filtered) = &site.kind else { continue };
                let is_under =
                    |test: fn(&PatternKind, usize) -> bool| ancestors(root, &way).any(|up| test(&up.0.kind, up.1));
                let mut reader = Reader {
                    is_negated: is_under(|kind, _| matches!(kind, PatternKind::Not)),
                    is_repeated: is_under(|kind, child| matches!(kind, PatternKind::Repeat { .. }) && child == 0),
                    ..reader((at, way.clone()), tag.as_ref().unwrap_or(&filtered.stream), filtered)
                };
                if tag.is_none() {
                    reader.event.name.text = format!("#{}", self.readers.len());
                    let rename = &mut |path: &mut Vec<Name>| {
                        if path.len() > 1 && path[0].text == filtered.stream.text {
                            path[0].text.clone_from(&reader.event.name.text);
                        }
                    };
                    reader.filtered.conditions.iter_mut().for_each(|condition| condition.rewrite_paths(rename));
                }
                self.readers.push(reader);
            }
        }
        for reader in self.readers.iter().filter(|reader| !reader.is_negated) {
            if let Some(site) = pattern_at(&mut self.base.select, &reader.way) {
                site.kind = PatternKind::Event(Some(reader.event.name.clone()), reader.filtered.clone());
            }
        }
    }

    /// Whether the statement's columns can name the reader's event.
    fn can_select(&self, reader: &Reader) -> bool {
        !reader.is_negated && !reader.is_repeated && self.base.select.recognize.is_none()
    }

    fn changed(&self, change: impl FnOnce(&mut Select)) -> ast::Statement {
        let mut statement = self.base.clone();
        change(&mut statement.select);
        ast::Statement::Esper(Box::new(statement))
    }

    /// `evidence` about an event, in a form that leaves the statement with a row for each group if it has that.
    fn of_event(&self, evidence: Expr) -> Expr {
        let span = evidence.span;
        if self.is_aggregated { call("last", vec![evidence], span) } else { evidence }
    }

    fn is_other_tag(&self, name: &str, reader: &Reader) -> bool {
        name != reader.event.name.text && self.readers.iter().any(|other| other.event.name.text == name)
    }

    fn filters(&self, reader: &Reader) -> Vec<Trial> {
        let pieces = reader.filtered.conditions.iter().flat_map(terms::pieces).collect_vec();
        let trial = |(at, &piece): (usize, &&Expr)| {
            let drop = |select: &mut Select| {
                filter_at(select, &reader.way).expect("a reader").conditions =
                    Vec::from_iter(terms::without(&pieces, at));
            };
            // Outside its filter, a property needs the name of its event.
            let mut qualified = piece.clone();
            qualified.rewrite_paths(&mut |path| {
                let (head, own) = (path[0].text.as_str(), &reader.event.name);
                if !["Math", "context", &own.text].contains(&head) && !self.is_other_tag(head, reader) {
                    path.insert(0, own.clone());
                }
            });
            let selectable = Some(&qualified).filter(|_| self.can_select(reader));
            let trial = self.setting.without_condition(self.changed(drop), piece, selectable, Some(&reader.event));
            let evidence = trial.evidence.clone().map(|evidence| self.of_event(evidence));
            Trial { culprit: Some(reader.label.clone()), evidence, ..trial }
        };
        pieces.iter().enumerate().filter(|_| !reader.is_negated).map(trial).collect()
    }

    /// The trials of `where`, `having` and `define`.
    fn clauses(&self) -> Vec<Trial> {
        let (select, mut trials) = (&self.base.select, Vec::new());
        let only = self.readers.iter().exactly_one().ok().filter(|reader| self.can_select(reader));
        let pieces = select.condition.iter().flat_map(terms::pieces).collect_vec();
        for (at, &piece) in pieces.iter().enumerate() {
            let probe = self.changed(|select| select.condition = terms::without(&pieces, at));
            let trial = self.setting.without_condition(probe, piece, Some(piece), only.map(|only| &only.event));
            let evidence = trial.evidence.clone().map(|evidence| self.of_event(evidence));
            trials.push(Trial { culprit: only.map(|only| only.label.clone()), evidence, ..trial });
        }
        let pieces = select.having.iter().flat_map(terms::pieces).collect_vec();
        for (at, &piece) in pieces.iter().enumerate() {
            let probe = self.changed(|select| select.having = terms::without(&pieces, at));
            trials.push(self.setting.without_condition(probe, piece, Some(piece), None));
        }
        for (variable, (_, definition)) in select.recognize.iter().flat_map(|rule| &rule.definitions).enumerate() {
            let pieces = terms::pieces(definition);
            for (at, &piece) in pieces.iter().enumerate() {
                let probe = self.changed(|select| {
                    let rest = terms::without(&pieces, at).unwrap_or(literal(true, piece.span));
                    select.recognize.iter_mut().for_each(|rule| rule.definitions[variable].1 = rest.clone());
                });
                trials.push(self.setting.without_condition(probe, piece, None, None));
            }
        }
        trials
    }

    /// The trials in which `change` sets a wider limit than `written`.
    fn widened(&self, name: &'static str, written: &Argument, change: impl Fn(&mut Select, Argument)) -> Vec<Trial> {
        let (Some(limit), span) = (constant_period(written), written.span) else { return Vec::new() };
        let trial = |wider| {
            let probe = self.changed(|select| change(select, period(wider, span)));
            Trial {
                may_shift: true,
                ..self.setting.trial(probe, Some(Obstacle::Within { name, limit, wider }), Some(span))
            }
        };
        self.setting.sample.wider_than(limit).map(trial).collect()
    }

    /// A `time` window is an obstacle where it keeps events from meeting.
    fn windows(&self) -> Vec<Trial> {
        let (select, mut trials) = (&self.base.select, Vec::new());
        let needs_several = select.from.len() > 1 || select.having.is_some() || select.recognize.is_some();
        for (at, from) in select.from.iter().enumerate().filter(|_| needs_several) {
            for (window, (_, arguments)) in from.windows.iter().enumerate().filter(|window| window.1.0.text == "time") {
                trials.extend(
                    self.widened("#time({})", &arguments[0], |select, wider| {
                        select.from[at].windows[window].1[0] = wider
                    }),
                );
            }
        }
        trials
    }

    /// The trials of `not` and `timer:within`.
    fn patterns(&self) -> Vec<Trial> {
        let mut trials = Vec::new();
        for (from, source) in self.base.select.from.iter().enumerate() {
            let Source::Pattern(root) = &source.source else { continue };
            for (children, site) in sites(root) {
                if ancestors(root, &children).any(|up| matches!(up.0.kind, PatternKind::Not)) {
                    continue;
                }
                let way = (from, children);
                match &site.kind {
                    PatternKind::And => {
                        trials.extend((0..site.children.len()).filter_map(|at| self.negation(&way, site, at)))
                    }
                    PatternKind::Within(limit, most) => {
                        let evidence = self.overrun(root, &way, limit);
                        let widened = self.widened("timer:within({})", limit, |select, wider| {
                            pattern_at(select, &way).expect("a site").kind = PatternKind::Within(wider, most.clone());
                        });
                        trials.extend(widened.into_iter().map(|trial| Trial { evidence: evidence.clone(), ..trial }));
                    }
                    _ => {}
                }
            }
        }
        trials
    }

    /// The time that the guard at `way` has waited, if that is no less than `limit`. It must stand after one event, and
    /// end with one.
    fn overrun(&self, root: &Pattern, (from, children): &Way, limit: &Argument) -> Option<Expr> {
        let end_of = |mut way: Vec<usize>| {
            let mut site = way.iter().fold(root, |site, &child| &site.children[child]);
            while !site.children.is_empty() {
                let last = match site.kind {
                    PatternKind::FollowedBy => site.children.len() - 1,
                    PatternKind::Every(_) | PatternKind::Within(..) | PatternKind::While(_) => 0,
                    PatternKind::And => site
                        .children
                        .iter()
                        .positions(|child| !matches!(child.kind, PatternKind::Not))
                        .exactly_one()
                        .ok()?,
                    _ => return None,
                };
                way.push(last);
                site = &site.children[last];
            }
            let reader = self.readers.iter().find(|reader| reader.way.0 == *from && reader.way.1 == way)?;
            self.can_select(reader).then(|| reader.event.field(&[END_TIME]))
        };
        let above = ancestors(root, children).collect_vec();
        let depth = above.iter().rposition(|up| !matches!(up.0.kind, PatternKind::And))?;
        let before =
            above[depth].1.checked_sub(1).filter(|_| matches!(above[depth].0.kind, PatternKind::FollowedBy))?;
        let (times, span) =
            (vec![end_of(children.clone())?, end_of([&children[..depth], &[before]].concat())?], limit.span);
        let waited = Expr::apply(Operator::Arithmetic(Arithmetic::Subtract), times, span);
        let bound = literal(constant_period(limit)? / MILLISECOND, span);
        let in_time = Expr::apply(Operator::Compare(Comparison::Less), vec![waited.clone(), bound], span);
        Some(self.of_event(terms::unless(in_time, terms::evidence(None, [waited], span))))
    }

    /// The trial without the child `at` of the `and` at `way`, if it is a `not`. `x and not E` becomes `E until x`,
    /// which ends when `x` does, and keeps the events that would have stopped it.
    fn negation(&self, way: &Way, and: &Pattern, at: usize) -> Option<Trial> {
        let not = Some(&and.children[at]).filter(|child| matches!(child.kind, PatternKind::Not))?;
        let mut rest = and.clone();
        rest.children.remove(at);
        if rest.children.len() == 1 {
            rest = rest.children.remove(0);
        }
        let inside = (way.0, [&way.1[..], &[at, 0]].concat());
        let reader = self.readers.iter().find(|reader| reader.way == inside);
        let has_every = sites(&rest).iter().any(|site| matches!(site.1.kind, PatternKind::Every(_)));
        let witness = reader.filter(|_| !has_every).map(|reader| {
            let kind = PatternKind::Event(Some(reader.event.name.clone()), reader.filtered.clone());
            let children = vec![Pattern { kind, children: Vec::new(), span: not.span }, rest.clone()];
            rest = Pattern { kind: PatternKind::Repeat { least: None, most: None }, children, span: and.span };
            let first = Event { nth: Some(0), ..reader.event.clone() };
            let is_absent = Expr::apply(Operator::IsNull, vec![first.field(&[END_TIME])], not.span);
            self.of_event(terms::unless(is_absent, terms::evidence(Some(&first), [], not.span)))
        });
        let probe = self.changed(|select| *pattern_at(select, way).expect("a site") = rest);
        Some(Trial {
            culprit: reader.map(|reader| reader.label.clone()),
            may_shift: true,
            evidence: witness,
            ..self.setting.trial(probe, Some(Obstacle::Negation), Some(not.span))
        })
    }

    fn screening(&self, reader: &Reader) -> Screening {
        let Filtered { stream, conditions } = &reader.filtered;
        let needs_more = |expr: &Expr| {
            let is_subselect = matches!(terms::operator(expr), Some(Operator::Esper(operator)) if has_select(operator));
            is_subselect
                || expr
                    .as_path()
                    .is_some_and(|path| path[0].text == "context" || self.is_other_tag(&path[0].text, reader))
        };
        let tests = conditions.iter().flat_map(terms::pieces).filter(|piece| !piece.any(&mut |expr| needs_more(expr)));
        let from = From {
            source: Source::Stream(Filtered { stream: stream.clone(), conditions: Vec::new() }),
            windows: Vec::new(),
            alias: Some(reader.event.name.clone()),
            is_unidirectional: false,
            span: stream.span,
        };
        let select = Select {
            items: vec![Item::Column(literal(true, stream.span), Some(Name { text: "#".into(), span: stream.span }))],
            from: vec![from],
            join: (JoinKind::Inner, None),
            recognize: None,
            condition: None,
            group_by: Vec::new(),
            having: None,
            order_by: Vec::new(),
            ..self.base.select.clone()
        };
        let probe = Statement { context: None, select, reads: vec![stream.clone()], ..self.base.clone() };
        let screening =
            self.setting.screening(ast::Statement::Esper(Box::new(probe)), &reader.event, stream, &tests.collect_vec());
        Screening { alias: reader.label.clone(), is_negated: reader.is_negated, ..screening }
    }
}

fn has_select(operator: &crate::syntax::esper::ast::Operator) -> bool {
    use crate::syntax::esper::ast::Operator::{Exists, Subselect};
    matches!(operator, Subselect(_) | Exists(_))
}
