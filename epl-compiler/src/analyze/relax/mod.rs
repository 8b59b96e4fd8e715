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

mod esper;
mod sodsql;
mod terms;

use std::sync::Arc;

use itertools::Itertools;
use serde::Serialize;

use super::{Context, Program};
use crate::diagnostic::{Diagnostics, Source, Span};
use crate::plan::Plan;
use crate::syntax::Outlines;
use crate::syntax::ast::{Expr, Name, Statement};
use crate::syntax::esper::ast::Item;
use crate::time::{DAY, HOUR, MILLISECOND, MINUTE, Micros, SECOND};
use crate::{Limit, Options, Type, on_deep_stack, planner};

/// The name of a probe.
pub const PROBE: &str = "#probe";
/// The column that shows that the relaxed clause does not hold.
pub const EVIDENCE: &str = "#evidence";
/// The column with the keys of `GROUP BY`.
pub const GROUP: &str = "#group";
/// The column with the keys of `PARTITION BY`.
pub const PARTITION: &str = "#partition";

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
    /// A piece of a condition, or a key of `PARTITION BY`.
    Condition(Comparing),
    /// A limit on the length of a match.
    Within {
        /// How it is written, with `{}` for its length.
        name: &'static str,
        /// The query's.
        limit: Micros,
        /// The trial's.
        wider: Micros,
    },
    /// A negated event.
    Negation,
    /// The meaning of a tie in time. It holds the keyword that the trial has.
    Tie(&'static str),
    /// `BATCHMODE`.
    Batchmode,
    /// `THROTTLE`.
    Throttle,
    /// The length of a list, which must be this, or else at least one.
    Count(Option<u64>),
    /// The order of a sequence.
    Order,
    /// What a composite operator demands: what is wrong, and what the trial has in its place.
    Operator(&'static str, &'static str),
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

/// An alias or a tag, whose events a probe gives.
#[derive(Clone, Debug)]
pub struct Role {
    /// The name for messages.
    pub name: String,
    /// The column of the probe.
    pub column: String,
    /// Whether other events would make it another match. Those of a `^` list do not.
    pub is_identity: bool,
}

/// A value that shows why a clause does not hold.
#[derive(Clone, Debug)]
pub struct Operand {
    /// How it is written, or `None` for a constant.
    pub text: Option<String>,
    /// The first names of its paths. If one is an alias that a match lacks, the value had no say.
    pub aliases: Vec<String>,
}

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
    probe: Statement,
    evidence: Option<Expr>,
}

/// A probe of one alias by itself. It has a row for each event, whose evidence has one value more before the others:
/// the number of the first test that the event fails.
pub struct Screening {
    /// The alias.
    pub alias: String,
    /// Its stream.
    pub stream: String,
    /// Whether only the input feeds the stream.
    pub is_input: bool,
    /// The queries that write the stream.
    pub writers: Vec<String>,
    /// Whether a match can do without its events.
    pub is_negated: bool,
    /// The conditions on the event alone, each with its values.
    pub tests: Vec<(Clause, Vec<Operand>)>,
    /// The probe.
    pub trial: Trial,
}

/// All the probes of one query.
#[derive(Default)]
pub struct Subject {
    /// Its aliases or tags, in the order of the pattern.
    pub roles: Vec<Role>,
    /// Whether a row's end tells it from the others that have the same events.
    pub is_timed: bool,
    /// Its `WITHIN`, if its pattern has an open start.
    pub open_start: Option<Micros>,
    /// Whether its pattern has an open end.
    pub has_open_end: bool,
    /// The query as it is, and then without each clause that holds matches back. The last gives all its matches.
    pub levels: Vec<Trial>,
    /// That last one with one clause relaxed. A limit on time has several in a row, each wider.
    pub trials: Vec<Trial>,
    /// One for each alias.
    pub screenings: Vec<Screening>,
}

/// What the probes are fitted to.
#[derive(Clone, Copy)]
pub struct Sample {
    /// The time from the first event to the last.
    pub length: Micros,
    /// If only the matches of one event are wanted, its end.
    pub focus: Option<Micros>,
}

