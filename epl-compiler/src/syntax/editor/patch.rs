//! Changes to a text that lose none of its comments.

use std::ops::Range;

use unicode_ident::is_xid_continue;

use super::words::{Tokens, Words};
use crate::syntax::lexer::is_space;

pub(super) struct Patch<'a> {
    pub words: &'a Words<'a>,
    /// They do not overlap.
    changes: Vec<(Range<usize>, String)>,
}

impl<'a> Patch<'a> {
    pub fn new(words: &'a Words<'a>) -> Self {
        Self { words, changes: Vec::new() }
    }

    pub fn insert(&mut self, byte: usize, text: impl Into<String>) {
        self.replace(byte..byte, text);
    }

    pub fn replace(&mut self, bytes: Range<usize>, text: impl Into<String>) {
        self.changes.push((bytes, text.into()));
    }

    /// Puts `text` in place of the tokens in `bytes`. Comments among them stay, and so does a line break unless
    /// `text` is empty.
    pub fn respell(&mut self, bytes: Range<usize>, text: &str) {
        let words = self.words;
        let old = words.tokens[words.within(bytes.clone())].iter().flat_map(|token| token.text.chars());
        if old.eq(text.chars().filter(|&c| c != ' ')) && (!text.is_empty() || bytes.is_empty()) {
            return;
        }
        let gaps: Vec<Range<usize>> = words.gaps(bytes.clone()).collect();
        let mut kept: Vec<&Range<usize>> = gaps.iter().filter(|&gap| words.is_comment(gap.clone())).collect();
        if kept.is_empty() && !text.is_empty() {
            kept.extend(gaps.iter().find(|&gap| words.text[gap.clone()].contains('\n')));
        }
        let mut pieces: Vec<&str> = kept.iter().map(|&gap| &words.text[gap.clone()]).collect();
        let (has_lead, last) = (kept.first() == Some(&&gaps[0]), pieces.len());
        let text = if has_lead { text.trim_start() } else { text };
        pieces.insert(usize::from(has_lead), if last > usize::from(has_lead) { text.trim_end() } else { text });
        let new = pieces.concat();
        // The break after a comment would leave an empty line.
        let is_at_break = words.text[bytes.end..].starts_with(['\n', '\r']);
        self.replace(bytes, if is_at_break { new.trim_end_matches(is_space) } else { &new });
    }

    /// Takes those of a list's `items` out that are marked, with their separators. At least one is not marked.
    pub fn remove_items(&mut self, items: &[(Tokens, bool)]) {
        let mut previous_end = None;
        let runs: Vec<_> = items.chunk_by(|a, b| a.1 == b.1).collect();
        for (at, run) in runs.iter().enumerate() {
            let bytes = self.words.bytes(run[0].0.start..run[run.len() - 1].0.end);
            match (run[0].1, previous_end) {
                (false, _) => previous_end = Some(bytes.end),
                (true, Some(end)) => self.respell(end..bytes.end, ""),
                (true, None) => self.respell(bytes.start..self.words.bytes(runs[at + 1][0].0.clone()).start, ""),
            }
        }
    }

    /// Takes `tokens` out, with the space before them.
    pub fn remove(&mut self, tokens: Tokens) {
        self.respell(self.words.tokens[tokens.start - 1].span.end..self.words.bytes(tokens).end, "");
    }

    /// Changes at one byte come in the order in which they were made.
    pub fn apply(mut self) -> String {
        self.changes.sort_by_key(|change| (change.0.start, change.0.end));
        let (old, mut new, mut done) = (self.words.text, String::new(), 0);
        let mut append = |piece: &str| {
            // Two words that only a parenthesis kept apart.
            if new.ends_with(is_xid_continue) && piece.starts_with(is_xid_continue) {
                new.push(' ');
            }
            new.push_str(piece);
        };
        for (bytes, text) in &self.changes {
            append(&old[done..bytes.start]);
            append(text);
            done = bytes.end;
        }
        append(&old[done..]);
        new
    }
}
