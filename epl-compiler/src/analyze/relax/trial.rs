//! One probe: what it does without, how to read its rows, and the ways in which it can be tuned.

use std::rc::Rc;

use itertools::Itertools;
use serde::Serialize;

use super::terms::{self, literal};
use crate::diagnostic::Span;
use crate::syntax::ast::{Expr, Name, Operator, Statement, Throttle};
use crate::syntax::esper::ast::Item;
use crate::time::{Micros, to_millis};

/// A piece of a program's text.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Clause {
    /// Its words, on one line.
    pub text: String,
    /// The name of its source.
    pub file: String,
    /// The number of its source.
    pub source: usize,
    /// Its first line, from 1.
    pub line: usize,
    /// The offset of its first byte.
    pub start: usize,
    /// The offset after its last byte.
    pub end: usize,
}

/// What a trial has taken out of the way.
#[derive(Clone, Debug, PartialEq)]
pub enum Obstacle {
    /// A piece of a condition.
    Condition(Comparing),
    /// A key of a partition or of a context.
    Key,
    /// A limit on the length of a match, which [`Tuning::limit`] replaces.
    Within {
        /// How it is written, with `{}` for its length.
        name: String,
        /// The query's.
        limit: Micros,
        /// Whether a match may be just that long.
        is_inclusive: bool,
    },
    /// A window that keeps few events. It holds the length of the one that the trial has.
    Window(u64),
    /// A negated event.
    Negation,
    /// The event that ends a `Per`.
    Ending,
    /// The meaning of a tie in time. It holds the keyword that the trial has.
    Tie(&'static str),
    /// `BATCHMODE`.
    Batchmode,
    /// `THROTTLE`.
    Throttle,
    /// The Esper clauses, named here, that change which rows come out and when.
    Output(String),
    /// What drops duplicates.
    Duplicates,
    /// The length of a list, which must be this, or else at least one.
    Count(Option<u64>),
    /// The order of a sequence.
    Order,
    /// The lack of an `every`. It holds the first step as the trial has it.
    Once(String),
    /// What an operator demands: what is wrong, and what the trial has in its place.
    Operator(&'static str, &'static str),
    /// The same, where the trial asks for one event less.
    Shortfall(&'static str, &'static str),
}

/// How a condition relates its [`Trial::values`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Comparing {
    /// The first is an amount, and the others are its bounds.
    Amounts,
    /// The first must equal another.
    Identities,
    /// In some other way.
    Otherwise,
}

/// A value that shows why a clause does not hold.
#[derive(Clone, Debug)]
pub struct Operand {
    /// How it is written, or `None` for a constant.
    pub text: Option<String>,
    /// The first names of its paths. If one is an alias that a match lacks, the value had no say.
    pub aliases: Vec<String>,
}

/// How a probe is to differ from the one that its trial holds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tuning {
    /// The length of the limit that is its obstacle.
    pub limit: Option<Micros>,
    /// If only the matches of one event are wanted, its end.
    pub focus: Option<Micros>,
    /// Whether it has the query's `BATCHMODE` and `THROTTLE` again, unless one is its obstacle.
    pub holds_back: bool,
}

/// Sets the limit of a probe.
pub(super) type Dial = Rc<dyn Fn(&mut Statement, Micros)>;

/// One probe, and how to read its rows.
#[derive(Clone)]
pub struct Trial {
    /// What it does without. A probe that only gives matches to compare with has none.
    pub obstacle: Option<Obstacle>,
    /// Where that is written.
    pub clause: Option<Clause>,
    /// The alias of the event at fault.
    pub culprit: Option<String>,
    /// The values in the evidence.
    pub values: Vec<Operand>,
    /// Whether, with no evidence, a row counts only if none of its events is in a match. That is so where a relaxed
    /// clause can shift the matches, and not only add some.
    pub may_shift: bool,
    pub(super) probe: Statement,
    pub(super) evidence: Option<Expr>,
    /// A statement to put in place of the program's one with this number, or after the last.
    pub(super) amendment: Option<(usize, Statement)>,
    pub(super) dial: Option<Dial>,
    /// The `BATCHMODE` and the `THROTTLE` that the probe has left out.
    pub(super) holds: (Option<Span>, Option<Throttle>),
    /// The ends of its events, if their matches depend on nothing further than `WITHIN` from them.
    pub(super) local_ends: Vec<Expr>,
}

impl Trial {
    /// A trial with no obstacle and no evidence.
    pub(super) fn of(probe: Statement) -> Self {
        let (obstacle, clause, culprit, values, may_shift) = Default::default();
        let (evidence, amendment, dial, holds, local_ends) = Default::default();
        Self { obstacle, clause, culprit, values, may_shift, probe, evidence, amendment, dial, holds, local_ends }
    }

    pub(super) fn tuned(&self, Tuning { limit, focus, holds_back }: Tuning) -> Statement {
        let mut probe = self.probe.clone();
        self.dial.iter().zip(limit).for_each(|(dial, limit)| dial(&mut probe, limit));
        let Statement::Query(query) = &mut probe else { return probe };
        if holds_back {
            query.batchmode = query.batchmode.or(self.holds.0);
            query.throttle = query.throttle.take().or(self.holds.1.clone());
        } else if let Some(focus) = focus {
            let (reach, span) = (query.within.map_or(0, |within| within.0), query.span);
            let bounds = [focus - reach, focus + reach].map(|time| literal(to_millis(time), span));
            let is_near =
                |end: &Expr| Expr::apply(Operator::Between, [end].into_iter().chain(&bounds).cloned().collect(), span);
            let tests = self.local_ends.iter().map(is_near).collect_vec();
            query.condition = terms::all_of(tests.iter().chain(&query.condition));
        }
        probe
    }
}

/// Puts `columns` before the statement's own, which may change state.
pub(super) fn add_columns(statement: &mut Statement, columns: impl IntoIterator<Item = (String, Expr)>) {
    let columns = columns.into_iter().map(|(text, expr)| (Some(Name { text, span: expr.span }), expr));
    match statement {
        Statement::Query(query) => {
            query.select.get_or_insert_default().splice(..0, columns.map(|(name, expr)| (expr, name)));
        }
        Statement::Esper(statement) => {
            statement.select.items.splice(..0, columns.map(|(name, expr)| Item::Column(expr, name)));
        }
        _ => {}
    }
}
