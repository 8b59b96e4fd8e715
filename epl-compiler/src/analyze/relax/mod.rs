//! Copies of a query, each with one clause relaxed. A row that only a copy gives is a near miss, and that clause is
//! what stopped it. The copies run on the ordinary engine, so no meaning is written a second time.
//!
//! A copy is a *probe*: one more statement of the program, which writes to no stream. So it reads just what the query
//! does, even in a cycle. Besides the query's own columns it has these, each a list or null:
//!
//! | column | holds |
//! |---|---|
//! | one for each [`Role`] | the lineage, the start and the end of its events |
//! | [`GROUP`], [`PARTITION`] | the keys |
//! | [`EVIDENCE`] | the same three for the event at fault, and then [`Trial::values`]; null if the clause holds |

mod duplicates;
mod esper;
mod setting;
mod sodsql;
mod subject;
mod terms;
mod trial;

use std::sync::Arc;

use itertools::Itertools;

use self::setting::Setting;
pub use self::subject::{Batching, Deduplication, Gate, Role, Screening, Subject};
use self::trial::add_columns;
pub use self::trial::{Clause, Comparing, Obstacle, Operand, Trial, Tuning};
use super::{Context, Program};
use crate::diagnostic::{Diagnostics, Source};
use crate::plan::Plan;
use crate::syntax::Outlines;
use crate::syntax::ast::{Expr, Name, Statement};
use crate::{Limit, Options, Type, on_deep_stack, planner};

/// The name of a probe.
pub const PROBE: &str = "#probe";
/// The column that shows that the relaxed clause does not hold.
pub const EVIDENCE: &str = "#evidence";
/// The column with the keys of `GROUP BY`.
pub const GROUP: &str = "#group";
/// The column with the keys of `PARTITION BY`.
pub const PARTITION: &str = "#partition";

/// A program that has been parsed, to which probes can be added.
pub struct Inquiry {
    sources: Arc<[Source]>,
    statements: Vec<Statement>,
    outlines: Outlines,
    options: Options,
    checked: Program,
}

impl Inquiry {
    /// Parses and checks a program. Its plans will have lineage.
    pub fn new(mut sources: Vec<Source>, options: &Options) -> Result<Self, Diagnostics> {
        let (mut options, mut problems) =
            (Options { lineage: true, assumes_intervals: true, ..options.clone() }, Vec::new());
        // A probe may read a stream or a field that the program's own plan leaves out, and that nobody has looked at.
        let own = crate::compile_with(sources.clone(), &options)?.plan;
        for (_, stream, _) in own.inputs().filter(|input| input.1.readers.is_empty()) {
            options.observed.remove(&stream.name);
        }
        for data in options.observed.values_mut() {
            data.names.iter().flatten().for_each(|name| _ = data.types.entry(name.clone()).or_insert(Type::Any));
        }
        let (statements, outlines) = on_deep_stack(&options, || crate::parse(&mut sources, &options, &mut problems));
        let checked = on_deep_stack(&options, || {
            super::analyze((&statements, &outlines), &sources, &options, true, &mut problems)
        });
        let sources: Arc<[Source]> = sources.into();
        Diagnostics::new(sources.clone(), problems).into_result()?;
        Ok(Self { sources, statements, outlines, options, checked })
    }

    fn plan(&self, statements: &[Statement], options: &Options) -> Result<Arc<Plan>, Diagnostics> {
        on_deep_stack(options, || {
            let mut problems = Vec::new();
            let program = super::analyze((statements, &self.outlines), &self.sources, options, true, &mut problems);
            Diagnostics::new(self.sources.clone(), problems.clone()).into_result()?;
            let plan = planner::plan(program, options, &mut problems);
            Diagnostics::new(self.sources.clone(), problems).into_result().map(|_| Arc::new(plan))
        })
    }

    /// The statements that make rows, each with its number and with what checking it gave.
    fn queries(&self) -> impl Iterator<Item = (usize, &Statement, &super::Query)> {
        let making_rows =
            self.statements.iter().positions(|it| matches!(it, Statement::Query(_) | Statement::Esper(_)));
        making_rows.zip(&self.checked.queries).map(|(at, checked)| (at, &self.statements[at], checked))
    }

    /// A plan whose inputs have every field that a probe can read. That of a query which can never match has none.
    pub fn reading_plan(&self) -> Result<Arc<Plan>, Diagnostics> {
        let mut options = self.options.clone();
        let is_printed =
            |query: &super::Query| self.options.only.as_ref().is_none_or(|only| only.contains(&query.name.text));
        let (is_live, _) = planner::liveness(&self.checked.queries, &self.checked.catalog, is_printed);
        let live = self.queries().zip(is_live).filter(|query| query.1);
        let readers = live.flat_map(|((_, statement, _), _)| sodsql::readers(statement)).enumerate();
        let named = readers.map(|(number, mut reader)| {
            let text = format!("{PROBE} {number}");
            options.only.iter_mut().for_each(|only| only.push(text.clone()));
            reader.name = Some(Name { text, span: reader.span });
            Statement::Query(Box::new(reader))
        });
        self.plan(&self.statements.iter().cloned().chain(named).collect_vec(), &options)
    }

    /// The probes of the query called `name`.
    pub fn subject(&self, name: &str) -> Option<Subject> {
        let (_, statement, checked) = self.queries().find(|(.., checked)| checked.name.text == name)?;
        let functions = self.statements.iter().filter_map(|statement| match statement {
            Statement::Function(function) => Some(function),
            _ => None,
        });
        let context = Context {
            sources: &self.sources,
            options: &self.options,
            functions: &functions.collect_vec(),
            parsed_whole: true,
            uses_event_order: false,
            tables: &[],
        };
        let setting = Setting { context, inquiry: self, checked };
        on_deep_stack(&self.options, || match statement {
            Statement::Query(query) => Some(sodsql::subject(query, setting)),
            Statement::Esper(statement) => Some(esper::subject(statement, setting)),
            _ => None,
        })
    }

    /// A plan that prints only the trial's probe, and in which a query holds at most `state` bytes.
    ///
    /// Some conditions cannot be selected. The plan then has no [`EVIDENCE`].
    pub fn compile(&self, trial: &Trial, tuning: Tuning, state: Option<usize>) -> Result<Arc<Plan>, Diagnostics> {
        let mut options = Options { only: Some(vec![PROBE.into()]), ..self.options.clone() };
        if let Some(state) = state.filter(|&state| state < options.limits.get(Limit::State)) {
            _ = options.limits.set(Limit::State, state as u64);
        }
        let with = |evidence: Option<&Expr>| {
            let (mut statements, mut probe) = (self.statements.clone(), trial.tuned(tuning));
            if let Some((at, amended)) = trial.amendment.clone() {
                statements.splice(at..statements.len().min(at + 1), [amended]);
            }
            add_columns(&mut probe, evidence.map(|evidence| (EVIDENCE.to_owned(), evidence.clone())));
            statements.push(probe);
            self.plan(&statements, &options)
        };
        with(trial.evidence.as_ref()).or_else(|_| with(None))
    }
}
