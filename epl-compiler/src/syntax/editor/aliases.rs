//! What an edit of a pattern changes in the other clauses of its query.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::highlight::is_keyword;
use super::patch::Patch;
use super::steps::Step;
use super::words::Tokens;
use crate::diagnostic::Span;
use crate::syntax::ast::{Alias, Expr, ExprKind, Name, Operator, Query};
use crate::syntax::lexer::{Kind, Lexer};

/// The `WITHIN` that a query gets with its second step, since it cannot do without one.
const FIRST_WITHIN: &str = "WITHIN 1 min";

/// `name` as it is written, in quotes if it needs them.
pub(super) fn spelt(name: &str, may_have_dots: bool) -> String {
    let is_plain = |part: &str| {
        let token = Lexer::new(0, part).next(&mut Vec::new());
        token.is_some_and(|token| token.kind == Kind::Word && token.text == part) && !is_keyword(part)
    };
    let is_plain = if may_have_dots { name.split('.').all(is_plain) } else { is_plain(name) };
    if is_plain { name.into() } else { format!("\"{}\"", name.replace('"', "\"\"")) }
}

fn declaration(alias: &Alias) -> Span {
    let (name, stream) = (alias.name.span, alias.stream.span);
    name.min(stream).to(name.max(stream))
}

/// A query, with what its edits need to know.
pub(super) struct Clauses<'a> {
    pub query: &'a Query,
    pub root: &'a Step,
    /// The names of the program's reference tables.
    pub tables: Vec<&'a str>,
}

