//! Narrows each input stream to the fields that are read, and checks that the data has them.

use crate::analyze::{Catalog, quoting_help};
use crate::diagnostic::{Diagnostic, Span, nearest_name};
use crate::expr::{Expr, ExprKind};
use crate::plan::{EVERY_FIELD, Plan, Stream};
use crate::{Observed, Options};

pub(super) fn keep_read_fields(plan: &mut Plan, catalog: &Catalog, options: &Options, problems: &mut Vec<Diagnostic>) {
    let Plan { streams, feeds, .. } = plan;
    for (id, stream) in
        streams.iter_mut().enumerate().filter(|(_, stream)| stream.input.is_some() && !stream.is_written)
    {
        let mut for_each_use = |change: &mut dyn FnMut(&mut usize)| {
            for &reader in &stream.readers {
                let feed = &mut feeds[reader];
                for expr in feed.filter.iter_mut().chain(&mut feed.columns) {
                    expr.rewrite(&mut |leaf: &mut Expr| {
                        if let ExprKind::Field(_, column) = &mut leaf.kind {
                            change(column);
                        }
                    });
                }
            }
        };
        let mut is_read = vec![false; stream.fields.len()];
        for_each_use(&mut |column| is_read[*column] = true);
        let kept: Vec<usize> = (0..is_read.len()).filter(|&column| is_read[column]).collect();
        for_each_use(&mut |column| *column = kept.partition_point(|other| other < column));

        let details = &catalog.details[id];
        for (&column, span) in kept.iter().filter_map(|c| Some((c, details.field_spans.get(*c)?))) {
            match details.quoted_fields.iter().find(|quoted| quoted.0 == column) {
                Some(&(_, span)) => problems.extend(text_as_field(stream, column, span, options)),
                None => problems.extend(missing_field(stream, column, *span, options)),
            }
        }
        stream.fields = kept.iter().map(|&column| stream.fields[column].clone()).collect();
    }
}

/// A name in double quotes with no alias is more likely to be meant as text than to be a rare field.
fn text_as_field(stream: &Stream, column: usize, span: Span, options: &Options) -> Option<Diagnostic> {
    let (data, name) = (options.observed.get(&stream.name), &stream.fields[column].name);
    let problem = match data {
        Some(data) if data.types.contains_key(name) => return None,
        Some(Observed { names: Some(names), .. }) => {
            let error = Diagnostic::error(span, lacks(stream, name)).help(quoting_help(name));
            error.suggest(name, names.iter().map(String::as_str))
        }
        _ => Diagnostic::warning(span, format!("this is the field `{name}`, and not text")).help(quoting_help(name)),
    };
    let may_be_absent = data.is_none_or(|data| !data.has_header);
    Some(problem.help_if_any(may_be_absent.then(|| "if the field is meant, put its alias and a dot before it".into())))
}

fn lacks(stream: &Stream, field: &str) -> String {
    format!("the data of `{}` has no field `{field}`", stream.name)
}

/// A field that no row has is a mistake if there is a header or a similar name. Otherwise it may just be rare.
fn missing_field(stream: &Stream, column: usize, span: Span, options: &Options) -> Option<Diagnostic> {
    let (data, name) = (options.observed.get(&stream.name)?, &stream.fields[column].name);
    let names = data
        .names
        .as_ref()
        .filter(|_| !data.types.contains_key(name) && name != EVERY_FIELD && !stream.fields[column].is_lineage)?;
    let unused = || names.iter().map(String::as_str).filter(|known| !data.types.contains_key(*known));
    let message = lacks(stream, name);
    let problem = if data.has_header || nearest_name(name, unused()).is_some() {
        Diagnostic::error(span, message)
    } else {
        Diagnostic::warning(span, message).label("it is null in every event")
    };
    Some(problem.suggest(name, names.iter().map(String::as_str)))
}
