//! Checks JSON text and finds where its values lie, without building any. `serde_json` takes three times as long to do
//! that, and refuses the `NaN` and `Infinity` that Python writes.

use std::borrow::Cow;
use std::ops::Range;

use serde::de::IgnoredAny;
use wide::u8x16;

use super::DEEPEST;

/// A place in some text. Each method gives `None` if the text there is not what it reads.
pub(super) struct Scanner<'a> {
    text: &'a [u8],
    at: usize,
}

impl<'a> Scanner<'a> {
    /// Runs `read`, which must leave nothing of `text` but spaces.
    #[inline(always)]
    pub fn whole(text: &'a [u8], read: impl FnOnce(&mut Self) -> Option<()>) -> Option<()> {
        let mut scanner = Self { text, at: 0 };
        read(&mut scanner)?;
        scanner.peek().is_none().then_some(())
    }

    /// The next byte that is not a space.
    #[inline(always)]
    pub fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.text.get(self.at)? {
                b' ' | b'\t' | b'\r' | b'\n' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    #[inline(always)]
    fn eat(&mut self, byte: u8) -> bool {
        let is_next = self.text.get(self.at) == Some(&byte) || self.peek() == Some(byte);
        if is_next {
            self.at += 1;
        }
        is_next
    }

    /// Runs `read`, and gives where the text that it read lies.
    #[inline(always)]
    pub fn span(&mut self, read: impl FnOnce(&mut Self) -> Option<()>) -> Option<Range<usize>> {
        self.peek()?;
        let start = self.at;
        read(self).map(|()| start..self.at)
    }

    /// Reads an object. `value` is given each name, and must read what follows it.
    #[inline(always)]
    pub fn object(&mut self, mut value: impl FnMut(&mut Self, Cow<'a, [u8]>) -> Option<()>) -> Option<()> {
        self.sequence(
            *b"{}",
            #[inline(always)]
            |scanner| {
                scanner.eat(b'"').then_some(())?;
                let (start, has_escapes) = (scanner.at, scanner.rest_of_string()?);
                let name = match has_escapes {
                    true => super::unescape(&scanner.text[start - 1..scanner.at]).ok()?,
                    false => Cow::Borrowed(&scanner.text[start..scanner.at - 1]),
                };
                scanner.eat(b':').then_some(())?;
                value(scanner, name)
            },
        )
    }

    /// Reads items with commas between them, inside a pair of brackets.
    #[inline(always)]
    pub fn sequence(&mut self, [open, close]: [u8; 2], mut item: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        self.eat(open).then_some(())?;
        if self.eat(close) {
            return Some(());
        }
        loop {
            item(self)?;
            if !self.eat(b',') {
                return self.eat(close).then_some(());
            }
        }
    }

    /// Reads any value, which is inside `depth` others.
    #[inline(always)]
    pub fn value(&mut self, depth: usize) -> Option<()> {
        match self.peek()? {
            b'"' => {
                self.at += 1;
                self.rest_of_string().map(drop)
            }
            b'0'..=b'9' => self.number(),
            _ => self.other_value(depth),
        }
    }

    fn other_value(&mut self, depth: usize) -> Option<()> {
        match self.text[self.at..] {
            // `serde_json` does it without recursion.
            [b'{' | b'[', ..] if depth >= DEEPEST => {
                let mut values = serde_json::Deserializer::from_slice(&self.text[self.at..]).into_iter::<IgnoredAny>();
                values.next()?.ok()?;
                self.at += values.byte_offset();
                Some(())
            }
            [b'{', ..] => self.object(|scanner, _| scanner.value(depth + 1)),
            [b'[', ..] => self.sequence(*b"[]", |scanner| scanner.value(depth + 1)),
            [b'-', b'0'..=b'9', ..] => {
                self.at += 1;
                self.number()
            }
            ref rest => {
                let words = ["null", "true", "false", "NaN", "Infinity", "-Infinity"];
                words.iter().find(|word| rest.starts_with(word.as_bytes())).map(|word| self.at += word.len())
            }
        }
    }

    #[inline(always)]
    fn number(&mut self) -> Option<()> {
        if !self.skip_one_of(b"0") {
            self.digits()?;
        }
        if self.skip_one_of(b".") {
            self.digits()?;
        }
        if self.skip_one_of(b"eE") {
            self.skip_one_of(b"+-");
            self.digits()?;
        }
        Some(())
    }

    #[inline(always)]
    fn skip_one_of<const N: usize>(&mut self, bytes: &[u8; N]) -> bool {
        let is_next = self.text.get(self.at).is_some_and(|next| bytes.iter().any(|byte| byte == next));
        if is_next {
            self.at += 1;
        }
        is_next
    }

    #[inline(always)]
    fn digits(&mut self) -> Option<()> {
        let count = self.text[self.at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        (count > 0).then(|| self.at += count)
    }

    /// Reads from after a string's opening quote, and tells whether it has escapes.
    #[inline(always)]
    fn rest_of_string(&mut self) -> Option<bool> {
        let mut has_escapes = false;
        loop {
            self.skip_plain_characters();
            self.at += match self.text[self.at..] {
                [b'"', ..] => {
                    self.at += 1;
                    return Some(has_escapes);
                }
                [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
                [b'\\', b'u', a, b, c, d, ..] if [a, b, c, d].iter().all(u8::is_ascii_hexdigit) => 6,
                _ => return None,
            };
            has_escapes = true;
        }
    }

    /// Stops at a quote, a backslash or a control character.
    #[inline(always)]
    fn skip_plain_characters(&mut self) {
        while let Some(&lanes) = self.text[self.at..].first_chunk() {
            let lanes = u8x16::from_array(lanes);
            let is = |byte| lanes.simd_eq(u8x16::splat(byte));
            let stops = (is(b'"') | is(b'\\') | lanes.min(u8x16::splat(0x1f)).simd_eq(lanes)).to_bitmask();
            if stops != 0 {
                return self.at += stops.trailing_zeros() as usize;
            }
            self.at += 16;
        }
        self.at += self.text[self.at..].iter().take_while(|byte| !matches!(byte, b'"' | b'\\' | ..0x20)).count();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_accepts_what_serde_json_does() {
        let sound =
            r#"{"a": [1, -0.5e+3, true, null, {}, []], "b":"a long text \" \\ \u00e9 é","c":{"d":false,"e":0}}"#;
        let (rng, alphabet, mut accepted) = (&mut fastrand::Rng::with_seed(1), b"{}[]\",:\\ \t\x01-+.0eEu1", 0);
        for _ in 0..50_000 {
            let mut text = sound.as_bytes().to_vec();
            for _ in 0..rng.usize(1..3) {
                let (at, new) = (rng.usize(..text.len()), alphabet[rng.usize(..alphabet.len())]);
                text.splice(at..at + rng.usize(..2), rng.bool().then_some(new));
            }
            let is_sound = Scanner::whole(&text, |scanner| scanner.value(rng.usize(..2) * (DEEPEST - 1))).is_some();
            assert_eq!(is_sound, serde_json::from_slice::<IgnoredAny>(&text).is_ok(), "{}", text.escape_ascii());
            accepted += usize::from(is_sound);
        }
        assert!((5_000..45_000).contains(&accepted));
    }
}
