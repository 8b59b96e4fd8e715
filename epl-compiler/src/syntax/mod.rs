//! Text to syntax tree. The tree stays close to the text, so that messages can point into it.

pub(crate) mod ast;
mod dialect;
pub(crate) mod esper;
mod expression;
mod lexer;
mod model;
mod parser;
mod pattern;
mod statement;

pub(crate) use self::parser::unknown_type;
use crate::diagnostic::{Diagnostic, Source};

/// Parses every source. The query texts inside a SODBASE model are appended to `sources` as files of their own.
pub(crate) fn parse(sources: &mut Vec<Source>, problems: &mut Vec<Diagnostic>) -> Vec<ast::Statement> {
    let mut statements = Vec::new();
    for index in 0..sources.len() {
        if sources[index].text.trim_start_matches(lexer::is_space).starts_with('<') {
            statements.extend(model::parse(index, sources, problems));
        } else {
            statements.extend(statement::parse(index, &sources[index].text, problems));
        }
    }
    statements
}
