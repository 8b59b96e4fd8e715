//! Compiles event-pattern queries into plans. It does no I/O and knows nothing of timely.
//!
//! ```text
//!  text ── syntax ──▶ syntax tree ── analyze ──▶ branches ── planner ──▶ Plan ──▶ explain
//!                                    names,      with typed  keys, ranges,
//!                                    types       conditions  routes, stages
//! ```
//!
//! Every choice of strategy is a field of the [`Plan`]. The engine only follows it.
//!
//! ```
//! let program = epl_compiler::compile(
//!     "CREATE QUERY retry SELECT a.user FROM login a, login b PATTERN a;b WHERE a.user = b.user WITHIN 1 min",
//! )?;
//! assert!(program.plan.to_string().contains("routed by user"));
//! # Ok::<(), epl_compiler::Diagnostics>(())
//! ```

mod analyze;
pub mod bounds;
mod diagnostic;
pub mod expr;
mod limits;
mod modules;
pub mod plan;
mod planner;
pub mod scalar;
mod syntax;
pub mod time;
pub mod value;

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;

pub use analyze::relax;
use diagnostic::Diagnostic;
pub use diagnostic::{Diagnostics, Source, nearest_name};
pub use limits::{Limit, Limits};
pub use plan::Plan;
pub use scalar::Functions;
pub use syntax::{Socket, editor, is_blank};
pub use value::{Type, Value};

/// What a compilation may be told besides the program's text.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The Rust closures that the program may call.
    pub functions: Functions,
    /// The queries whose rows are wanted, or `None` for all. Queries that none of these depends on are left out.
    pub only: Option<Vec<String>>,
    /// The zone of dates that name none, or `None` for UTC.
    pub timezone: Option<String>,
    /// Whether each row gets a column [`plan::LINEAGE`]. Each input then has such a field, for its source to fill.
    pub lineage: bool,
    /// What is known of the data of each input stream, by name.
    pub observed: BTreeMap<String, Observed>,
    /// Whether the events of a stream that has not been observed may start before they end.
    pub assumes_intervals: bool,
    /// How large the program, and the state of its queries, may be.
    pub limits: Limits,
    /// The order of work, or `None` for that of priority just if a query has a `DEADLINE`.
    pub schedule: Option<plan::Schedule>,
    /// Whether the sources come and go one at a time. A query with no name is then named after its source, and a
    /// source may repeat a declaration of another in the same words.
    pub has_modules: bool,
}

/// What a look at its data found out about an input stream.
#[derive(Clone, Debug, Default)]
pub struct Observed {
    /// The type of each field that was looked for and found. Undeclared fields get these types.
    pub types: BTreeMap<String, Type>,
    /// The names of the fields that the data has, or `None` if it cannot be known in advance.
    pub names: Option<Vec<String>>,
    /// Whether the names are a header, so that every event has just those fields.
    pub has_header: bool,
    /// Whether an event may start before it ends.
    pub intervals: bool,
}

/// A compiled program.
#[derive(Clone, Debug)]
pub struct Program {
    /// What the engine runs.
    pub plan: Arc<Plan>,
    /// What is legal in the program, but likely to surprise its author.
    pub warnings: Diagnostics,
}

/// Compiles one text with the default options.
pub fn compile(text: &str) -> Result<Program, Diagnostics> {
    compile_with(vec![Source::new("program", text)], &Options::default())
}

/// Compiles several files as one program.
pub fn compile_with(sources: Vec<Source>, options: &Options) -> Result<Program, Diagnostics> {
    on_deep_stack(options, || run_passes(sources, options))
}

/// Runs passes that recurse as deep as the program nests.
fn on_deep_stack<T>(options: &Options, passes: impl FnOnce() -> T) -> T {
    /// What one level of nesting may take of the stack, in an unoptimised build.
    const LEVEL: usize = 64 << 10;
    let stack = LEVEL * (options.limits.get(Limit::Nesting) + 8);
    stacker::maybe_grow(stack, stack, passes)
}

fn parse(
    sources: &mut Vec<Source>,
    options: &Options,
    problems: &mut Vec<Diagnostic>,
) -> (Vec<syntax::ast::Statement>, syntax::Outlines) {
    let (mut statements, outlines) = syntax::parse(sources, &options.limits, problems);
    if options.has_modules {
        modules::drop_repeated_declarations(&mut statements, &outlines);
        modules::name_queries(&mut statements, sources, &outlines);
    }
    (statements, outlines)
}

fn run_passes(mut sources: Vec<Source>, options: &Options) -> Result<Program, Diagnostics> {
    let mut problems = Vec::new();
    let (statements, outlines) = parse(&mut sources, options, &mut problems);
    let sources: Arc<[Source]> = sources.into();
    let check = |problems: &Vec<Diagnostic>| {
        let named = problems.iter().map(|problem| problem.clone().with_query(|span| outlines.query_name(span)));
        Diagnostics::new(sources.clone(), named.collect()).into_result()
    };
    let parsed_whole = check(&problems).is_ok();
    let program = analyze::analyze((&statements, &outlines), &sources, options, parsed_whole, &mut problems);
    check(&problems)?;
    let plan = Arc::new(planner::plan(program, options, &mut problems));
    Ok(Program { plan, warnings: check(&problems)? })
}

/// The socket adaptors of those of `sources` that are SODBASE models.
pub fn sockets(mut sources: Vec<Source>, options: &Options) -> Result<Vec<Socket>, Diagnostics> {
    sources.retain(|source| syntax::is_model(&source.text));
    let mut problems = Vec::new();
    let sockets = on_deep_stack(options, || parse(&mut sources, options, &mut problems).1.sockets);
    Diagnostics::new(sources.into(), problems).into_result().map(|_| sockets)
}

/// The text of a caught panic.
pub fn panic_message(panic: &(dyn Any + Send)) -> &str {
    let owned = panic.downcast_ref::<String>().map(String::as_str);
    owned.or_else(|| panic.downcast_ref::<&str>().copied()).unwrap_or("no message")
}
