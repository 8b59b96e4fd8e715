//! The parts and timers of a program. Each is named by a digest of what it does, so equal ones are made once.

use std::collections::{BTreeMap, HashMap};

use itertools::Itertools;
use xxhash_rust::xxh3::xxh3_64;

use super::draft::{Draft, Operand, Piece, path, plain, set_conditions};
use crate::diagnostic::Span;
use crate::plan::END_TIME;
use crate::syntax::ast::{
    Alias, Expr, Into, Name, Operator, Part, Pattern, PatternKind, Query, Statement, Ties, Timer,
};

#[derive(Default)]
pub(super) struct Graph {
    parts: Vec<Query>,
    by_name: HashMap<String, usize>,
    timers: BTreeMap<String, Timer>,
}

/// A part as one query sees it.
pub(super) struct Sketch {
    query: Query,
    /// The part's name for each of that query's aliases.
    renamed: BTreeMap<String, String>,
}

fn rename(expr: &Expr, renamed: &BTreeMap<String, String>) -> Expr {
    let mut expr = expr.clone();
    expr.rewrite_paths(&mut |path| renamed.get(&path[0].text).into_iter().for_each(|new| path[0].text.clone_from(new)));
    expr
}

impl Sketch {
    /// The part whose rows are the matches of `operand` by itself.
    pub fn of_matches(draft: &Draft<'_>, operand: &Operand) -> Self {
        let Query { within, ties, partition_by, from, .. } = &draft.query;
        let mut sketch = Self::new(draft, &operand.pattern, draft.own_pieces(operand));
        (sketch.query.within, sketch.query.ties) = (*within, *ties);
        let events = operand.plain.iter().filter(|name| draft.alias(name).is_some_and(|alias| alias.clock.is_none()));
        let events: Vec<String> = events.map(|alias| sketch.renamed[alias].clone()).sorted().collect();
        for key in partition_by.iter().filter(|_| !events.is_empty()) {
            let field = Name { text: key.partition_path(from).join("."), span: key.span };
            let values =
                events.iter().map(|alias| path(&[&[&**alias], &key.partition_path(from)[..]].concat(), key.span));
            let coalesce = Operator::Call(Name { text: "coalesce".into(), span: key.span });
            let value = Expr::apply(coalesce, values.collect(), key.span);
            sketch.query.select.get_or_insert_default().push((value, Some(field.clone())));
            sketch.query.partition_by.push(field);
        }
        sketch.named(Into::new)
    }

    /// The part that has a row for each event that could end `operand`, and sends it `into` a stream.
    pub fn of_last_events(draft: &Draft<'_>, operand: &Operand, into: impl FnOnce(Name) -> Into) -> Self {
        let span = operand.pattern.span;
        let lasts = draft.query.from.iter().filter(|alias| operand.lasts.contains(&alias.name.text));
        let pattern =
            Pattern { kind: PatternKind::Either(lasts.map(|alias| plain(alias.name.clone())).collect()), span };
        let is_filter = |piece: &&Piece| match draft.named(&piece.expr).iter().exactly_one() {
            Ok(alias) => {
                operand.lasts.contains(alias)
                    && draft.is_simple(&piece.expr)
                    && piece.copy_for.as_ref().is_none_or(|other| other == alias)
            }
            Err(_) => false,
        };
        // A test that follows one that changes state must not keep matches from that one.
        let pieces = draft.pieces.iter().take_while(|piece| !draft.context.uses_state(&piece.expr));
        Self::new(draft, &pattern, pieces.filter(is_filter).cloned().collect()).named(into)
    }

