//! Multiplies out the `|` operators of a pattern, and flattens each branch to aliases and their order.

use itertools::Itertools;

use super::distances;
use crate::Limit;
use crate::diagnostic::{Diagnostic, Span};
use crate::plan::{AliasId, AliasSet, Cardinality, Moment};
use crate::syntax::ast::{Alias, Composite, Name, Pattern, PatternKind, Role};
use crate::time::Micros;

/// A pattern with no `|`.
#[derive(Clone, Debug, Default)]
pub(crate) struct Shape {
    /// The aliases that stand for one event each, in pattern order.
    pub plain: Vec<AliasId>,
    /// Pairs of plain aliases of which the first ends before the second starts.
    pub order: Vec<(AliasId, AliasId)>,
    pub gaps: Vec<Gap>,
    /// For two times, the most by which the second may be later than the first.
    pub limits: Vec<(Moment, Moment, Micros)>,
    /// For each `Per`, the alias that it counts from, that of its moment, and its period.
    pub periods: Vec<(AliasId, AliasId, Micros)>,
    /// For each `Rel` and `Per`, the alias that it counts from and that of its moment.
    pub causes: Vec<(AliasId, AliasId)>,
    /// The plain aliases that lie between the match's start and its end. The others are behind a `Rel` or a `Per`.
    pub extent: AliasSet,
    /// The same of each operand that is behind one.
    pub behind: Vec<AliasSet>,
    /// The sum of the delays of its `Rel`s.
    pub(super) delays: Micros,
    /// The aliases that are the whole operand of a `Rel` or a `Per`, which the match may have elsewhere too.
    pub(super) borrowed: AliasSet,
    pub(super) firsts: AliasSet,
    pub(super) lasts: AliasSet,
    /// Where each alias is written.
    spans: Vec<(AliasId, Span)>,
}

/// A `!` or `^` alias.
#[derive(Clone, Debug)]
pub(crate) struct Gap {
    pub alias: AliasId,
    pub cardinality: Cardinality,
    /// Its events start after all of these end. There are none at an open start.
    pub after: AliasSet,
    /// Its events end before any of these starts. There are none at an open end.
    pub before: AliasSet,
    pub kind: GapKind,
    pub span: Span,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum GapKind {
    Between,
    /// See [`Role::Guard`]. One alias guards every gap of its `Seq`.
    Guard {
        is_strict: bool,
    },
    /// The list of a `Cou`. It runs from the event `after` to the event `before` in event order, and has both.
    Run,
}

impl Shape {
    pub fn plain_set(&self) -> AliasSet {
        self.plain.iter().copied().collect()
    }

    pub fn gap_set(&self) -> AliasSet {
        self.gaps.iter().map(|gap| gap.alias).collect()
    }

    pub fn aliases(&self) -> AliasSet {
        self.plain_set().union(self.gap_set())
    }

    pub fn gap(&self, alias: AliasId) -> Option<&Gap> {
        self.gaps.iter().find(|gap| gap.alias == alias)
    }

    pub fn span_of(&self, alias: AliasId) -> Span {
        self.spans.iter().find(|entry| entry.0 == alias).map(|entry| entry.1).unwrap_or_default()
    }

    pub fn has_open_start(&self) -> bool {
        self.gaps.iter().any(|gap| gap.after.is_empty())
    }

    pub fn has_open_end(&self) -> bool {
        self.gaps.iter().any(|gap| gap.before.is_empty())
    }

    /// The plain aliases that no other comes before.
    pub fn firsts(&self) -> AliasSet {
        self.firsts
    }

    /// The plain aliases that no other comes after.
    pub fn lasts(&self) -> AliasSet {
        self.lasts
    }

    /// Whether it is one alias, or a `Rel` of one, so that it needs no `WITHIN`.
    pub fn is_single(&self) -> bool {
        self.gaps.is_empty() && self.behind.iter().chain([&self.extent]).all(|aliases| aliases.len() == 1)
    }

    /// The longest time from any event of a match to the match's end.
    pub fn reach(&self, within: Micros) -> Micros {
        within.saturating_mul((1 + self.behind.len() + self.periods.len()) as Micros).saturating_add(self.delays)
    }

