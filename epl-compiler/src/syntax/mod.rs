//! Text to syntax tree. The tree stays close to the text, so that messages can point into it.

pub(crate) mod ast;
mod composite;
mod dialect;
pub mod editor;
pub(crate) mod esper;
mod expression;
mod lexer;
mod model;
mod outline;
mod parser;
mod pattern;
mod rules;
mod slips;
mod statement;
pub(crate) mod walk;

pub use self::model::Socket;
pub(crate) use self::outline::Outlines;
pub(crate) use self::parser::unknown_type;
use crate::diagnostic::{Diagnostic, Source, Span};
use crate::{Limit, Limits};

/// What the parsing of every source reads and adds to.
struct Reading<'a> {
    limits: &'a Limits,
    outlines: Outlines,
}

/// Whether `text` is a SODBASE model in XML.
pub(crate) fn is_model(text: &str) -> bool {
    text.trim_start_matches(lexer::is_space).starts_with('<')
}

/// Whether `text` has nothing but spaces, comments and semicolons.
pub fn is_blank(text: &str) -> bool {
    let mut lexer = lexer::Lexer::new(0, text);
    std::iter::from_fn(|| lexer.next(&mut Vec::new())).all(|token| token.is(";"))
}

/// Parses every source. The query texts inside a SODBASE model are appended to `sources` as files of their own.
pub(crate) fn parse(
    sources: &mut Vec<Source>,
    limits: &Limits,
    problems: &mut Vec<Diagnostic>,
) -> (Vec<ast::Statement>, Outlines) {
    let (mut statements, mut reading) = (Vec::new(), Reading { limits, outlines: Outlines::default() });
    let mut sizes = sources.iter().scan(0, |size, source| Some(*size + source.text.len()).inspect(|sum| *size = *sum));
    if let Some(source) = sizes.position(|size| size > limits.get(Limit::ProgramSize)) {
        let message = format!("the program is larger than {}", limits.show(Limit::ProgramSize));
        problems.push(Diagnostic::past(Some(Limit::ProgramSize), Span { source, start: 0, end: 0 }, message));
        // The message shows the text that it points at.
        let text = &mut sources[source].text;
        text.truncate(text.floor_char_boundary(80));
        return (statements, reading.outlines);
    }
    for index in 0..sources.len() {
        if is_model(&sources[index].text) {
            let known = sources.len();
            statements.extend(model::parse(index, sources, &mut reading, problems));
            reading.outlines.inside.extend((known..sources.len()).map(|inner| (inner, index)));
        } else {
            statements.extend(statement::parse(index, &sources[index].text, &mut reading, problems));
        }
    }
    (statements, reading.outlines)
}
