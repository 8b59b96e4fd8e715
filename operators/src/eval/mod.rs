//! Evaluates expressions a column at a time.
//!
//! Common operators on typed columns run as tight loops. Everything else, and any batch in which such a loop
//! meets an overflow, goes through the compiler's definitions one value at a time. A row that fails becomes null
//! and is listed, so that the caller can reject it and carry on.

mod state;
mod typed;

use std::borrow::Cow;

use epl_compiler::expr::{Expr, ExprKind, Function};
use epl_compiler::time::to_millis;
use epl_compiler::{Type, Value};

pub(crate) use state::UserState;
use typed::Operand;

use crate::data::{Batch, Cells, Column, Rows, gather, positions, positions_in};

/// The rows that failed, each with its cause.
pub(crate) type Failures = Vec<(u32, String)>;

/// The events that one alias is bound to, one for each row being evaluated.
#[derive(Clone, Copy)]
pub(crate) struct Binding<'a> {
    pub batch: &'a Batch,
    /// `None` is every event of the batch.
    pub rows: Option<&'a [u32]>,
}

/// Which of the evaluator's rows a subexpression is needed for. `None` is all of them.
type Selection<'s> = Option<&'s [u32]>;

pub(crate) struct Evaluator<'a, 's> {
    len: usize,
    aliases: Vec<Option<Binding<'a>>>,
    aggregates: &'a [Option<Column>],
    state: Option<&'s mut UserState>,
    locals: Vec<Value>,
    pub failures: Failures,
}

impl<'a, 's> Evaluator<'a, 's> {
    pub fn new(
        len: usize,
        aliases: Vec<Option<Binding<'a>>>,
        aggregates: &'a [Option<Column>],
        state: Option<&'s mut UserState>,
    ) -> Self {
        Self { len, aliases, aggregates, state, locals: Vec::new(), failures: Vec::new() }
    }

    /// An evaluator of expressions over one event, for some rows of a batch or all of them.
    pub fn of_batch(batch: &'a Batch, rows: Option<&'a [u32]>) -> Self {
        Self::new(rows.map_or(batch.len(), <[u32]>::len), vec![Some(Binding { batch, rows })], &[], None)
    }

    /// The value of `expr` for every row.
    pub fn column(&mut self, expr: &'a Expr) -> Cow<'a, Column> {
        self.materialize(expr, None)
    }

    /// The rows for which `condition` is true, without those that have failed.
    pub fn select(&mut self, condition: &'a Expr) -> Vec<u32> {
        let mut rows = true_rows(&self.materialize(condition, None));
        if !self.failures.is_empty() {
            let has_failed = failed_rows(&self.failures, self.len);
            rows.retain(|&row| !has_failed[row as usize]);
        }
        rows
    }

    fn count(&self, selection: Selection<'_>) -> usize {
        selection.map_or(self.len, <[u32]>::len)
    }

    fn materialize(&mut self, expr: &'a Expr, selection: Selection<'_>) -> Cow<'a, Column> {
        match self.operand(expr, selection) {
            Operand::Column(column) => column,
            Operand::Constant(value) => {
                Cow::Owned(Column::from_values(expr.ty, std::iter::repeat_n(value.into_owned(), self.count(selection))))
            }
        }
    }

