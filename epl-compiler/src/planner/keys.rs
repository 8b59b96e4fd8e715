//! Sorts a branch's conditions by where they can be tested: on one event, by a hash look-up, or on a match.

use itertools::Itertools;

use crate::analyze::{Branch, GapKind};
use crate::expr::{Expr, ExprKind, Function};
use crate::plan::{AliasId, AliasSet};
use crate::scalar::Comparison;

/// Values that must all be equal, at most one for each alias. One at least is of a plain alias.
#[derive(Clone)]
pub(super) struct Key {
    terms: Vec<(AliasId, Expr)>,
    pub is_partition: bool,
}

impl Key {
    pub fn aliases(&self) -> AliasSet {
        self.terms.iter().map(|term| term.0).collect()
    }

    pub fn term(&self, alias: AliasId) -> Option<&Expr> {
        self.terms.iter().find(|term| term.0 == alias).map(|term| &term.1)
    }
}

#[derive(Default)]
pub(super) struct Conditions {
    pub keys: Vec<Key>,
    /// Tests of a single event.
    filters: Vec<(AliasId, Expr)>,
    /// Tests of a partial match.
    pub joins: Vec<Expr>,
    /// Tests of an event of a `!` or `^` alias that need other aliases, or state.
    qualifiers: Vec<(AliasId, Expr)>,
    /// Tests that use state or follow one that changes it, in order.
    pub serial: Vec<Expr>,
}

impl Conditions {
    pub fn of(branch: &Branch) -> Self {
        let mut sorted = Conditions::default();
        let mut pieces: Vec<(Option<AliasId>, &Expr)> = Vec::new();
        for condition in &branch.conditions {
            if condition.is_stateful() || sorted.serial.iter().any(Expr::writes_state) {
                sorted.serial.push(condition.clone());
            } else {
                pieces.push((None, condition));
            }
        }
        let is_guard = |alias| branch.shape.gap(alias).is_some_and(|gap| matches!(gap.kind, GapKind::Guard { .. }));
        let qualifiers = branch.qualifiers.iter().sorted_by_key(|qualifier| is_guard(qualifier.0));
        pieces.extend(qualifiers.map(|(alias, qualifier)| (Some(*alias), qualifier)));

        // Only `field = field` is transitive through a `!` or `^` alias, so those are joined up first.
        let mut classes = Classes::default();
        for only_fields in [true, false] {
            pieces.retain(|(gap, piece)| {
                let Some(sides @ [(x, a), (y, b)]) = equality(piece) else { return true };
                let would_link = sides.iter().any(|(alias, term)| Some(*alias) == *gap && classes.find(term).is_some());
                let is_key = match gap {
                    // A guard links nothing, but may repeat what is known.
                    Some(gap) if is_guard(*gap) && would_link => classes.find(a) == classes.find(b),
                    _ if only_fields => is_field(a) && is_field(b),
                    _ => x != y && !would_link,
                };
                if is_key {
                    classes.join(a, b);
                }
                !is_key
            });
        }
        for (gap, piece) in pieces {
            match (piece.aliases().only().filter(|_| is_per_event(piece)), gap) {
                (Some(alias), _) if gap.is_none_or(|gap| gap == alias) => sorted.filters.push((alias, piece.clone())),
                (_, Some(gap)) => sorted.qualifiers.push((gap, piece.clone())),
                (_, None) => sorted.joins.push(piece.clone()),
            }
        }
        for terms in branch.partition.iter().cloned() {
            sorted.filters.extend(terms.iter().map(|(alias, term)| (*alias, term.clone().not_null())));
            sorted.keys.push(Key { terms, is_partition: true });
        }
        classes.0.into_iter().for_each(|class| sorted.add_key(class));
        sorted
    }

    fn add_key(&mut self, class: Vec<Expr>) {
        let mut key = Key { terms: Vec::new(), is_partition: false };
        for (alias, term) in class.into_iter().filter_map(|term| Some((term.aliases().only()?, term))) {
            match key.term(alias) {
                Some(first) => self.filters.push((alias, Expr::compare(Comparison::Equal, first.clone(), term))),
                None => key.terms.push((alias, term)),
            }
        }
        let is_implied = self.keys.iter().any(|known| key.terms.iter().all(|term| known.terms.contains(term)));
        if key.terms.len() > 1 && !is_implied {
            self.keys.push(key);
        }
    }

    pub fn filter(&self, alias: AliasId) -> impl Iterator<Item = &Expr> {
        self.filters.iter().filter(move |filter| filter.0 == alias).map(|filter| &filter.1)
    }

    pub fn qualifiers(&self, alias: AliasId) -> impl Iterator<Item = &Expr> {
        self.qualifiers.iter().filter(move |qualifier| qualifier.0 == alias).map(|qualifier| &qualifier.1)
    }
}

/// Whether the value needs nothing but events: no aggregate and no state.
pub(super) fn is_per_event(expr: &Expr) -> bool {
    expr.aggregates().is_empty() && !expr.is_stateful()
}

/// The two sides of an `=`, if they differ and each reads just one event.
fn equality(piece: &Expr) -> Option<[(AliasId, &Expr); 2]> {
    let (comparison, a, b) = piece.as_comparison()?;
    let sides = [(a.aliases().only()?, a), (b.aliases().only()?, b)];
    (comparison == Comparison::Equal && is_per_event(piece) && a != b).then_some(sides)
}

fn is_field(expr: &Expr) -> bool {
    match &expr.kind {
        ExprKind::Field(..) | ExprKind::Time(_) => true,
        ExprKind::Call(Function::Builtin(builtin), arguments) if builtin.name() == "element_at" => {
            is_field(&arguments[0]) && arguments[1].as_literal().is_some()
        }
        _ => false,
    }
}

/// Sets of values that are known to be equal.
#[derive(Default)]
struct Classes(Vec<Vec<Expr>>);

impl Classes {
    fn find(&self, term: &Expr) -> Option<usize> {
        self.0.iter().position(|class| class.contains(term))
    }

    fn join(&mut self, a: &Expr, b: &Expr) {
        let [a, b] = [a, b].map(|term| {
            self.find(term).unwrap_or_else(|| {
                self.0.push(vec![term.clone()]);
                self.0.len() - 1
            })
        });
        if a != b {
            let later = self.0.remove(a.max(b));
            self.0[a.min(b)].extend(later);
        }
    }
}
