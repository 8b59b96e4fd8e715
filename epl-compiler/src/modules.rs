//! Sources that come and go one at a time, as [`Options::has_modules`](crate::Options::has_modules) says they do.

use std::collections::{HashMap, HashSet};

use crate::Source;
use crate::syntax::Outlines;
use crate::syntax::ast::{Name, Statement};

/// Leaves out each declaration that an earlier source has made in the same words, so that each source can be whole.
pub(crate) fn drop_repeated_declarations(statements: &mut Vec<Statement>, outlines: &Outlines) {
    let mut first_source = HashMap::new();
    statements.retain(|statement| {
        let span = match statement {
            Statement::Stream(stream) => stream.name.span,
            Statement::Timer(timer) => timer.name.span,
            Statement::Function(function) => function.name.span,
            Statement::Context(context) => context.name.span,
            Statement::Query(_) | Statement::Esper(_) => return true,
        };
        outlines.words(span).is_none_or(|words| *first_source.entry(words).or_insert(span.source) == span.source)
    });
}

/// Names after its source each query that would be known by its place in the whole program, which others can change.
pub(crate) fn name_queries(statements: &mut [Statement], sources: &[Source], outlines: &Outlines) {
    let (mut taken, mut counts) = (HashSet::new(), HashMap::<usize, usize>::new());
    let given = |statement: &Statement| match statement {
        Statement::Query(query) => query.name.clone(),
        Statement::Esper(esper) => esper.name.clone(),
        _ => None,
    };
    let given: HashSet<_> =
        statements.iter().filter_map(given).map(|name| (outlines.given_source(name.span), name.text)).collect();
    for statement in statements {
        let (name, written, span) = match statement {
            Statement::Query(query) => (&mut query.name, query.into.first().map(|into| &into.stream), query.span),
            Statement::Esper(esper) => {
                (&mut esper.name, esper.insert.as_ref().map(|insert| &insert.stream), esper.select.span)
            }
            _ => continue,
        };
        // The first to write a stream is named after that.
        if let Some(known) = name.as_ref().or(written.filter(|stream| !taken.contains(&stream.text))) {
            taken.insert(known.text.clone());
            continue;
        }
        let source = outlines.given_source(span);
        let mut names = std::iter::repeat_with(|| match *counts.entry(source).and_modify(|n| *n += 1).or_insert(1) {
            1 => sources[source].name.clone(),
            count => format!("{}.{count}", sources[source].name),
        });
        let is_free = |text: &String| !given.contains(&(source, text.clone()));
        let text = names.find(is_free).expect("there is no end to the names");
        taken.insert(text.clone());
        *name = Some(Name { text, span });
    }
}
