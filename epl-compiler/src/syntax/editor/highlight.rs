//! The colour of each token. It goes by the tokens around, so that a statement keeps its colours while it is typed.

use std::collections::HashMap;
use std::ops::Range;

use serde::Serialize;

use super::words::Words;
use crate::syntax::ast::{FieldType, Statement};
use crate::syntax::lexer::{Kind, Token};
use crate::time;

/// What a stretch of text is.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Colour {
    /// A keyword.
    Keyword,
    /// A function, a composite operator or a type.
    Function,
    /// An alias of a SODSQL query.
    Alias,
    /// A number, or the unit of a duration.
    Number,
    /// Text in quotes.
    Text,
    /// Comments, with the spaces around them.
    Comment,
}

const KEYWORDS: &str = "and as batchmode between by case create deadline deduplicate define distinct else escape \
    every exists extended false from group having in insert into irstream is istream join like match_recognize \
    measures not null on or ordered outer partition pattern regexp rstream select then throttle true unidirectional \
    until watermark when where while within";

/// Keywords that are good names too. They count in capitals, or after one of the keywords that bring them.
const ALSO_NAMES: &str = "after all asc burst context delay desc end events first full function inner key last left \
    limit only order output per query rate right schema snapshot split start stream table time timer";

fn is_among(word: &str, list: &str) -> bool {
    list.split(' ').any(|known| known.eq_ignore_ascii_case(word))
}

pub(super) fn is_keyword(word: &str) -> bool {
    is_among(word, KEYWORDS)
}

pub(super) fn colours(words: &Words<'_>, statements: &[Statement]) -> Vec<(Range<usize>, Colour)> {
    let mut aliases: HashMap<usize, Vec<&str>> = HashMap::new();
    for statement in statements {
        if let Statement::Query(query) = statement
            && let Some(tokens) = words.statement_at(query.span)
        {
            aliases.insert(tokens.start, query.from.iter().map(|alias| &*alias.name.text).collect());
        }
    }
    let mut colours = Vec::new();
    for statement in &words.statements {
        let (tokens, aliases) = (&words.tokens[statement.clone()], aliases.get(&statement.start));
        colours.extend(tokens.iter().enumerate().filter_map(|(at, token)| {
            Some((token.span.start..token.span.end, colour(tokens, at, aliases.map_or(&[], |aliases| aliases))?))
        }));
    }
    if !crate::syntax::is_model(words.text) {
        let comments = words.gaps(0..words.text.len()).filter(|gap| words.is_comment(gap.clone()));
        colours.extend(comments.map(|gap| (gap, Colour::Comment)));
    }
    colours.sort_by_key(|entry| entry.0.start);
    colours
}

fn colour(statement: &[Token<'_>], at: usize, aliases: &[&str]) -> Option<Colour> {
    let (token, previous) = (statement[at], statement[..at].last());
    let follows = |words: &[&str]| previous.is_some_and(|previous| previous.is_any(words));
    let precedes = |words: &[&str]| statement.get(at + 1).is_some_and(|next| next.is_any(words));
    let is_meant_as_keyword =
        || !token.text.contains(char::is_lowercase) || follows(&["create", "output"]) || precedes(&["by", "every"]);
    let declares_fields = || statement.get(1).is_some_and(|kind| kind.is_any(&["stream", "table", "schema"]));
    Some(match token.kind {
        Kind::Number => Colour::Number,
        Kind::Text => Colour::Text,
        _ if !token.is_name() || follows(&["."]) => return None,
        _ if !aliases.is_empty() && aliases.contains(&&*token.unquoted()) => Colour::Alias,
        _ if token.kind == Kind::QuotedName || precedes(&["."]) => return None,
        _ if previous.is_some_and(|previous| previous.kind == Kind::Number) && time::unit(token.text).is_some() => {
            Colour::Number
        }
        _ if is_keyword(token.text) || (is_among(token.text, ALSO_NAMES) && is_meant_as_keyword()) => Colour::Keyword,
        _ if declares_fields() => {
            return FieldType::named(token.text).filter(|_| !follows(&["(", ","])).map(|_| Colour::Function);
        }
        _ if precedes(&["("]) => Colour::Function,
        _ => return None,
    })
}
