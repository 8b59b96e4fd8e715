//! Numbers as people write them: with a decimal comma, or with their thousands set apart.

use std::str::FromStr;

/// What stands between the whole part of a number and its fraction. The other mark may set thousands apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecimalMark {
    /// As in `1,234.5`.
    Point,
    /// As in `1.234,5`.
    Comma,
}

impl FromStr for DecimalMark {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        crate::choose(name, [("point", Self::Point), ("comma", Self::Comma)]).ok_or("expected point or comma")
    }
}

impl DecimalMark {
    /// `text` as a program would write it, if it is a number with this mark.
    pub(crate) fn plain(self, text: &[u8]) -> Option<Vec<u8>> {
        let (mark, other) = if self == Self::Point { ('.', ',') } else { (',', '.') };
        let signed = |(written, sign): (&str, &'static str)| Some((sign, text.strip_prefix(written.as_bytes())?));
        let (sign, unsigned) = [("-", "-"), ("−", "-")].into_iter().find_map(signed).unwrap_or(("", text));
        let unsigned = str::from_utf8(unsigned).ok().filter(|text| text.starts_with(|c: char| c.is_ascii_digit()))?;
        let (whole, fraction) = unsigned.split_once(mark).map_or((unsigned, None), |parts| (parts.0, Some(parts.1)));

        let separator = whole.chars().find(|&c| [other, ' ', '\u{a0}', '\u{202f}', '\'', '’'].contains(&c));
        let groups = whole.split(separator.unwrap_or(other));
        let fits = |(index, group): (usize, &str)| {
            let has_length = match index {
                0 => separator.is_none() || (group.len() <= 3 && !group.starts_with('0')),
                _ => group.len() == 3,
            };
            has_length && group.bytes().all(|byte| byte.is_ascii_digit())
        };
        if !groups.clone().enumerate().all(fits) {
            return None;
        }
        let mut plain: Vec<u8> = [sign].into_iter().chain(groups).flat_map(str::bytes).collect();
        if let Some(fraction) = fraction {
            plain.push(b'.');
            plain.extend_from_slice(fraction.as_bytes());
            crate::cell::double(&plain).filter(|_| !fraction.is_empty())?;
        }
        Some(plain)
    }
}

/// A quick test that most text fails, and every number passes that differs from how a program would write it.
#[inline]
pub(crate) fn may_be_localized(text: &[u8]) -> bool {
    let is_mark = |byte: &u8| matches!(byte, b',' | b'.' | b' ' | b'\'' | 0x80..);
    let is_plain = |byte: &u8| matches!(byte, b'0'..=b'9' | b'-' | b'+' | b'e' | b'E');
    text.iter().all(|byte| is_plain(byte) || is_mark(byte)) && text.iter().any(is_mark)
}

/// `text` as a program would write it. With no `mark`, it must be the same number with both, or one with just one.
pub(crate) fn plain(text: &[u8], mark: Option<DecimalMark>) -> Option<Vec<u8>> {
    match mark {
        Some(DecimalMark::Point) if crate::cell::double(text).is_some() => Some(text.to_vec()),
        Some(mark) => mark.plain(text),
        None => match (plain(text, Some(DecimalMark::Point)), DecimalMark::Comma.plain(text)) {
            (Some(a), Some(b)) if a != b => None,
            (a, b) => a.or(b),
        },
    }
}
