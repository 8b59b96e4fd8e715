//! The probes in which one operator of a pattern asks for less.

use itertools::Itertools;

use super::conditions::each_piece;
use super::ways::{Way, ancestors, is_negated, pattern_at, sites};
use super::{Relaxer, constant_count, constant_period};
use crate::analyze::relax::terms::{self, Event, literal};
use crate::analyze::relax::{Obstacle, Trial};
use crate::plan::END_TIME;
use crate::scalar::{Arithmetic, Comparison};
use crate::syntax::ast::{Expr, Operator};
use crate::syntax::esper::ast::{Argument, Pattern, PatternKind, Source};
use crate::time::MILLISECOND;

fn has_every(pattern: &Pattern) -> bool {
    sites(pattern).iter().any(|site| matches!(site.1.kind, PatternKind::Every(_)))
}

fn every(pattern: &Pattern) -> Pattern {
    Pattern { kind: PatternKind::Every(Vec::new()), children: vec![pattern.clone()], span: pattern.span }
}

impl Relaxer<'_> {
    pub(super) fn patterns(&self) -> Vec<Trial> {
        let mut trials = Vec::new();
        for (from, source) in self.base.select.from.iter().enumerate() {
            let Source::Pattern(root) = &source.source else { continue };
            trials.extend(self.missing_every(root, from));
            for (children, site) in sites(root).into_iter().filter(|site| !is_negated(root, &site.0)) {
                trials.extend(self.operator(root, &(from, children), site));
            }
        }
        trials
    }

    /// The base with `pattern` at `way`.
    fn replaced(&self, way: &Way, pattern: Pattern) -> Trial {
        self.changed(|select| *pattern_at(select, way).expect("a site") = pattern)
    }

    /// The trials of `site`, which `way` leads to.
    fn operator(&self, root: &Pattern, way: &Way, site: &Pattern) -> Vec<Trial> {
        let of_kind = |kind| Pattern { kind, ..site.clone() };
        let with = |pattern, obstacle| {
            vec![Trial { may_shift: true, ..self.setting.trial(self.replaced(way, pattern), obstacle, site.span) }]
        };
        match (&site.kind, &site.children[..]) {
            (PatternKind::And, children) => (0..children.len()).filter_map(|at| self.negation(way, site, at)).collect(),
            (PatternKind::Within(limit, most), _) => {
                let (evidence, way, most) = (self.overrun(root, way, limit), way.clone(), most.clone());
                let widened = self.widened("timer:within({})".into(), limit, move |select, wider| {
                    pattern_at(select, &way).expect("a site").kind = PatternKind::Within(wider, most.clone());
                });
                Vec::from_iter(widened.map(|trial| Trial { evidence, ..trial }))
            }
            (PatternKind::While(condition), _) => {
                let trial = |(piece, rest): (&Expr, Option<Expr>)| {
                    let looser = of_kind(PatternKind::While(rest.unwrap_or(literal(true, piece.span))));
                    self.setting.without_condition(self.replaced(way, looser), piece, None, None)
                };
                each_piece([condition]).into_iter().map(trial).collect()
            }
            (PatternKind::Every(keys), _) if !keys.is_empty() => with(
                of_kind(PatternKind::Every(Vec::new())),
                Obstacle::Operator("its key had been seen before", "`every`"),
            ),
            (PatternKind::Every(_), [steps @ Pattern { kind: PatternKind::FollowedBy, .. }]) if !has_every(steps) => {
                let mut steps = steps.clone();
                steps.children[0] = every(&steps.children[0]);
                let fault = "it began while an earlier attempt was still waiting";
                with(steps, Obstacle::Operator(fault, "`every` on the first step alone, as in `every A -> B`"))
            }
            (PatternKind::Repeat { least: Some(count), .. }, [_]) => {
                let Some(count @ 2..) = constant_count(count) else { return Vec::new() };
                let fewer = Some(literal(count as i64 - 1, site.span));
                let shorter = of_kind(PatternKind::Repeat { least: fewer.clone(), most: fewer });
                with(shorter, Obstacle::Shortfall("the run is one event short", "a shorter run"))
            }
            _ => Vec::new(),
        }
    }

    /// The trial with `every` before the first step, if the pattern is tried only once.
    fn missing_every(&self, root: &Pattern, from: usize) -> Option<Trial> {
        let (mut first, mut way) = (root, Vec::new());
        while matches!(first.kind, PatternKind::FollowedBy) {
            first = &first.children[0];
            way.push(0);
        }
        let waits = sites(first).iter().any(|(way, site)| site.children.is_empty() && !is_negated(first, way));
        let text = self.setting.text(first.span);
        let cured = if first.children.is_empty() { format!("every {text}") } else { format!("every ({text})") };
        (waits && !has_every(first))
            .then(|| self.setting.trial(self.replaced(&(from, way), every(first)), Obstacle::Once(cured), first.span))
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
        let witness = reader.filter(|_| !has_every(&rest)).map(|reader| {
            let kind = PatternKind::Event(Some(reader.event.name.clone()), reader.filtered.clone());
            let children = vec![Pattern { kind, children: Vec::new(), span: not.span }, rest.clone()];
            rest = Pattern { kind: PatternKind::Repeat { least: None, most: None }, children, span: and.span };
            let first = Event { nth: Some(0), ..reader.event.clone() };
            let is_absent = Expr::apply(Operator::IsNull, vec![first.field(&[END_TIME])], not.span);
            self.of_event(terms::unless(is_absent, terms::evidence(Some(&first), [], not.span)))
        });
        Some(Trial {
            culprit: reader.map(|reader| reader.label.clone()),
            may_shift: true,
            evidence: witness,
            ..self.setting.trial(self.replaced(way, rest), Obstacle::Negation, not.span)
        })
    }
}
