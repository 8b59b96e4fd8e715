//! A query while it is being lowered: its aliases, and its `WHERE` in pieces that can be copied and moved.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::Lowered;
use crate::analyze::{Context, Shape};
use crate::diagnostic::{Diagnostic, Span};
use crate::plan::{AliasSet, Cardinality};
use crate::scalar::Comparison;
use crate::syntax::ast::{Alias, Expr, ExprKind, Name, Operator, Pattern, PatternKind, Query, Role};

/// The names of some aliases.
pub(super) type Names = BTreeSet<String>;

#[derive(Clone)]
pub(super) struct Piece {
    pub expr: Expr,
    /// The added alias that it was copied for. It holds only in the branches that have that alias.
    pub copy_for: Option<String>,
}

pub(super) struct Draft<'a> {
    pub context: Context<'a>,
    pub query: Query,
    pub pieces: Vec<Piece>,
    /// The aliases that a carrier has taken the place of.
    pub moved: Names,
}

/// A lowered pattern inside a query.
pub(super) struct Operand {
    pub pattern: Pattern,
    pub aliases: Names,
    /// Those that stand for one event.
    pub plain: Names,
    /// Those that stand for a list.
    pub lists: Names,
    /// Those that can end it.
    pub lasts: Names,
    /// The aliases of each of its alternatives.
    pub alternatives: Vec<Names>,
}

