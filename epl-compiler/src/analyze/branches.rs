//! Multiplies out the `|` operators of a pattern, and flattens each branch to aliases and their order.

use crate::Limit;
use crate::diagnostic::{Diagnostic, Span};
use crate::plan::{AliasId, AliasSet, Cardinality};
use crate::syntax::ast::{Alias, Name, Pattern, PatternKind};

/// A pattern with no `|`.
#[derive(Clone, Debug, Default)]
pub(crate) struct Shape {
    /// The aliases that stand for one event each, in pattern order.
    pub plain: Vec<AliasId>,
    /// Pairs of plain aliases of which the first ends before the second starts.
    pub order: Vec<(AliasId, AliasId)>,
    pub gaps: Vec<Gap>,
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
    pub span: Span,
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
        self.plain_set().minus(self.order.iter().map(|pair| pair.1).collect())
    }

    /// The plain aliases that no other comes after.
    pub fn lasts(&self) -> AliasSet {
        self.plain_set().minus(self.order.iter().map(|pair| pair.0).collect())
    }

    fn absorb(&mut self, part: &Shape, names: &[Alias]) -> Expanded<()> {
        if let Some(&(alias, second)) = part.spans.iter().find(|entry| self.aliases().contains(entry.0)) {
            let error = Diagnostic::error(second, format!("`{}` appears twice in one match", names[alias].name.text));
            let error = error.related(self.span_of(alias), "first here");
            return Err(error.help("give the stream a second alias in FROM").into());
        }
        self.plain.extend(&part.plain);
        self.order.extend(&part.order);
        self.gaps.extend(part.gaps.iter().cloned());
        self.spans.extend(&part.spans);
        Ok(())
    }
}

type Expanded<T> = Result<T, Box<Diagnostic>>;

/// The branches of `pattern`, in the order of its text, unless there are more than `most`.
pub(super) fn expand(pattern: &Pattern, aliases: &[Alias], most: usize) -> Expanded<Vec<Shape>> {
    let shapes = shapes(pattern, aliases, most, true)?;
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

fn shapes(pattern: &Pattern, aliases: &[Alias], most: usize, is_outermost: bool) -> Expanded<Vec<Shape>> {
    let single = |name: &Name| -> Expanded<(AliasId, Shape)> {
        let Some(alias) = aliases.iter().position(|alias| alias.name.text == name.text) else {
            let error = Diagnostic::error(name.span, format!("unknown alias `{}`", name.text)).label("not in FROM");
            return Err(error.suggest(&name.text, aliases.iter().map(|alias| alias.name.text.as_str())).into());
        };
        Ok((alias, Shape { spans: vec![(alias, name.span)], ..Shape::default() }))
    };
    let found = match &pattern.kind {
        PatternKind::Plain(name) => single(name).map(|(alias, shape)| vec![Shape { plain: vec![alias], ..shape }])?,
        PatternKind::Gap(name, cardinality) => {
            let ((alias, shape), none) = (single(name)?, AliasSet::default());
            let gap = Gap { alias, cardinality: *cardinality, after: none, before: none, span: pattern.span };
            vec![Shape { gaps: vec![gap], ..shape }]
        }
        PatternKind::Either(branches) => {
            let mut all = Vec::new();
            for branch in branches {
                all.extend(closed_or_outermost(branch, aliases, most, is_outermost)?);
                check_count(all.len(), most, pattern.span)?;
            }
            all
        }
        PatternKind::All(parts) | PatternKind::Sequence(parts) => {
            let is_sequence = matches!(pattern.kind, PatternKind::Sequence(_));
            // Each shape so far, with the aliases that end its latest step.
            let mut partial = vec![(Shape::default(), AliasSet::default())];
            for part in parts {
                let is_step_gap = is_sequence && matches!(part.kind, PatternKind::Gap(..));
                let choices = closed_or_outermost(part, aliases, most, is_step_gap)?;
                check_count(partial.len() * choices.len(), most, pattern.span)?;
                let pairs =
                    partial.iter().flat_map(|so_far| choices.iter().map(move |choice| (so_far.clone(), choice)));
                partial = pairs
                    .map(|((mut shape, previous), choice)| {
                        shape.absorb(choice, aliases)?;
                        let latest = if is_sequence { link(&mut shape, previous, choice) } else { previous };
                        Ok((shape, latest))
                    })
                    .collect::<Expanded<_>>()?;
            }
            partial.into_iter().map(|(shape, _)| shape).collect()
        }
    };
    Ok(found)
}

/// Puts `step`, which `shape` has just absorbed, after the aliases `previous`. Returns the new `previous`.
fn link(shape: &mut Shape, previous: AliasSet, step: &Shape) -> AliasSet {
    if step.plain.is_empty() {
        shape.gaps.last_mut().into_iter().for_each(|gap| gap.after = previous);
        return previous;
    }
    let firsts = step.firsts();
    shape.gaps.iter_mut().filter(|gap| gap.before.is_empty()).for_each(|gap| gap.before = firsts);
    shape.order.extend(previous.iter().flat_map(|earlier| firsts.iter().map(move |later| (earlier, later))));
    step.lasts()
}

fn closed_or_outermost(pattern: &Pattern, aliases: &[Alias], most: usize, may_be_open: bool) -> Expanded<Vec<Shape>> {
    let shapes = shapes(pattern, aliases, most, may_be_open)?;
    let mut gaps = shapes.iter().flat_map(|shape| &shape.gaps);
    match gaps.find(|gap| !may_be_open && (gap.after.is_empty() || gap.before.is_empty())) {
        Some(gap) => Err(Diagnostic::error(gap.span, "this needs a step before it and a step after it")
            .help("`!` and `^` look between their neighbours in a `;` sequence; only the outermost may be open")
            .into()),
        None => Ok(shapes),
    }
}

fn check_count(branches: usize, most: usize, span: Span) -> Expanded<()> {
    if branches <= most {
        return Ok(());
    }
    let error =
        Diagnostic::past(Some(Limit::Alternatives), span, format!("this pattern has more than {most} alternatives"));
    Err(error.help("use one alias with an OR in WHERE in place of several aliases joined by `|`").into())
}
