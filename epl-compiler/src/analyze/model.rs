//! Which queries read and write which streams. That is known even of a program that has errors.

use itertools::Itertools;

use super::catalog::Wires;
use super::{Catalog, heading_of};
use crate::Options;
use crate::syntax::ast::Statement;

/// The streams, and each statement that makes rows with its connections.
pub(crate) fn model<'a>(statements: &'a [Statement], options: &Options) -> (Catalog, Vec<(&'a Statement, Wires)>) {
    let (queries, headings): (Vec<_>, Vec<_>) =
        statements.iter().filter_map(|statement| Some((statement, heading_of(statement)?))).unzip();
    let mut catalog = Catalog::declare(statements, options, &mut Vec::new());
    let wiring = catalog.wire(&headings, options, &mut Vec::new());
    (catalog, queries.into_iter().zip_eq(wiring).collect())
}