    fn absorb(&mut self, part: &Shape, names: &[Alias]) -> Expanded<()> {
        let same_events =
            self.borrowed.union(part.borrowed).intersection(self.plain_set()).intersection(part.plain_set());
        let is_repeat = |&&(alias, _): &&(AliasId, Span)| {
            self.aliases().minus(same_events).contains(alias) && !matches!(names[alias].role, Role::Guard { .. })
        };
        if let Some(&(alias, second)) = part.spans.iter().find(is_repeat) {
            let error = Diagnostic::error(second, format!("`{}` appears twice in one match", names[alias].name.text));
            let error = error.related(self.span_of(alias), "first here");
            return Err(error.help("give the stream a second alias in FROM").into());
        }
        self.plain.extend(part.plain.iter().filter(|&&alias| !same_events.contains(alias)));
        self.limits.extend(&part.limits);
        self.periods.extend(&part.periods);
        self.causes.extend(&part.causes);
        self.behind.extend(&part.behind);
        self.delays = self.delays.saturating_add(part.delays);
        (self.extent, self.borrowed) = (self.extent.union(part.extent), self.borrowed.union(part.borrowed));
        (self.firsts, self.lasts) = (self.firsts.union(part.firsts), self.lasts.union(part.lasts));
        self.order.extend(&part.order);
        self.gaps.extend(part.gaps.iter().cloned());
        self.spans.extend(&part.spans);
        Ok(())
    }
}

type Expanded<T> = Result<T, Box<Diagnostic>>;

pub(super) fn find_alias(name: &Name, aliases: &[Alias]) -> Expanded<AliasId> {
    aliases.iter().position(|alias| alias.name.text == name.text).ok_or_else(|| {
        let error = Diagnostic::error(name.span, format!("unknown alias `{}`", name.text)).label("not in FROM");
        let declared = aliases.iter().filter(|alias| alias.is_declared());
        error.suggest(&name.text, declared.map(|alias| alias.name.text.as_str())).into()
    })
}

/// What the branches of a pattern depend on.
#[derive(Clone, Copy)]
pub(super) struct Expander<'a> {
    pub aliases: &'a [Alias],
    /// Those whose events may start before they end.
    pub intervals: AliasSet,
    /// The most branches that a pattern may have.
    pub most: usize,
}