    fn binding(&self, alias: usize) -> Binding<'a> {
        self.aliases[alias].expect("the plan binds an alias before it reads it")
    }

    fn operand(&mut self, expr: &'a Expr, selection: Selection<'_>) -> Operand<'a> {
        let read = |column: &'a Column, rows: Selection<'_>| match narrow(rows, selection) {
            Some(rows) => Operand::Column(Cow::Owned(column.take(&Rows::Picked(&rows)))),
            None => Operand::Column(Cow::Borrowed(column)),
        };
        let computed = match &expr.kind {
            ExprKind::Literal(value) => return Operand::Constant(Cow::Borrowed(value)),
            ExprKind::Local(slot) => return Operand::Constant(Cow::Owned(self.locals[*slot].clone())),
            ExprKind::Field(alias, column) => {
                let Binding { batch, rows } = self.binding(*alias);
                return read(&batch.columns[*column], rows);
            }
            ExprKind::Aggregate(slot) => {
                return read(self.aggregates[*slot].as_ref().expect("the plan computes an aggregate first"), None);
            }
            ExprKind::Time(moment) => self.times(*moment, selection, to_millis),
            ExprKind::Call(Function::Phase(period), operands) => {
                let ExprKind::Time(moment) = operands[0].kind else { unreachable!("a phase is of a time") };
                self.times(moment, selection, |time| time.rem_euclid(*period))
            }
            ExprKind::Call(Function::And, operands) => self.connective(false, operands, selection),
            ExprKind::Call(Function::Or, operands) => self.connective(true, operands, selection),
            ExprKind::Call(Function::Case, operands) => {
                self.first_choice(operands.chunks(2), false, expr.ty, selection)
            }
            ExprKind::Call(Function::Coalesce, operands) => {
                self.first_choice(operands.chunks(1), true, expr.ty, selection)
            }
            ExprKind::Call(Function::Let(slot), operands) => self.with_local(*slot, operands, expr.ty, selection),
            ExprKind::Call(function, arguments) => {
                let operands: Vec<Operand<'a>> =
                    arguments.iter().map(|argument| self.operand(argument, selection)).collect();
                typed::apply(function, &operands)
                    .unwrap_or_else(|| self.by_value(function, &operands, expr.ty, selection))
            }
        };
        Operand::Column(Cow::Owned(computed))
    }

    fn times(
        &self,
        moment: epl_compiler::plan::Moment,
        selection: Selection<'_>,
        convert: impl Fn(i64) -> i64,
    ) -> Column {
        let Binding { batch, rows } = self.binding(moment.alias);
        let times = &batch.places(moment.edge).times;
        let converted = match narrow(rows, selection) {
            Some(rows) => rows.iter().map(|&row| convert(times[row as usize])).collect(),
            None => times.iter().copied().map(convert).collect(),
        };
        Cells::Int(converted).into()
    }

    fn by_value(
        &mut self,
        function: &Function,
        operands: &[Operand<'a>],
        ty: Type,
        selection: Selection<'_>,
    ) -> Column {
        let mut results = Column::with_capacity(ty, self.count(selection));
        let mut arguments: Vec<Value> = operands.iter().map(|_| Value::Null).collect();
        for at in 0..self.count(selection) {
            for (argument, operand) in arguments.iter_mut().zip(operands) {
                if at == 0 || matches!(operand, Operand::Column(_)) {
                    *argument = operand.get(at);
                }
            }
            let outcome = function.apply(&arguments).unwrap_or_else(|| match &mut self.state {
                // State is used on one row at a time, and a row that has failed must not change it.
                Some(_) if self.len == 1 && !self.failures.is_empty() => Ok(Value::Null),
                Some(state) => state.call(function, &arguments),
                None => unreachable!("the plan uses state in serial steps only"),
            });
            results.push(outcome.unwrap_or_else(|cause| {
                self.failures.push((selection.map_or(at as u32, |rows| rows[at]), cause));
                Value::Null
            }));
        }
        results
    }

    /// `AND` or `OR`, where an operand equal to `decisive` settles the result.
    fn connective(&mut self, decisive: bool, operands: &'a [Expr], selection: Selection<'_>) -> Column {
        let count = self.count(selection);
        let (mut settled, mut unknown) = (vec![false; count], Vec::new());
        for operand in operands {
            // An operand that could fail or change state must not run on the rows that an earlier one has settled.
            let open =
                (operand.can_fail() || operand.is_stateful()).then(|| positions(settled.iter().map(|done| !done)));
            let column = self.materialize(operand, narrow(selection, open.as_deref()).as_deref());
            let Cells::Boolean(cells) = column.cells() else { unreachable!("a condition is boolean") };
            if open.is_none() && column.nulls().is_empty() {
                settled.iter_mut().zip(cells).for_each(|(settled, &cell)| *settled |= cell == decisive);
                continue;
            }
            unknown.resize(count, false);
            for (at, &cell) in cells.iter().enumerate() {
                let row = open.as_ref().map_or(at, |open| open[at] as usize);
                unknown[row] |= column.is_null(at);
                settled[row] |= cell == decisive && !column.is_null(at);
            }
        }
        unknown.iter_mut().zip(&settled).for_each(|(unknown, settled)| *unknown &= !settled);
        Column::with_nulls(Cells::Boolean(settled.into_iter().map(|settled| settled == decisive).collect()), unknown)
    }

    /// Gives each row the result of the first arm that applies, and evaluates no other for it. An arm is a
    /// result, or a condition and a result. If `skips_nulls`, a null result does not apply.
    fn first_choice(
        &mut self,
        arms: impl ExactSizeIterator<Item = &'a [Expr]>,
        skips_nulls: bool,
        ty: Type,
        selection: Selection<'_>,
    ) -> Column {
        let (count, last) = (self.count(selection), arms.len() - 1);
        let mut open: Vec<u32> = (0..count as u32).collect();
        let (mut results, mut found_at) = (Column::with_capacity(ty, count), vec![u32::MAX; count]);
        for (index, arm) in arms.enumerate() {
            let mut evaluate = |expr, rows: &[u32]| self.materialize(expr, narrow(selection, Some(rows)).as_deref());
            let taken = match arm {
                [condition, _] => gather(&open, &true_rows(&evaluate(condition, &open))),
                _ => open.clone(),
            };
            let values = evaluate(&arm[arm.len() - 1], &taken);
            for (at, &row) in taken.iter().enumerate() {
                if !(skips_nulls && index < last && values.is_null(at)) {
                    found_at[row as usize] = (results.len() + at) as u32;
                }
            }
            results.extend(&values, &Rows::Range(0..taken.len()));
            open.retain(|&row| found_at[row as usize] == u32::MAX);
        }
        results.take(&Rows::Picked(&found_at))
    }

    fn with_local(&mut self, slot: usize, operands: &'a [Expr], ty: Type, selection: Selection<'_>) -> Column {
        self.locals.resize(self.locals.len().max(slot + 1), Value::Null);
        let rows = (0..self.count(selection)).map(|at| [selection.map_or(at as u32, |rows| rows[at])]);
        let evaluate = |row: [u32; 1]| {
            self.locals[slot] = self.operand(&operands[0], Some(&row)).get(0);
            self.operand(&operands[1], Some(&row)).get(0)
        };
        Column::from_values(ty, rows.map(evaluate))
    }
}

