//! The probes of what drops duplicates before a query sees them. Each runs in a program that lacks one such clause.

use itertools::Itertools;

use super::setting::Setting;
use super::sodsql::of_stream;
use super::{Clause, Deduplication, Gate, Obstacle, Trial};
use crate::syntax::ast::{Name, Statement, Stream};

/// `base` is the query with nothing relaxed.
pub(super) fn deduplications(setting: Setting<'_>, base: &Trial) -> Vec<Deduplication> {
    let deduplication = |node: &Name, stream: &Name, clause: Clause, amendment: (usize, Statement)| {
        let (after, amendment) = (Trial::of(Statement::Query(Box::new(of_stream(stream)))), Some(amendment));
        let gate = Gate { before: Trial { amendment: amendment.clone(), ..after.clone() }, after };
        let trial = Trial { obstacle: Some(Obstacle::Duplicates), clause: Some(clause), amendment, ..base.clone() };
        Deduplication { node: node.text.clone(), trial, gate }
    };
    let mut all = Vec::new();
    for (at, statement) in setting.inquiry.statements.iter().enumerate() {
        if let Statement::Stream(stream @ Stream { name, deduplicate: Some(key), .. }) = statement {
            let by =
                if key.is_empty() { String::new() } else { format!(" BY {}", key.iter().map(|f| &f.text).join(", ")) };
            let clause = setting.clause_called(format!("DEDUPLICATE{by}"), key.first().unwrap_or(name).span);
            let without = Statement::Stream(Stream { deduplicate: None, ..stream.clone() });
            all.push(deduplication(name, name, clause, (at, without)));
        }
    }
    for (at, statement, checked) in setting.inquiry.queries() {
        let Statement::Query(query) = statement else { continue };
        for (number, into) in query.into.iter().enumerate().filter(|into| into.1.exactly_once) {
            let clause = setting.clause_called(format!("the WATERMARK of INTO {}", into.stream.text), into.stream.span);
            let mut without = query.clone();
            without.into[number].exactly_once = false;
            all.push(deduplication(&checked.name, &into.stream, clause, (at, Statement::Query(without))));
        }
    }
    all
}