impl Sample {
    /// The limits to try in place of `limit`. The narrow ones come first, since a wide one can have very many matches.
    fn wider_than(self, limit: Micros) -> impl Iterator<Item = Micros> {
        // The widest takes in all the events, and is a round figure since messages show it.
        let length = self.length.max(limit);
        let unit = [DAY, HOUR, MINUTE, SECOND].into_iter().find(|&unit| unit <= length).unwrap_or(MILLISECOND);
        let all = (length / unit + 1) * unit;
        [2, 16, 1024, Micros::MAX].into_iter().map(move |by| limit.max(1).saturating_mul(by).min(all)).dedup()
    }
}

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

    fn plan(&self, more: impl Iterator<Item = Statement>, options: &Options) -> Result<Arc<Plan>, Diagnostics> {
        on_deep_stack(options, || {
            let (statements, mut problems) = (self.statements.iter().cloned().chain(more).collect_vec(), Vec::new());
            let program = super::analyze((&statements, &self.outlines), &self.sources, options, true, &mut problems);
            Diagnostics::new(self.sources.clone(), problems.clone()).into_result()?;
            let plan = planner::plan(program, options, &mut problems);
            Diagnostics::new(self.sources.clone(), problems).into_result().map(|_| Arc::new(plan))
        })
    }

    /// The statements that make rows, each with what checking it gave.
    fn queries(&self) -> impl Iterator<Item = (&Statement, &super::Query)> {
        let makes_rows = |statement: &&Statement| matches!(statement, Statement::Query(_) | Statement::Esper(_));
        self.statements.iter().filter(makes_rows).zip(&self.checked.queries)
    }

    /// A plan whose inputs have every field that a probe can read. That of a query which can never match has none.
    pub fn reading_plan(&self) -> Result<Arc<Plan>, Diagnostics> {
        let mut options = self.options.clone();
        let is_printed =
            |query: &super::Query| self.options.only.as_ref().is_none_or(|only| only.contains(&query.name.text));
        let (is_live, _) = planner::liveness(&self.checked.queries, &self.checked.catalog, is_printed);
        let live = self.queries().zip(is_live).filter(|query| query.1);
        let readers = live.flat_map(|((statement, _), _)| sodsql::readers(statement)).enumerate();
        let named = readers.map(|(number, mut reader)| {
            let text = format!("{PROBE} {number}");
            options.only.iter_mut().for_each(|only| only.push(text.clone()));
            reader.name = Some(Name { text, span: reader.span });
            Statement::Query(Box::new(reader))
        });
        self.plan(named.collect_vec().into_iter(), &options)
    }

    /// The probes of the query called `name`.
    pub fn subject(&self, name: &str, sample: Sample) -> Option<Subject> {
        let (statement, checked) = self.queries().find(|(_, checked)| checked.name.text == name)?;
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
        let setting = Setting { context, program: &self.checked, checked, sample };
        on_deep_stack(&self.options, || match statement {
            Statement::Query(query) => Some(sodsql::subject(query, setting)),
            Statement::Esper(statement) => Some(esper::subject(statement, setting)),
            _ => None,
        })
    }

    /// A plan that prints only the trial's probe, and in which a query holds at most `state` bytes.
    ///
    /// Some conditions cannot be selected. The plan then has no [`EVIDENCE`].
    pub fn compile(&self, trial: &Trial, state: Option<usize>) -> Result<Arc<Plan>, Diagnostics> {
        let mut options = Options { only: Some(vec![PROBE.into()]), ..self.options.clone() };
        if let Some(state) = state.filter(|&state| state < options.limits.get(Limit::State)) {
            _ = options.limits.set(Limit::State, state as u64);
        }
        let with = |evidence: Option<&Expr>| {
            let mut probe = trial.probe.clone();
            add_columns(&mut probe, evidence.map(|evidence| (EVIDENCE.to_owned(), evidence.clone())));
            self.plan([probe].into_iter(), &options)
        };
        with(trial.evidence.as_ref()).or_else(|_| with(None))
    }
}