/// The items of `rows` at `selection`.
fn narrow<'r>(rows: Selection<'r>, selection: Selection<'r>) -> Option<Cow<'r, [u32]>> {
    match (rows, selection) {
        (Some(rows), Some(selection)) => Some(Cow::Owned(gather(rows, selection))),
        (rows, selection) => rows.or(selection).map(Cow::Borrowed),
    }
}

fn true_rows(column: &Column) -> Vec<u32> {
    match column.cells() {
        Cells::Boolean(cells) if column.nulls().is_empty() => positions_in(cells),
        Cells::Boolean(cells) => positions(cells.iter().enumerate().map(|(row, &cell)| cell & !column.is_null(row))),
        _ => unreachable!("a condition is boolean"),
    }
}

/// For each of `rows` rows, whether it is among the failures.
fn failed_rows(failures: &Failures, rows: usize) -> Vec<bool> {
    let mut has_failed = vec![false; rows];
    failures.iter().for_each(|failure| has_failed[failure.0 as usize] = true);
    has_failed
}

/// The rows below `rows` that are not among the failures.
pub(crate) fn sound_rows(failures: &Failures, rows: usize) -> Vec<u32> {
    positions(failed_rows(failures, rows).into_iter().map(|has_failed| !has_failed))
}

/// The first failure of each row. What follows from a value that failed is not worth reporting.
pub(crate) fn first_failures(mut failures: Failures) -> Failures {
    failures.sort_by_key(|failure| failure.0);
    failures.dedup_by_key(|failure| failure.0);
    failures
}