impl Draft<'_> {
    pub fn new<'a>(query: &Query, context: Context<'a>) -> Lowered<Draft<'a>> {
        let (mut query, mut pieces) = (query.clone(), Vec::new());
        if let Some(problem) = crate::analyze::query::alias_problems(&query.from).into_iter().next() {
            return Err(problem.into());
        }
        // With one alias a bare name is its field, which it would no longer be among the added ones.
        if let [alias] = &query.from.clone()[..] {
            query.name_columns(context.sources);
            let columns = query.column_names(context.sources);
            let keys = query.throttle.iter_mut().flat_map(|throttle| &mut throttle.by);
            for key in keys.filter(|key| !key.text.contains('.') && !columns.contains(&key.text)) {
                key.text = format!("{}.{}", alias.name.text, key.text);
            }
            for expr in query.expressions() {
                expr.rewrite_paths(&mut |path| {
                    if path.len() == 1 && path[0].text != alias.name.text && !context.is_table(&path[0].text) {
                        path.insert(0, Name { span: path[0].span, ..alias.name.clone() });
                    }
                });
            }
        }
        let mut pending = Vec::from_iter(query.condition.take());
        while let Some(expr) = pending.pop() {
            match expr.kind {
                ExprKind::Apply(Operator::And, parts) => pending.extend(parts.into_iter().rev()),
                _ => pieces.push(Piece { expr, copy_for: None }),
            }
        }
        Ok(Draft { context, query, pieces, moved: Names::new() })
    }

    pub fn finish(mut self) -> Query {
        self.query.from.retain(|alias| !self.moved.contains(&alias.name.text));
        set_conditions(&mut self.query, self.pieces);
        self.query
    }

    pub fn alias(&self, name: &str) -> Option<&Alias> {
        self.query.from.iter().find(|alias| alias.name.text == name)
    }

    /// Adds `alias`, under its name with a number if that is taken.
    pub fn add_alias(&mut self, mut alias: Alias) -> Lowered<Name> {
        if self.query.from.len() == AliasSet::CAPACITY {
            let message = format!("with its operators written out, this query has over {} aliases", AliasSet::CAPACITY);
            let help = "match a part of the pattern in a query of its own, and use that query as a stream";
            return Err(Diagnostic::error(alias.name.span, message).help(help).into());
        }
        let stem = alias.name.text.clone();
        for number in 2.. {
            if self.alias(&alias.name.text).is_none() {
                break;
            }
            alias.name.text = format!("{stem} {number}");
        }
        self.query.from.push(alias.clone());
        Ok(alias.name)
    }

    pub fn operand(&self, pattern: &Pattern) -> Lowered<Operand> {
        let shapes = self.context.expander(&self.query.from).expand_operand(pattern)?;
        let names = |set: AliasSet| set.iter().map(|alias| self.query.from[alias].name.text.clone()).collect();
        let all = |of: fn(&Shape) -> AliasSet| names(shapes.iter().map(of).fold(AliasSet::default(), AliasSet::union));
        let lists = |shape: &Shape| {
            shape.gaps.iter().filter(|gap| gap.cardinality != Cardinality::Absent).map(|gap| gap.alias).collect()
        };
        Ok(Operand {
            pattern: pattern.clone(),
            aliases: all(Shape::aliases),
            plain: all(Shape::plain_set),
            lists: all(lists),
            lasts: all(Shape::lasts),
            alternatives: shapes.iter().map(|shape| names(shape.aliases())).unique().collect(),
        })
    }

    /// The aliases that `expr` names.
    pub fn named(&self, expr: &Expr) -> Names {
        let mut names = Names::new();
        expr.visit(&mut |expr| {
            names.extend(expr.as_path().map(|path| path[0].text.clone()).filter(|name| self.alias(name).is_some()));
        });
        names
    }

    pub fn is_aggregate(&self, expr: &Expr) -> bool {
        matches!(&expr.kind, ExprKind::Apply(operator, _) if self.context.is_aggregate(operator))
    }

    /// Whether `expr` is a test of events, with no aggregate and no state.
    pub fn is_simple(&self, expr: &Expr) -> bool {
        !expr.any(&mut |inner| self.is_aggregate(inner)) && !self.context.uses_state(expr)
    }

    /// Whether `piece` can be tested on a match of `operand` alone.
    pub fn is_own(&self, piece: &Piece, operand: &Operand) -> bool {
        let named = self.named(&piece.expr);
        let is_over_outer_list = |expr: &Expr| self.is_aggregate(expr) && self.named(expr).is_disjoint(&operand.lists);
        !named.is_empty()
            && named.is_subset(&operand.aliases)
            && piece.copy_for.as_ref().is_none_or(|alias| operand.aliases.contains(alias))
            && !piece.expr.any(&mut |expr| is_over_outer_list(expr))
            && !self.context.uses_state(&piece.expr)
    }

    pub fn is_guard(&self, alias: &str) -> bool {
        self.alias(alias).is_some_and(|alias| matches!(alias.role, Role::Guard { .. }))
    }

    /// The two sides of `piece`, if it says that two fields are equal.
    pub fn equality<'p>(&self, piece: &'p Piece) -> Option<[&'p Expr; 2]> {
        let ExprKind::Apply(Operator::Compare(Comparison::Equal), sides) = &piece.expr.kind else { return None };
        let is_field = |side: &Expr| side.as_path().is_some_and(|path| self.alias(&path[0].text).is_some());
        sides.iter().all(is_field).then(|| [&sides[0], &sides[1]])
    }

    /// The fields of other aliases that are equal because each equals a field of an alias that `is_link`.
    pub fn linked_fields(&self, is_link: impl Fn(&str) -> bool) -> Vec<Vec<Expr>> {
        let is_linking = |field: &Expr| is_link(head(field));
        let is_same = |a: &Expr, b: &Expr| a.canonical() == b.canonical();
        let mut classes: Vec<Vec<Expr>> = Vec::new();
        for sides in self.pieces.iter().filter_map(|piece| self.equality(piece)) {
            let links: Vec<&Expr> = sides.into_iter().filter(|side| is_linking(side)).collect();
            // A guard only picks events, so it says nothing of the match.
            if !links.is_empty() && !links.iter().any(|link| self.is_guard(head(link))) {
                let touches = |class: &mut Vec<Expr>| class.iter().any(|a| links.iter().any(|b| is_same(a, b)));
                let joined = classes.extract_if(.., touches).flatten().chain(sides.map(Expr::clone));
                let joined = joined.unique_by(Expr::canonical).collect();
                classes.push(joined);
            }
        }
        classes.iter_mut().for_each(|class| class.retain(|field| !is_linking(field)));
        classes
    }

    /// The pieces that say what a match of `operand` is by itself.
    pub fn own_pieces(&self, operand: &Operand) -> Vec<Piece> {
        let own = self.pieces.iter().filter(|piece| self.is_own(piece, operand)).cloned();
        own.chain(self.implied(|alias| !operand.aliases.contains(alias), &operand.plain)).collect()
    }

    /// The equalities that hold through an alias that `is_link`, and that name one of the aliases `plain`.
    pub fn implied(&self, is_link: impl Fn(&str) -> bool, plain: &Names) -> Vec<Piece> {
        let mut implied = Vec::new();
        for class in self.linked_fields(is_link) {
            for pair in class.iter().combinations(2) {
                if pair.iter().any(|field| plain.contains(head(field))) {
                    let copy_for = pair.iter().map(|field| head(field)).find(|alias| self.is_guard(alias));
                    implied.push(Piece { expr: equal(pair[0], pair[1]), copy_for: copy_for.map(Into::into) });
                }
            }
        }
        implied
    }

    /// Whether `piece` ties a `!` or `^` alias of `operand` to the outside in a way that [`Self::own_pieces`] loses.
    pub fn reaches_out(&self, piece: &Piece, operand: &Operand) -> bool {
        let is_inner_gap = |alias: &str| operand.aliases.contains(alias) && !operand.plain.contains(alias);
        let is_kept = |sides: [&Expr; 2]| {
            self.linked_fields(|alias| !operand.aliases.contains(alias)).iter().any(|class| {
                class.iter().any(|field| sides.iter().any(|side| side.canonical() == field.canonical()))
                    && operand.alternatives.iter().all(|aliases| {
                        let is_here = |alias: &str| aliases.contains(alias);
                        !sides.iter().any(|side| is_here(head(side)))
                            || class.iter().any(|field| is_here(head(field)) && operand.plain.contains(head(field)))
                    })
            })
        };
        self.named(&piece.expr).iter().any(|alias| is_inner_gap(alias))
            && !self.is_own(piece, operand)
            && !self.equality(piece).is_some_and(is_kept)
    }

    /// `expr` without its tests on the aliases that are `absent`.
    pub fn pruned(&self, expr: &Expr, absent: &Names) -> Option<Expr> {
        expr.pruned(&|test| self.named(test).is_disjoint(absent))
    }
}

/// The alias that a field belongs to.
pub(super) fn head(field: &Expr) -> &str {
    field.as_path().map_or("", |path| &path[0].text)
}

pub(super) fn equal(a: &Expr, b: &Expr) -> Expr {
    Expr::apply(Operator::Compare(Comparison::Equal), vec![a.clone(), b.clone()], a.span)
}

pub(super) fn path(parts: &[&str], span: Span) -> Expr {
    Expr::leaf(ExprKind::Path(parts.iter().map(|&text| Name { text: text.into(), span }).collect()), span)
}

pub(super) fn plain(alias: Name) -> Pattern {
    Pattern { span: alias.span, kind: PatternKind::Plain(alias) }
}

pub(super) fn set_conditions(query: &mut Query, pieces: Vec<Piece>) {
    let mut conditions = Vec::new();
    for Piece { expr, copy_for } in pieces {
        match copy_for {
            Some(alias) => query.copied_conditions.push((alias, expr)),
            None => conditions.push(expr),
        }
    }
    query.condition = (!conditions.is_empty()).then(|| Expr::apply(Operator::And, conditions, query.span));
}