/// Puts `columns` before the statement's own, which may change state.
fn add_columns(statement: &mut Statement, columns: impl IntoIterator<Item = (String, Expr)>) {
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

/// What the probes of both dialects are made from.
#[derive(Clone, Copy)]
struct Setting<'a> {
    context: Context<'a>,
    program: &'a Program,
    checked: &'a super::Query,
    sample: Sample,
}

impl<'a> Setting<'a> {
    fn text(&self, span: Span) -> String {
        span.text(self.context.sources).split_whitespace().join(" ")
    }

    fn clause(&self, span: Span) -> Clause {
        let (Span { source, start, end }, file) = (span, &self.context.sources[span.source]);
        let line = 1 + file.text[..start].matches('\n').count();
        Clause { text: self.text(span), file: file.name.clone(), source, line, start, end }
    }

    fn stream(&self, name: &Name) -> &'a crate::plan::Stream {
        &self.program.catalog.streams[self.program.catalog.id(&name.text).expect("the program has been checked")]
    }

    /// How the probes read the event of `stream` that is called `name`.
    fn event(&self, name: &Name, stream: &Name) -> terms::Event {
        let stream = self.stream(stream);
        let has_lineage = stream.ticks.is_none() && stream.fields.iter().any(|field| field.is_lineage);
        terms::Event { name: name.clone(), nth: None, has_lineage }
    }

    fn trial(&self, probe: Statement, obstacle: Option<Obstacle>, span: Option<Span>) -> Trial {
        let clause = span.map(|span| self.clause(span));
        Trial { obstacle, clause, culprit: None, values: Vec::new(), may_shift: false, probe, evidence: None }
    }

    fn operands(&self, test: &Expr) -> Vec<Operand> {
        let operand = |value: &Expr| {
            let mut aliases = Vec::new();
            value.visit(&mut |inner| aliases.extend(inner.as_path().map(|path| path[0].text.clone())));
            Operand { text: (!terms::is_constant(value)).then(|| self.text(value.span)), aliases }
        };
        terms::operands(test).into_iter().map(operand).collect()
    }

    /// The trial of a `probe` that lacks the condition `piece`. It is `selectable` as the probe's columns can name it.
    fn without_condition(
        &self,
        probe: Statement,
        piece: &Expr,
        selectable: Option<&Expr>,
        culprit: Option<&terms::Event>,
    ) -> Trial {
        let is_aggregate = |expr: &Expr| terms::operator(expr).is_some_and(|call| self.context.is_aggregate(call));
        let obstacle = Obstacle::Condition(terms::comparing(piece, is_aggregate));
        Trial {
            culprit: culprit.map(|event| event.name.text.clone()),
            values: self.operands(piece),
            may_shift: true,
            evidence: selectable.map(|piece| terms::first_failure([(piece, None)], culprit, piece.span)),
            ..self.trial(probe, Some(obstacle), Some(piece.span))
        }
    }

    /// `probe` reads `stream` alone, as `event`.
    fn screening(&self, probe: Statement, event: &terms::Event, stream: &Name, tests: &[&Expr]) -> Screening {
        let id = self.program.catalog.id(&stream.text);
        let writes = |query: &&super::Query| query.inserts.iter().any(|insert| Some(insert.0.stream) == id);
        let always = terms::literal(false, stream.span);
        let numbered = tests.iter().copied().chain([&always]).zip((0..).map(Some));
        Screening {
            alias: event.name.text.clone(),
            stream: stream.text.clone(),
            writers: self.program.queries.iter().filter(writes).map(|query| query.name.text.clone()).collect(),
            is_input: self.stream(stream).input.is_some() && !self.stream(stream).is_written,
            is_negated: false,
            tests: tests.iter().map(|test| (self.clause(test.span), self.operands(test))).collect(),
            trial: Trial {
                evidence: Some(terms::first_failure(numbered, Some(event), stream.span)),
                ..self.trial(probe, None, None)
            },
        }
    }
}

fn role_column(name: &Name) -> String {
    format!("#role {}", name.text)
}
