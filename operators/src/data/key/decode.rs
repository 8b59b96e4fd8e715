//! Keys back to values. A snapshot stores the values, so the encoding of keys is free to change.

use std::borrow::Borrow;

use compact_str::CompactString;
use epl_compiler::Value;

use super::{BOOLEAN, Bytes, CLOSE, DOUBLE, INT, LIST, MAP, NULL, SEPARATOR, encode_part};

/// Takes one value, and the separator after it if there is one.
fn part(bytes: &mut &[u8]) -> Value {
    let (length, value) = match **bytes {
        [NULL, ..] => (1, Value::Null),
        [BOOLEAN, flag, ..] => (2, Value::Boolean(flag != 0)),
        [tag @ (INT | DOUBLE), length, ref rest @ ..] => {
            let bits = rest[..usize::from(length)].iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
            (2 + usize::from(length), if tag == INT { Value::Int(bits as i64) } else { f64::from_bits(bits).into() })
        }
        [tag @ (LIST | MAP), ..] => {
            *bytes = &bytes[1..];
            let items: Vec<Value> = std::iter::from_fn(|| (bytes[0] != CLOSE).then(|| part(bytes))).collect();
            let entries = items.chunks_exact(2).map(|entry| (entry[0].to_text(), entry[1].clone()));
            (1, if tag == MAP { Value::Map(entries.collect()) } else { Value::List(items.into()) })
        }
        _ => {
            let length = bytes.iter().position(|&byte| byte == SEPARATOR).unwrap_or(bytes.len());
            (length, Value::Text(CompactString::from_utf8_lossy(&bytes[..length])))
        }
    };
    *bytes = bytes.get(length + 1..).unwrap_or_default();
    value
}

/// The values of a key that [`encode_part`] has written.
pub(crate) fn parts(mut bytes: &[u8]) -> Vec<Value> {
    std::iter::from_fn(|| (!bytes.is_empty()).then(|| part(&mut bytes))).collect()
}

pub(crate) fn of_parts<B: Bytes + Default>(values: impl IntoIterator<Item = impl Borrow<Value>>) -> B {
    let mut bytes = B::default();
    values.into_iter().for_each(|value| encode_part(value.borrow(), &mut bytes));
    bytes
}

/// The values of a key that [`Keys`](super::Keys) has made of `width` columns.
pub(crate) fn cells(mut bytes: &[u8], width: usize) -> Vec<Value> {
    (0..width).map(|_| part(&mut bytes)).collect()
}

pub(crate) fn of_cells(values: &[Value]) -> Box<[u8]> {
    super::of_values(values)[..].into()
}

#[cfg(test)]
mod tests {
    use epl_compiler::Type;

    use super::super::Keys;
    use super::*;
    use crate::data::Column;

    #[test]
    fn every_kind_of_value_comes_back() {
        let map = Value::Map([("".into(), Value::Null), ("b".into(), vec![255.into()].into())].into());
        let nested = vec!["".into(), map, Vec::new().into()].into();
        let all: [Value; 9] =
            [Value::Null, true.into(), 0.into(), (-1).into(), 0.5.into(), "".into(), "é".into(), nested, 254.into()];
        for key in all.iter().flat_map(|a| all.iter().map(move |b| [a.clone(), b.clone()])) {
            assert_eq!(parts(&of_parts::<Vec<u8>>(&key)), key);
            for key in [&key[..1], &key[..]] {
                let column = |value: &Value| Column::from_values(Type::Null.union(value.ty()), [value.clone()]);
                let columns: Vec<Column> = key.iter().map(column).collect();
                assert_eq!(*of_cells(key), *Keys::new(&columns.iter().collect::<Vec<_>>(), 1).get(0));
                assert_eq!(cells(&of_cells(key), key.len()), key);
            }
        }
    }
}
