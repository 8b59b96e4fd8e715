//! The probes of an Esper statement.
//!
//! A relaxed pattern may take other events, and not just more. So a trial either has evidence, or `may_shift`.

mod conditions;
mod partitions;
mod patterns;
mod ways;
mod windows;

use std::rc::Rc;

use itertools::Itertools;

use self::ways::{Way, ancestors, is_negated, pattern_at, sites};
use super::duplicates::deduplications;
use super::setting::{Setting, role_column};
use super::terms::{Event, call, list, literal};
use super::{GROUP, Obstacle, PROBE, Role, Subject, Trial, add_columns};
use crate::plan::reactor::{JoinKind, Selector};
use crate::syntax::ast::{self, Expr, ExprKind, Name};
use crate::syntax::esper::ast::{
    Argument, Context, Filtered, From, Item, Pattern, PatternKind, Select, Source, Statement,
};
use crate::time::{Micros, SECOND};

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
    context: Option<&'a Context>,
    readers: Vec<Reader>,
    is_aggregated: bool,
}

fn constant_period(period: &Argument) -> Option<Micros> {
    let part = |(amount, unit): &(Expr, Option<Micros>)| match &amount.kind {
        ExprKind::Literal(amount) => Some((amount.as_double()? * unit.unwrap_or(SECOND) as f64) as Micros),
        _ => None,
    };
    period.parts.iter().map(part).sum()
}

fn constant_count(count: &Expr) -> Option<u64> {
    if let ExprKind::Literal(count) = &count.kind { count.as_int()?.try_into().ok() } else { None }
}

pub(super) fn subject(statement: &Statement, setting: Setting<'_>) -> Subject {
    let (name, span) = (Some(Name { text: PROBE.into(), span: statement.select.span }), statement.select.span);
    let written = Statement { name, insert: None, ..statement.clone() };
    let plan = &setting.checked.esper.as_ref().expect("it is an Esper statement").statement;
    let is_aggregated = !plan.totals.is_empty() || !plan.group_by.is_empty();
    let context = setting.inquiry.statements.iter().find_map(|declared| match (declared, &statement.context) {
        (ast::Statement::Context(context), Some(name)) if context.name.text == name.text => Some(context),
        _ => None,
    });
    let mut relaxer = Relaxer { setting, base: written.clone(), context, readers: Vec::new(), is_aggregated };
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
    let selector = std::mem::replace(&mut select.selector, Selector::New);
    let holding = [
        (select.output.take().is_some(), "`output`"),
        (select.limit.take().is_some(), "`limit`"),
        (std::mem::take(&mut select.is_distinct), "`distinct`"),
        (selector == Selector::Old, "`rstream`"),
        (selector == Selector::Both, "`irstream`"),
    ];
    let holding = holding.iter().filter(|clause| clause.0).map(|clause| clause.1).join(" or ");
    // A wildcard would read all the fields of the events that have been given a tag.
    select.items.retain(|item| is_aggregated || matches!(item, Item::Column(..)));
    let mut base = ast::Statement::Esper(Box::new(relaxer.base.clone()));
    add_columns(&mut base, columns);
    if let ast::Statement::Esper(base) = &base {
        relaxer.base.clone_from(base);
    }

    let (base, written) = (Trial::of(base), Trial::of(ast::Statement::Esper(Box::new(written))));
    let deduplications = deduplications(setting, &base);
    let levels = match holding.is_empty() {
        true => vec![base],
        false => vec![written, Trial { obstacle: Some(Obstacle::Output(holding)), ..base }],
    };
    let mut trials = relaxer.patterns();
    trials.extend(relaxer.readers.iter().flat_map(|reader| relaxer.filters(reader)));
    trials.extend([relaxer.clauses(), relaxer.partitions(), relaxer.windows()].into_iter().flatten());
    Subject {
        roles,
        is_timed: true,
        levels,
        deduplications,
        batchings: relaxer.batchings(),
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
                let repeats =
                    |(part, child): (&Pattern, usize)| matches!(part.kind, PatternKind::Repeat { .. }) && child == 0;
                let mut reader = Reader {
                    is_negated: is_negated(root, &way),
                    is_repeated: ancestors(root, &way).any(repeats),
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

    fn changed(&self, change: impl FnOnce(&mut Select)) -> Trial {
        let mut statement = self.base.clone();
        change(&mut statement.select);
        Trial::of(ast::Statement::Esper(Box::new(statement)))
    }

    /// `evidence` about an event, in a form that leaves the statement with a row for each group if it has that.
    fn of_event(&self, evidence: Expr) -> Expr {
        let span = evidence.span;
        if self.is_aggregated { call("last", vec![evidence], span) } else { evidence }
    }

    fn is_other_tag(&self, name: &str, reader: &Reader) -> bool {
        name != reader.event.name.text && self.readers.iter().any(|other| other.event.name.text == name)
    }

    /// `expr`, which is of the reader's event, as the statement's columns can have it: each property names its event.
    fn qualified(&self, expr: &Expr, reader: &Reader) -> Expr {
        let mut qualified = expr.clone();
        qualified.rewrite_paths(&mut |path| {
            let (head, own) = (path[0].text.as_str(), &reader.event.name);
            if !["Math", "context", &own.text].contains(&head) && !self.is_other_tag(head, reader) {
                path.insert(0, own.clone());
            }
        });
        qualified
    }

    /// The trial in which `change` sets a wider limit than `written`.
    fn widened(
        &self,
        name: String,
        written: &Argument,
        change: impl Fn(&mut Select, Argument) + 'static,
    ) -> Option<Trial> {
        let (limit, span) = (constant_period(written)?, written.span);
        let dial = move |probe: &mut ast::Statement, wider: Micros| {
            if let ast::Statement::Esper(statement) = probe {
                change(&mut statement.select, Argument { parts: vec![(literal(wider, span), Some(1))], span });
            }
        };
        let trial =
            self.setting.trial(self.changed(|_| ()), Obstacle::Within { name, limit, is_inclusive: false }, span);
        Some(Trial { may_shift: true, dial: Some(Rc::new(dial)), ..trial })
    }

    /// A `select` with a row for each event that `from` gives.
    fn select_all(&self, from: From) -> Select {
        let span = from.span;
        Select {
            items: vec![Item::Column(literal(true, span), Some(Name { text: "#".into(), span }))],
            from: vec![From { is_unidirectional: false, ..from }],
            join: (JoinKind::Inner, None),
            recognize: None,
            condition: None,
            group_by: Vec::new(),
            having: None,
            order_by: Vec::new(),
            ..self.base.select.clone()
        }
    }
}