impl Clauses<'_> {
    fn alias(&self, name: &str) -> Result<&Alias, String> {
        self.query.from.iter().find(|alias| alias.name.text == name).ok_or_else(|| format!("`{name}` is not in FROM"))
    }

    fn paths(&self) -> Vec<&[Name]> {
        let (query, mut paths) = (self.query, Vec::new());
        let expressions = query.select.iter().flatten().map(|item| &item.0).chain(&query.group_by);
        expressions.chain(&query.condition).for_each(|expr| expr.visit(&mut |expr| paths.extend(expr.as_path())));
        paths
    }

    /// The keys of `PARTITION BY` and `THROTTLE` that start with `alias` and a dot.
    fn keys_of(&self, alias: &str) -> impl Iterator<Item = &Name> {
        let keys = self.query.partition_by.iter().chain(self.query.throttle.iter().flat_map(|throttle| &throttle.by));
        keys.filter(move |key| key.text.split_once('.').is_some_and(|(first, _)| first == alias))
    }

    /// The names that a new alias would be mistaken for.
    fn taken(&self) -> BTreeSet<&str> {
        let declared = self.query.from.iter().map(|alias| &*alias.name.text);
        let steps = self.root.events().into_iter().filter_map(|event| event.alias.as_deref());
        let keys = self.query.partition_by.iter().filter_map(|key| Some(key.text.split_once('.')?.0));
        declared.chain(steps).chain(keys).chain(self.paths().into_iter().map(|path| &*path[0].text)).collect()
    }

    pub fn rename(&self, patch: &mut Patch<'_>, old: &str, new: &str) -> Result<(), String> {
        if new.is_empty() {
            return Err("an alias needs a name".into());
        } else if new != old && self.taken().contains(new) {
            return Err(format!("this query uses the name `{new}` already"));
        }
        let (words, new, alias) = (patch.words, spelt(new, false), self.alias(old)?);
        if alias.name.span == alias.stream.span {
            patch.insert(alias.stream.span.end, format!(" {new}"));
        } else {
            patch.replace(alias.name.span.start..alias.name.span.end, &new);
        }
        let steps = self.root.events().into_iter().filter(|event| event.alias.as_deref() == Some(old));
        let paths = self.paths().into_iter().filter(|path| path[0].text == old).map(|path| words.of(path[0].span));
        let keys = self.keys_of(old).map(|key| words.of(key.span)).filter(|tokens| tokens.len() > 1);
        for tokens in steps.map(|event| event.body.clone()).chain(paths).chain(keys) {
            patch.replace(words.bytes(tokens.start..tokens.start + 1), &new);
        }
        Ok(())
    }

    pub fn set_stream(&self, patch: &mut Patch<'_>, alias: &str, stream: &str) -> Result<(), String> {
        let (alias, mut text) = (self.alias(alias)?, Self::stream(stream)?);
        if alias.name.span == alias.stream.span {
            text = format!("{text} {}", spelt(&alias.name.text, false));
        }
        patch.replace(alias.stream.span.start..alias.stream.span.end, text);
        Ok(())
    }

    fn stream(name: &str) -> Result<String, String> {
        if name.is_empty() { Err("a step needs a stream".into()) } else { Ok(spelt(name, true)) }
    }

    /// Adds an alias of `stream` to `FROM`, in the style of the last, and gives its name.
    pub fn declare(&self, patch: &mut Patch<'_>, stream: &str) -> Result<String, String> {
        let (words, stream, taken) = (patch.words, Self::stream(stream)?, self.taken());
        let mut names = ('a'..='z').map(String::from).chain((1..).map(|number| format!("e{number}")));
        let name = names.find(|name| !taken.contains(&**name)).expect("the names do not end");
        match self.query.from.last() {
            Some(last) => {
                let has_colon = last.name.span.start < last.stream.span.start;
                let new = if has_colon { format!("{name}:{stream}") } else { format!("{stream} {name}") };
                patch.insert(declaration(last).end, format!(", {new}"));
            }
            None => patch.insert(words.tokens[self.root.outer.start - 1].span.start, format!("FROM {stream} {name} ")),
        }
        // A field needs no alias only while there is just one.
        if let [only] = &self.query.from[..] {
            let is_field = |name: &Name| name.text != only.name.text && !self.tables.contains(&&*name.text);
            for path in self.paths().into_iter().filter(|path| path.len() == 1 && is_field(&path[0])) {
                patch.insert(path[0].span.start, format!("{}.", spelt(&only.name.text, false)));
            }
        }
        Ok(name)
    }

    pub fn ensure_within(&self, patch: &mut Patch<'_>) {
        let (query, words) = (self.query, patch.words);
        if query.within.is_none() {
            let end =
                query.condition.as_ref().or(query.group_by.last()).map_or(query.pattern.span, |expr| expr.span).end;
            let has_lines = words.text[query.span.start..end].contains('\n');
            patch.insert(end, format!("{}{FIRST_WITHIN}", if has_lines { "\n" } else { " " }));
        }
    }

    /// Takes `gone` out of `FROM`, with the columns, groups, conditions and `THROTTLE` keys that name them. Gives the
    /// text of those.
    pub fn forget(&self, patch: &mut Patch<'_>, gone: &BTreeSet<&str>) -> Vec<String> {
        let (query, words, mut dropped) = (self.query, patch.words, Vec::new());
        let names_one =
            |expr: &Expr| expr.any(&mut |inner| inner.as_path().is_some_and(|path| gone.contains(&*path[0].text)));
        let item = |expr: &Expr| (words.of(expr.span), names_one(expr));
        let column = |(expr, name): &(Expr, Option<Name>)| {
            (words.of(name.as_ref().map_or(expr.span, |name| expr.span.to(name.span))), names_one(expr))
        };
        let declared = |alias: &Alias| (words.of(declaration(alias)), gone.contains(&*alias.name.text));
        let conditions = query.condition.iter().flat_map(|condition| match &condition.kind {
            ExprKind::Apply(Operator::And, pieces) if !pieces.iter().all(names_one) => &pieces[..],
            _ => std::slice::from_ref(condition),
        });
        let throttle_key = |key: &Name| {
            let is_its_column = |(expr, name): &(Expr, Option<Name>)| {
                name.as_ref().is_some_and(|name| name.text == key.text) && names_one(expr)
            };
            let is_field = key.text.split_once('.').is_some_and(|(alias, _)| gone.contains(alias));
            (words.of(key.span), is_field || query.select.iter().flatten().any(is_its_column))
        };
        // Each list, with the number of keywords that go if it is left empty.
        let lists: [(Vec<(Tokens, bool)>, usize); 5] = [
            (query.from.iter().map(declared).collect(), 1),
            (query.select.iter().flatten().map(column).collect(), 0),
            (query.group_by.iter().map(item).collect(), 2),
            (conditions.map(item).collect(), 1),
            (query.throttle.iter().flat_map(|throttle| &throttle.by).map(throttle_key).collect(), 1),
        ];
        for (at, (items, keywords)) in lists.iter().enumerate().filter(|(_, list)| !list.0.is_empty()) {
            let all = items[0].0.start - keywords..items[items.len() - 1].0.end;
            match (items.iter().all(|item| item.1), keywords) {
                (false, _) => patch.remove_items(items),
                (true, 0) => patch.respell(words.bytes(all), "*"),
                (true, _) => patch.remove(all),
            }
            let texts =
                items.iter().filter(|item| item.1 && at > 0).map(|item| &words.text[words.bytes(item.0.clone())]);
            dropped.extend(texts.map(|text| text.split_whitespace().join(" ")));
        }
        // `a.id` is the same key as `id` only while `a` is an alias.
        for key in
            gone.iter().flat_map(|alias| self.keys_of(alias)).filter(|key| key.span.end <= query.pattern.span.start)
        {
            if let [alias, _, field, ..] = words.tokens[words.of(key.span)] {
                patch.respell(alias.span.start..field.span.start, "");
            }
        }
        dropped
    }
}
