//! The tokens of a whole text, and the way from bytes to tokens and back.

use std::ops::Range;

use crate::diagnostic::Span;
use crate::syntax::dialect::segments;
use crate::syntax::lexer::{Kind, Token, is_space};

/// Positions in [`Words::tokens`].
pub(super) type Tokens = Range<usize>;

pub(super) struct Words<'a> {
    pub text: &'a str,
    /// A model in XML has none.
    pub tokens: Vec<Token<'a>>,
    pub statements: Vec<Tokens>,
}

impl<'a> Words<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut words = Self { text, tokens: Vec::new(), statements: Vec::new() };
        if !crate::syntax::is_model(text) {
            for segment in segments(0, text, &mut Vec::new()) {
                let first = words.tokens.len();
                words.tokens.extend(segment.tokens.into_iter().filter(|token| token.kind != Kind::End));
                words.statements.push(first..words.tokens.len());
            }
        }
        words
    }

    /// The tokens that start in `bytes`.
    pub fn within(&self, bytes: Range<usize>) -> Tokens {
        let before = |byte| self.tokens.partition_point(|token| token.span.start < byte);
        before(bytes.start)..before(bytes.end)
    }

    pub fn of(&self, span: Span) -> Tokens {
        self.within(span.start..span.end)
    }

    /// The bytes of `tokens`, of which there is at least one.
    pub fn bytes(&self, tokens: Tokens) -> Range<usize> {
        self.tokens[tokens.start].span.start..self.tokens[tokens.end - 1].span.end
    }

    /// The statement that `span` is in, if it is in this text.
    pub fn statement_at(&self, span: Span) -> Option<Tokens> {
        let token = (span.source == 0).then(|| self.of(span).start)?;
        self.statements.get(self.statements.partition_point(|tokens| tokens.end <= token)).cloned()
    }

    /// What lies before, between and after the tokens of `bytes`: spaces and comments.
    pub fn gaps(&self, bytes: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let spans = self.tokens[self.within(bytes.clone())].iter().map(|token| token.span);
        let starts = [bytes.start].into_iter().chain(spans.clone().map(|span| span.end));
        starts.zip(spans.map(|span| span.start).chain([bytes.end])).map(|(start, end)| start..end)
    }

    pub fn is_comment(&self, gap: Range<usize>) -> bool {
        !self.text[gap].chars().all(is_space)
    }

    /// `tokens` without the parentheses that enclose all of them.
    pub fn peeled(&self, mut tokens: Tokens) -> Tokens {
        while tokens.len() > 2 && self.tokens[tokens.start].is("(") {
            let mut depth = 0;
            let closes = |&at: &usize| {
                depth += i32::from(self.tokens[at].is("(")) - i32::from(self.tokens[at].is(")"));
                depth == 0
            };
            if tokens.clone().find(closes) != Some(tokens.end - 1) {
                break;
            }
            tokens = tokens.start + 1..tokens.end - 1;
        }
        tokens
    }
}
