//! Where each statement is, what it is called, and a digest of its words. They are known even if it does not parse.

use std::collections::{BTreeSet, HashMap};

use xxhash_rust::xxh3::{Xxh3Default, xxh3_128};

use super::lexer::{Kind, Token};
use crate::diagnostic::Span;

struct Outline {
    span: Span,
    query: Option<String>,
    digest: u128,
    /// The names that may be of functions or contexts, in lower case.
    uses: Vec<String>,
}

/// The statements of a program.
#[derive(Default)]
pub(crate) struct Outlines {
    all: Vec<Outline>,
    /// In the order of each source's text.
    by_source: HashMap<usize, Vec<usize>>,
    /// The functions and contexts, by the last part of their names in lower case.
    definitions: HashMap<String, Vec<usize>>,
    /// For each source that is a text inside a model, the source of that model.
    pub(super) inside: HashMap<usize, usize>,
    /// The socket adaptors of the models.
    pub sockets: Vec<super::Socket>,
}

/// The parts of the dotted name that `tokens` start with.
fn dotted(tokens: &[Token<'_>]) -> Vec<String> {
    let dots = tokens.chunks(2).take_while(|pair| pair.get(1).is_some_and(|dot| dot.is("."))).count();
    tokens.iter().step_by(2).take(dots + 1).take_while(|token| token.is_name()).map(Token::unquoted).collect()
}

impl Outlines {
    pub(super) fn add(&mut self, tokens: &[Token<'_>]) {
        let Some(last) = tokens.iter().rposition(|token| token.kind != Kind::End && !token.is(";")) else { return };
        let (tokens, mut digest) = (&tokens[..=last], Xxh3Default::new());
        // Checkpoints hold these digests, so what goes into one is part of their format.
        for token in tokens {
            match token.kind {
                Kind::Word => digest.update(token.text.to_ascii_lowercase().as_bytes()),
                _ => digest.update(token.text.as_bytes()),
            }
            digest.update(&[0xFF]);
        }
        let created = |kinds: &[&str]| match tokens {
            [create, kind, rest @ ..] if create.is("create") && kind.is_any(kinds) => Some(dotted(rest)),
            _ => None,
        };
        if let Some(name) = created(&["function", "context"]).and_then(|mut parts| parts.pop()) {
            self.definitions.entry(name.to_lowercase()).or_default().push(self.all.len());
        }
        let annotation = tokens.windows(4).find(|at| at[0].is("@") && at[1].is("name") && at[3].kind == Kind::Text);
        let query = created(&["query"]).map(|parts| parts.join(".")).or(annotation.map(|at| at[3].unquoted()));
        let called = tokens.windows(2).filter(|pair| pair[1].is("(")).map(|pair| pair[0].unquoted());
        let contexts = (1..tokens.len()).filter(|&at| tokens[at - 1].is("context"));
        let uses = called.chain(contexts.filter_map(|at| dotted(&tokens[at..]).pop()));
        self.by_source.entry(tokens[0].span.source).or_default().push(self.all.len());
        self.all.push(Outline {
            span: tokens[0].span.to(tokens[last].span),
            query,
            digest: digest.digest128(),
            uses: uses.map(|name| name.to_lowercase()).collect(),
        });
    }

    fn around(&self, span: Span) -> Option<&Outline> {
        let of_source = self.by_source.get(&span.source)?;
        let after = of_source.partition_point(|&at| self.all[at].span.start <= span.start);
        Some(&self.all[of_source[after.checked_sub(1)?]])
    }

    /// Which of the sources that the compiler was given has `span`.
    pub fn given_source(&self, span: Span) -> usize {
        self.inside.get(&span.source).copied().unwrap_or(span.source)
    }

    /// A digest of the statement at `span` alone.
    pub fn words(&self, span: Span) -> Option<u128> {
        Some(self.around(span)?.digest)
    }

    /// The name that the query at `span` is given in the text.
    pub fn query_name(&self, span: Span) -> Option<&str> {
        self.around(span)?.query.as_deref()
    }

    /// A digest of the statement at `span`, with the functions and the context that it uses. Comments, spacing and
    /// the case of words have no part in it.
    pub fn definition(&self, span: Span) -> u128 {
        let (mut pending, mut digests) = (Vec::from_iter(self.around(span)), BTreeSet::new());
        while let Some(outline) = pending.pop() {
            if digests.insert(outline.digest) {
                let used = outline.uses.iter().filter_map(|name| self.definitions.get(name)).flatten();
                pending.extend(used.map(|&at| &self.all[at]));
            }
        }
        xxh3_128(&digests.into_iter().flat_map(u128::to_le_bytes).collect::<Vec<u8>>())
    }
}
