//! The probes in which one operator of the pattern asks for less.

use itertools::Itertools;

use super::Relaxer;
use super::usage::{Usage, usages};
use crate::analyze::relax::terms::{self, call, list};
use crate::analyze::relax::{Obstacle, Operand, Trial};
use crate::plan::{Cardinality, END_TIME, START_TIME};
use crate::scalar::Arithmetic;
use crate::syntax::ast::{Composite, Expr, ExprKind, Name, Operator, Pattern, PatternKind, Query, Statement};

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

impl Relaxer<'_> {
    /// The trial in which `site`, which `way` leads to, is replaced by `kind`.
    fn replaced(&self, (way, site): (&[usize], &Pattern), kind: PatternKind, obstacle: Obstacle) -> Trial {
        let replace = |query: &mut Query| {
            let step = |pattern, &at: &usize| &mut Pattern::parts_mut(pattern).expect("it leads to a site")[at];
            way.iter().fold(&mut query.pattern, step).kind = kind;
        };
        self.trial(replace, obstacle, site.span)
    }

    pub(super) fn operator(&self, way: &[usize], site: &Pattern) -> Option<Trial> {
        let (parts, span) = (site.parts(), site.span);
        let with = |kind, fault, instead| self.replaced((way, site), kind, Obstacle::Operator(fault, instead));
        let with_fewer = |operator, fault, instead| {
            let kind = PatternKind::Composite(operator, parts.to_vec());
            Trial { may_shift: true, ..self.replaced((way, site), kind, Obstacle::Shortfall(fault, instead)) }
        };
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
                Composite::Per(period) => {
                    // All that stands between its operand and its moment is lowered to steps between those two. So it
                    // is ended by a choice of nothing, and lists the events that would have ended it.
                    let between = [PatternKind::Either(Vec::new()), any_number(&parts[1])];
                    let parts_now = [parts[0].clone()].into_iter().chain(between.map(|kind| Pattern { kind, span }));
                    let endless = PatternKind::Composite(Composite::Per(period), parts_now.collect());
                    let trial = self.gap((way, site), endless, &parts[1], Cardinality::Absent)?;
                    Trial { obstacle: Some(Obstacle::Ending), ..trial }
                }
                Composite::Cou(count @ 2..) => {
                    with_fewer(Composite::Cou(count - 1), "the run is one event short within WITHIN", "a shorter run")
                }
                Composite::Any(count @ 2..) => {
                    with_fewer(Composite::Any(count - 1), "one more operand is needed within WITHIN", "fewer operands")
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
}

fn replace_stars(expr: &mut Expr, value: &Expr) {
    match &mut expr.kind {
        ExprKind::Star => expr.kind = value.kind.clone(),
        ExprKind::Apply(_, arguments) => arguments.iter_mut().for_each(|argument| replace_stars(argument, value)),
        _ => {}
    }
}