impl Expander<'_> {
    /// The branches of `pattern`, in the order of its text.
    pub fn expand(self, pattern: &Pattern) -> Expanded<Vec<Shape>> {
        let shapes = self.shapes(pattern, true)?;
        for shape in &shapes {
            let span = shape.gaps.last().map_or(pattern.span, |gap| gap.span);
            if shape.plain.is_empty() {
                let error = Diagnostic::error(span, "a match needs at least one alias without `!` or `^`");
                return Err(error.help("to look at fixed windows, put it between two ticks of a CREATE TIMER").into());
            } else if shape.has_open_start() && shape.has_open_end() {
                return Err(Diagnostic::error(span, "a sequence may be open at its start or its end, not both").into());
            }
        }
        Ok(shapes)
    }

    /// The branches of a pattern inside another.
    pub fn expand_operand(self, pattern: &Pattern) -> Expanded<Vec<Shape>> {
        self.closed_or_outermost(pattern, false)
    }

    fn shapes(self, pattern: &Pattern, is_outermost: bool) -> Expanded<Vec<Shape>> {
        let single = |name: &Name| -> Expanded<(AliasId, Shape)> {
            let alias = find_alias(name, self.aliases)?;
            Ok((alias, Shape { spans: vec![(alias, name.span)], ..Shape::default() }))
        };
        let mut all = Vec::new();
        match &pattern.kind {
            PatternKind::Plain(name) => {
                let (alias, shape) = single(name)?;
                let set = AliasSet::of(alias);
                all.push(Shape { plain: vec![alias], firsts: set, lasts: set, extent: set, ..shape });
            }
            PatternKind::Gap(name, cardinality) => {
                let ((alias, shape), none) = (single(name)?, AliasSet::default());
                let kind = match self.aliases[alias].role {
                    Role::Guard { is_strict } => GapKind::Guard { is_strict },
                    _ => GapKind::Between,
                };
                let gap = Gap { alias, cardinality: *cardinality, after: none, before: none, kind, span: pattern.span };
                all.push(Shape { gaps: vec![gap], ..shape });
            }
            PatternKind::Either(branches) | PatternKind::Composite(Composite::Or, branches) => {
                for branch in branches {
                    all.extend(self.closed_or_outermost(branch, is_outermost)?);
                    self.check_count(all.len(), pattern.span)?;
                }
            }
            PatternKind::Composite(Composite::Any(count), operands) => {
                for chosen in operands.iter().combinations(*count) {
                    all.extend(self.joined(pattern, &chosen)?);
                    self.check_count(all.len(), pattern.span)?;
                }
            }
            _ => all = self.joined(pattern, &pattern.parts().iter().collect_vec())?,
        }
        Ok(all)
    }

    /// The branches that have a branch of each of `parts`, related as `pattern` says.
    fn joined(self, pattern: &Pattern, parts: &[&Pattern]) -> Expanded<Vec<Shape>> {
        use Composite::{Bet, Cou, Not, Per, Seq, Tcs};
        let operator = if let PatternKind::Composite(operator, _) = &pattern.kind { Some(operator) } else { None };
        let is_sequence = matches!(pattern.kind, PatternKind::Sequence(_))
            || matches!(operator, Some(Seq | Not | Bet | Tcs(..) | Per(_)));
        let (mut choices, mut count, mut all) = (Vec::new(), 1, Vec::new());
        for (at, part) in parts.iter().enumerate() {
            let takes_gap = match operator {
                None | Some(Seq | Cou(_)) => is_sequence || operator.is_some(),
                Some(_) => is_sequence && at > 0 && at + 1 < parts.len(),
            };
            choices.push(self.closed_or_outermost(part, takes_gap && matches!(part.kind, PatternKind::Gap(..)))?);
            count *= choices[at].len();
            self.check_count(count, pattern.span)?;
        }
        for operands in choices.iter().multi_cartesian_product() {
            let mut whole = Shape::default();
            for operand in &operands {
                let (firsts, lasts) = (whole.firsts, whole.lasts);
                whole.absorb(operand, self.aliases)?;
                if is_sequence {
                    link(&mut whole, (firsts, lasts), operand);
                }
            }
            match operator {
                None => all.push(whole),
                Some(Cou(_)) => all.push(distances::run(whole, self.intervals)),
                Some(operator) => {
                    let times = distances::related_times(operator, &operands);
                    let ways = times.iter().fold(1usize, |ways, time| ways.saturating_mul(time.0.len()));
                    self.check_count(ways.saturating_add(all.len()), pattern.span)?;
                    all.extend(if times.is_empty() {
                        vec![whole]
                    } else {
                        distances::relate(operator, whole, &operands)
                    });
                }
            }
        }
        Ok(all)
    }

    fn closed_or_outermost(self, pattern: &Pattern, may_be_open: bool) -> Expanded<Vec<Shape>> {
        let shapes = self.shapes(pattern, may_be_open)?;
        let mut gaps = shapes.iter().flat_map(|shape| &shape.gaps);
        match gaps.find(|gap| !may_be_open && (gap.after.is_empty() || gap.before.is_empty())) {
            Some(gap) => Err(Diagnostic::error(gap.span, "this needs a step before it and a step after it")
                .help("`!` and `^` look between their neighbours in a `;` sequence; only the outermost may be open")
                .into()),
            None => Ok(shapes),
        }
    }

    fn check_count(self, branches: usize, span: Span) -> Expanded<()> {
        if branches <= self.most {
            return Ok(());
        }
        let error = Diagnostic::past(
            Some(Limit::Alternatives),
            span,
            format!("this pattern has more than {} alternatives", self.most),
        );
        Err(error.help("use one alias with an OR in WHERE in place of several aliases joined by `|`").into())
    }
}

/// Puts `step`, which `shape` has just absorbed, after what it had: the aliases `firsts` to `lasts`.
fn link(shape: &mut Shape, (firsts, lasts): (AliasSet, AliasSet), step: &Shape) {
    if step.plain.is_empty() {
        return shape.gaps.last_mut().into_iter().for_each(|gap| gap.after = lasts);
    }
    shape.gaps.iter_mut().filter(|gap| gap.before.is_empty()).for_each(|gap| gap.before = step.firsts);
    shape.order.extend(lasts.iter().cartesian_product(step.firsts.iter()));
    (shape.firsts, shape.lasts) = (if firsts.is_empty() { step.firsts } else { firsts }, step.lasts);
}