    fn new(draft: &Draft<'_>, pattern: &Pattern, pieces: Vec<Piece>) -> Self {
        let (mut pattern, mut from, mut renamed) = (pattern.clone(), Vec::<Alias>::new(), BTreeMap::new());
        pattern.rewrite_aliases(&mut |name| {
            let new = renamed.entry(name.text.clone()).or_insert_with(|| {
                let new = Name { text: format!("e{}", from.len() + 1), span: name.span };
                from.extend(draft.alias(&name.text).map(|alias| Alias { name: new.clone(), ..alias.clone() }));
                new.text
            });
            name.text.clone_from(new);
        });
        let text = pattern.span.text(draft.context.sources).split_whitespace().join(" ");
        let mut query = Query::new(pattern.span, from, pattern);
        (query.select, query.part) = (Some(Vec::new()), Some(Part { text, functions: String::new() }));
        let pieces = pieces.iter().map(|Piece { expr, copy_for }| Piece {
            expr: rename(expr, &renamed),
            copy_for: copy_for.as_ref().map(|alias| renamed[alias].clone()),
        });
        let pieces: Vec<Piece> = pieces.unique_by(|piece| (piece.copy_for.clone(), piece.expr.canonical())).collect();
        let called = draft.context.functions_called(pieces.iter().map(|piece| &piece.expr));
        query.part.iter_mut().for_each(|part| part.functions = called.iter().map(|f| f.body.canonical()).join(";"));
        set_conditions(&mut query, pieces);
        Self { query, renamed }
    }

    fn named(mut self, into: impl FnOnce(Name) -> Into) -> Self {
        let query = &self.query;
        let mut into = into(Name { text: String::new(), span: query.span });
        let aliases = query.from.iter().map(|alias| (&alias.stream.text, alias.role, &alias.clock)).collect_vec();
        let pieces = query.condition.iter().flat_map(Expr::arguments).map(|piece| ("", piece.canonical()));
        let copies = query.copied_conditions.iter().map(|(alias, piece)| (alias.as_str(), piece.canonical()));
        let meaning = format!(
            "{} {aliases:?} {:?} {:?} {:?} {:?} {:?} {:?}",
            query.pattern.canonical(),
            pieces.chain(copies).sorted().collect_vec(),
            query.partition_by.iter().map(|key| &key.text).collect_vec(),
            query.within.map(|within| within.0),
            (query.ties == Ties::Ordered, query.ties == Ties::Extended),
            (&into.delay, into.split.as_ref().map(|split| split.count.0)),
            query.part.as_ref().map(|part| &part.functions),
        );
        let kind = if into.delay.is_some() { "moments" } else { "part" };
        into.stream.text = format!("{kind}#{:012x}", xxh3_64(meaning.as_bytes()) >> 16);
        (self.query.name, self.query.into) = (Some(into.stream.clone()), vec![into]);
        self
    }

    /// The stream of its rows.
    pub fn stream(&self) -> &Name {
        &self.query.into[0].stream
    }

    pub fn is_of_clocks(&self) -> bool {
        self.query.from.iter().all(|alias| alias.clock.is_some())
    }
}

impl Graph {
    pub fn has(&self, sketch: &Sketch) -> bool {
        self.by_name.contains_key(&sketch.stream().text)
    }

    pub fn add(&mut self, sketch: &Sketch) -> &mut Query {
        let at = *self.by_name.entry(sketch.stream().text.clone()).or_insert(self.parts.len());
        if at == self.parts.len() {
            self.parts.push(sketch.query.clone());
        }
        &mut self.parts[at]
    }

    /// Gives the part a column for `value`, which names its aliases alone. Returns that field of `carrier`.
    pub fn carry(&mut self, sketch: &Sketch, carrier: &str, value: &Expr) -> Expr {
        let value = rename(value, &sketch.renamed);
        let (name, span) = (value.canonical(), value.span);
        let columns = self.add(sketch).select.get_or_insert_default();
        if !columns.iter().any(|column| column.1.as_ref().is_some_and(|known| known.text == name)) {
            columns.push((value, Some(Name { text: name.clone(), span })));
        }
        path(&[carrier, &name], span)
    }

    /// A test of whether the match in `carrier` has `alias`.
    pub fn lacks(&mut self, sketch: &Sketch, carrier: &str, alias: &str, span: Span) -> Expr {
        Expr::apply(Operator::IsNull, vec![self.carry(sketch, carrier, &path(&[alias, END_TIME], span))], span)
    }

    pub fn add_timer(&mut self, timer: Timer) {
        self.timers.entry(timer.name.text.clone()).or_insert(timer);
    }

    pub fn into_statements(self) -> impl Iterator<Item = Statement> {
        let parts = self.parts.into_iter().map(|query| Statement::Query(Box::new(query)));
        self.timers.into_values().map(Statement::Timer).chain(parts)
    }
}
