//! Finds the operators that several queries have alike, and has them read one part for each.
//!
//! A part lists all its matches, while a query by itself looks for them only once the rest of a match has come. So
//! only named operators are merged, and a pattern of `;` and `&` stays as cheap as it is alone.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;

use super::draft::{Draft, Names, Operand, Piece, plain};
use super::graph::{Graph, Sketch};
use crate::syntax::ast::{Composite, Expr, ExprKind, Pattern, PatternKind, Statement, Ties};

/// Where an operator is: the position of its query, and that of an operand at each level.
type Site = (usize, Vec<usize>);

pub(super) fn merge(drafts: &mut [(usize, Draft<'_>)], statements: &[Statement], graph: &mut Graph) {
    let (mut read, mut written) = (HashSet::new(), HashSet::new());
    for heading in statements.iter().filter_map(crate::analyze::heading_of) {
        read.extend(heading.reads.into_iter().map(|stream| stream.text));
        let streams = heading.into.into_iter().map(|into| into.stream);
        written.extend(heading.name.into_iter().chain(streams).map(|stream| stream.text));
    }
    let mut sites: Vec<(usize, Site)> = Vec::new();
    for (at, (_, draft)) in drafts.iter().enumerate().filter(|(_, (_, draft))| draft.may_share(&read, &written)) {
        operators(&draft.query.pattern, &mut Vec::new(), &mut |height, path| sites.push((height, (at, path.to_vec()))));
    }
    sites.sort();
    // Operands come first. An operator has the same height in all queries, whatever was merged below it.
    for level in sites.chunk_by(|a, b| a.0 == b.0) {
        let sketch = |(at, path): &Site| {
            let draft = &drafts[*at].1;
            Some(Sketch::of_matches(draft, &draft.separable(path)?))
        };
        let found = level.iter().filter_map(|(_, site)| Some((site, sketch(site)?))).collect_vec();
        let users: HashMap<&String, usize> = found.iter().map(|(_, sketch)| &sketch.stream().text).counts();
        let merged = found.iter().filter(|(_, sketch)| users[&sketch.stream().text] > 1 || graph.has(sketch));
        for (at, path) in merged.map(|found| found.0).collect_vec() {
            let draft = &mut drafts[*at].1;
            if let Some(carrier) = draft.separable(path).and_then(|operand| draft.substitute(&operand, graph).ok()) {
                let operator =
                    path.iter().try_fold(&mut draft.query.pattern, |outer, &at| outer.parts_mut()?.get_mut(at));
                *operator.expect("the path is of this pattern") = plain(carrier);
            }
        }
    }
}

/// Calls `found` with the height and the path of each operator that joins events. Returns the height of `pattern`.
fn operators(pattern: &Pattern, path: &mut Vec<usize>, found: &mut impl FnMut(usize, &[usize])) -> usize {
    let mut height = 0;
    for (at, part) in pattern.parts().iter().enumerate() {
        path.push(at);
        height = height.max(1 + operators(part, path, found));
        path.pop();
    }
    if matches!(&pattern.kind, PatternKind::Composite(operator, _)
        if !matches!(operator, Composite::Or | Composite::Any(1) | Composite::Tim(_)))
    {
        found(height, path);
    }
    height
}

impl Draft<'_> {
    fn all_expressions(&self) -> impl Iterator<Item = &Expr> {
        let select = self.query.select.iter().flatten().map(|item| &item.0);
        select.chain(self.pieces.iter().map(|piece| &piece.expr))
    }

    /// A part changes the order of the rows of one instant, so nothing may depend on that order.
    fn may_share(&self, read: &HashSet<String>, written: &HashSet<String>) -> bool {
        let query = &self.query;
        let is_read = !query.into.is_empty() || query.name.as_ref().is_none_or(|name| read.contains(&name.text));
        let is_numbered = |name: &String| name.strip_prefix('q').is_some_and(|rest| rest.parse::<usize>().is_ok());
        let is_read = is_read && (query.name.is_some() || !query.into.is_empty() || read.iter().any(is_numbered));
        let orders_derived = query.ties == Ties::Ordered
            && query.from.iter().any(|alias| {
                alias.clock.is_some() || written.contains(&alias.stream.text) || is_numbered(&alias.stream.text)
            });
        // A table is read as of the time of one event, which a carrier has lost.
        let is_opaque = |expr: &Expr| {
            self.context.uses_state(expr)
                || expr.any(&mut |inner| inner.as_path().is_some_and(|path| self.alias(&path[0].text).is_none()))
        };
        !(is_read || orders_derived || self.all_expressions().any(is_opaque))
            && query.batchmode.is_none()
            && query.throttle.is_none()
            && query.group_by.is_empty()
            && (query.select.is_some() || query.from.iter().filter(|alias| alias.is_declared()).count() > 1)
    }

    /// The operator at `path`, if the query gives the same rows with a part in its place.
    fn separable(&self, path: &[usize]) -> Option<Operand> {
        let (mut pattern, mut is_in_sequence) = (&self.query.pattern, self.query.ties != Ties::Extended);
        for &at in path {
            use Composite::{Bet, Not, Or, Seq, Tcs};
            is_in_sequence &= matches!(
                pattern.kind,
                PatternKind::Sequence(_)
                    | PatternKind::Either(_)
                    | PatternKind::Composite(Seq | Not | Bet | Or | Tcs(..), _)
            );
            pattern = &pattern.parts()[at];
        }
        let (operand, from) = (self.operand(pattern).ok()?, &self.query.from);
        let shapes = self.context.expander(from).expand(&self.query.pattern).ok()?;
        let is_everywhere =
            |name: &String| shapes.iter().all(|shape| shape.plain.iter().any(|&alias| from[alias].name.text == *name));
        let (mut whole, mut own, mut uses) = (self.query.pattern.clone(), pattern.clone(), 0);
        whole.rewrite_aliases(&mut |name| uses += i64::from(operand.aliases.contains(&name.text)));
        own.rewrite_aliases(&mut |_| uses -= 1);

        // One event never fills two aliases, which a part and its reader could not see to.
        let (inner, outer): (Vec<_>, Vec<_>) = (from.iter().filter(|alias| !self.moved.contains(&alias.name.text)))
            .partition(|alias| operand.aliases.contains(&alias.name.text));
        let has_carrier = inner.iter().chain(&outer).any(|alias| alias.is_carrier());
        let may_overlap = has_carrier || inner.iter().any(|a| outer.iter().any(|b| a.stream.text == b.stream.text));
        let has_moments = from.iter().any(|alias| alias.clock.is_some());
        let is_apart = !may_overlap || outer.is_empty() || (is_in_sequence && !has_moments);

        let crossing =
            |piece: &&Piece| !self.is_own(piece, &operand) && !self.named(&piece.expr).is_disjoint(&operand.aliases);
        let is_kept = |piece: &Piece| {
            let (inside, outside): (Names, Names) =
                self.named(&piece.expr).into_iter().partition(|alias| operand.aliases.contains(alias));
            let is_inner_copy = piece.copy_for.as_ref().is_some_and(|alias| operand.aliases.contains(alias));
            let is_always_inside = operand.alternatives.iter().all(|aliases| inside.is_subset(aliases));
            !self.reaches_out(piece, &operand)
                && (self.equality(piece).is_some() || (!is_inner_copy && is_always_inside))
                && outside.iter().all(|alias| is_everywhere(alias) || self.is_guard(alias))
        };
        // Equalities reach the operand through other aliases too, which must then be in every match.
        let is_sure_link = |piece: &Piece| {
            let is_sure =
                |alias: &String| operand.aliases.contains(alias) || is_everywhere(alias) || self.is_guard(alias);
            shapes.len() == 1 || self.equality(piece).is_none() || self.named(&piece.expr).iter().all(is_sure)
        };
        let loses_list = |expr: &Expr| {
            let named = self.named(expr);
            let is_mixed = !named.is_subset(&operand.aliases) || !operand.plain.iter().any(is_everywhere);
            (matches!(expr.kind, ExprKind::Star) && !operand.lists.is_empty())
                || (self.is_aggregate(expr) && !named.is_disjoint(&operand.lists) && is_mixed)
        };
        let is_separable = uses == 0
            && is_apart
            && self.pieces.iter().filter(crossing).all(is_kept)
            && self.pieces.iter().all(is_sure_link)
            && !self.all_expressions().any(|expr| expr.any(&mut |inner| loses_list(inner)))
            && shapes_can_be_partitioned(self, &operand);
        is_separable.then_some(operand)
    }
}

/// Under `PARTITION BY`, each alternative of a part needs an event to take the key from.
fn shapes_can_be_partitioned(draft: &Draft<'_>, operand: &Operand) -> bool {
    let is_event = |name: &String| operand.plain.contains(name) && draft.alias(name).is_some_and(|a| a.clock.is_none());
    draft.query.partition_by.is_empty() || operand.alternatives.iter().all(|aliases| aliases.iter().any(is_event))
}
