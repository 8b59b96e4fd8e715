//! What an editor needs to know of a program, so that it needs no parser of its own.
//!
//! [`describe`] gives the colours, the streams and each query's pattern, even of a program that has errors.
//! [`edit()`] changes a pattern in the text. [`Diagnostics::remarks`](crate::Diagnostics::remarks) gives the errors.
//!
//! ```
//! use epl_compiler::editor::{Edit, edit};
//!
//! let text = "SELECT a.id FROM calls a, calls b PATTERN a; b WITHIN 1 sec -- unanswered";
//! let edited = edit(text, &Default::default(), 0, &[1], &Edit::Count("!".into()))?;
//! assert_eq!(edited.text, "SELECT a.id FROM calls a, calls b PATTERN a; !b WITHIN 1 sec -- unanswered");
//! # Ok::<(), String>(())
//! ```

mod aliases;
mod drawing;
mod edit;
mod graph;
mod highlight;
mod offsets;
mod patch;
mod spelling;
mod steps;
mod words;

use itertools::Itertools;
use serde::Serialize;

pub use self::drawing::{Choice, Drawing, Shape};
pub use self::edit::{Edit, Edited, edit};
pub use self::graph::{Graph, Member};
pub use self::highlight::Colour;
pub use self::offsets::{Offsets, Place};
use self::words::Words;
use super::ast::Statement;
use crate::plan::Ticks;
use crate::{Options, Source};

/// An error or a warning.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Remark {
    /// What it is about, unless that is in another source, such as a query inside a SODBASE model.
    pub place: Option<Place>,
    /// Whether it keeps the program from running.
    pub is_error: bool,
    /// What is wrong.
    pub message: String,
    /// Details, and what to do.
    pub notes: Vec<String>,
}

/// The statements of a program that parse.
#[derive(Clone, Debug, Serialize)]
pub struct Description {
    /// The stretches of text that have a colour, in order.
    pub colours: Vec<(Place, Colour)>,
    /// The streams that are declared, read or written.
    pub streams: Vec<Stream>,
    /// The queries, in order.
    pub queries: Vec<Query>,
}

/// A stream, a table or a timer.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Stream {
    /// Its name.
    pub name: String,
    /// Where it is declared or first named.
    pub place: Option<Place>,
    /// Whether events from outside can enter it.
    pub is_input: bool,
    /// Whether it is a reference table.
    pub is_table: bool,
    /// Set if it is a timer.
    pub ticks: Option<Ticks>,
}

/// A statement that makes rows.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Query {
    /// Its name, given or implied.
    pub name: String,
    /// The whole statement.
    pub place: Option<Place>,
    /// The streams and tables that it reads, by their position in [`Description::streams`].
    pub reads: Vec<usize>,
    /// The streams that it writes, likewise.
    pub writes: Vec<usize>,
    /// Its pattern.
    pub drawing: Drawing,
    /// Whether [`edit()`] takes it: it is SODSQL, and not inside XML.
    pub is_editable: bool,
}

/// Describes the program `text`.
pub fn describe(text: &str, options: &Options) -> Description {
    crate::on_deep_stack(options, || describe_here(text, options))
}

fn describe_here(text: &str, options: &Options) -> Description {
    let mut sources = vec![Source::new("program", text)];
    let (statements, _) = super::parse(&mut sources, &options.limits, &mut Vec::new());
    let (catalog, queries) = crate::analyze::model(&statements, options);
    let (words, offsets) = (Words::new(&sources[0].text), Offsets::new(text));
    let pen = drawing::Pen { sources: &sources, words: &words, offsets: &offsets };

    let streams = catalog.streams.iter().zip(&catalog.details).map(|(stream, details)| Stream {
        name: stream.name.clone(),
        place: pen.place(details.span),
        is_input: stream.input.is_some(),
        is_table: stream.is_table(),
        ticks: stream.ticks.clone(),
    });
    let streams: Vec<Stream> = streams.collect();
    let tables: Vec<usize> = streams.iter().positions(|stream| stream.is_table).collect();
    let queries = queries.into_iter().filter_map(|(statement, wires)| {
        let (span, drawing) = match statement {
            Statement::Query(query) => (query.span, pen.sodsql(query)),
            Statement::Esper(statement) => (statement.select.span, pen.esper(&statement.select)),
            _ => return None,
        };
        let tokens = words.statement_at(span);
        let is_looked_up = |&table: &usize| {
            let mut pairs = tokens.clone().into_iter().flat_map(|tokens| words.tokens[tokens].windows(2));
            pairs.any(|pair| pair[1].is("[") && pair[0].unquoted() == streams[table].name)
        };
        Some(Query {
            reads: wires.reads.iter().copied().chain(tables.iter().copied().filter(is_looked_up)).unique().collect(),
            writes: wires.writes.iter().map(|write| write.0).unique().collect(),
            is_editable: tokens.is_some() && matches!(statement, Statement::Query(_)),
            place: tokens.map(|tokens| offsets.place(words.bytes(tokens))),
            name: wires.name.text,
            drawing,
        })
    });
    let colours = highlight::colours(&words, &statements).into_iter();
    Description {
        queries: queries.collect(),
        colours: colours.map(|(bytes, colour)| (offsets.place(bytes), colour)).collect(),
        streams,
    }
}
