//! The sizes past which a program is refused. Each bounds the time or the stack that compiling takes.

/// Levels of nesting in an expression or a pattern.
pub(crate) const NESTING: usize = 100;
/// Aliases in one query.
pub(crate) const ALIASES: usize = 32;
/// Alternatives that the `|` operators of one pattern multiply out to.
pub(crate) const BRANCHES: usize = 256;
/// Operations in one branch of a query, once its calls of `CREATE FUNCTION`s are written out.
pub(crate) const OPERATIONS: usize = 200_000;
/// Events that `SPLIT` makes of one row.
pub(crate) const SPLIT: u64 = 10_000;
/// Tags, indexed tags and streams that one Esper statement reads.
pub(crate) const EVENTS_READ: usize = 64;
/// How far `prior`, `prev` in a definition, `first` and `last` reach.
pub(crate) const LOOKBACK: u64 = 1_000_000;
/// States of a `match_recognize` pattern, once its counted repeats are written out.
pub(crate) const ROW_PATTERN: usize = 10_000;
