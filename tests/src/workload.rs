//! Small generated data in the shape of the benchmarks.

use fastrand::Rng;
use serde_json::{Value, json};

/// The stream of [`events`].
pub const STREAM: &str = "CREATE STREAM e (id STRING, kind STRING, value DOUBLE)\n";

/// Three rising readings of one key. It is routed by that key.
pub const SEQUENCE: &str = "CREATE QUERY rising SELECT a.id, c.value - a.value AS rise FROM e a, e b, e c PATTERN a;b;c
    WHERE a.id = b.id AND b.id = c.id AND a.kind = 'A' AND b.kind = 'B' AND c.kind = 'C'
      AND a.value < b.value AND b.value < c.value WITHIN 500\n";

/// Many combinations of the same events, with no key to route by.
pub const DENSE: &str = "CREATE QUERY dense SELECT a.value AS x, b.value AS y FROM e a, e b, e c PATTERN a;b;c
    WHERE a.kind = 'A' AND b.kind = 'B' AND c.kind = 'C' WITHIN 6\n";

/// `count` events of `keys` keys and four kinds, with `per_milli` in each millisecond.
pub fn events(count: usize, keys: usize, per_milli: usize) -> Vec<Value> {
    let mut rng = Rng::with_seed(1);
    let event = |at| {
        let (id, kind, value) = (format!("k{}", rng.usize(..keys)), rng.char('A'..='D'), rng.u32(..9999));
        json!({"_stream_": "e", "_end_time_": at / per_milli, "id": id, "kind": kind, "value": f64::from(value) / 100.0})
    };
    (0..count).map(event).collect()
}
