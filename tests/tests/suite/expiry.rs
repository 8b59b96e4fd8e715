//! State does not outlive its use. The size of a snapshot measures it, the same on every machine.

use epl_tests::Driver;
use serde_json::json;
use timely_epl::{Options, Until};

const STREAMS: &str = "CREATE STREAM s (id STRING, n BIGINT)
    CREATE STREAM once (id STRING, n BIGINT) WATERMARK 50 DEDUPLICATE BY id
    CREATE TIMER tick EVERY 50\n";

/// The greatest size of the state during each of two stretches of events, the second nine times as long.
fn peak_sizes(query: &str) -> [usize; 2] {
    let mut driver = Driver::new(&format!("{STREAMS}{query}"), Options::default(), &[], Until::LastEvent);
    let sizes = [100_000..101_000, 101_000..110_000].map(|times| {
        let size = |time: i64| {
            for stream in ["s", "once"] {
                driver.push(
                    &json!({"_stream_": stream, "_end_time_": time, "id": format!("k{}", time / 3), "n": time % 3}),
                );
            }
            driver.engine.advance(1000 * time);
            if time % 97 == 0 { driver.snapshot().len() } else { 0 }
        };
        times.map(size).max().unwrap_or_default()
    });
    assert!(driver.finish().0.len() > 100, "few rows: {query}");
    sizes
}

fn assert_bounded(query: &str) {
    let [early, late] = peak_sizes(query);
    assert!(late <= early + early / 5, "{early} bytes became {late}: {query}");
}

#[test]
fn state_does_not_grow_when_every_key_is_new() {
    for query in [
        "a.id FROM s a, s b PATTERN a;b WHERE a.id = b.id WITHIN 50",
        "a.id FROM s a, s b PATTERN a&b WHERE a.n < b.n WITHIN 2",
        "a.id FROM s a, s b PATTERN a;!b WHERE a.id = b.id WITHIN 50",
        "sum(b.n) FROM s a, s b PATTERN b^+;a WHERE a.id = b.id WITHIN 50",
        "a.id FROM s a, s b PARTITION BY id PATTERN a;b WITHIN 50 BATCHMODE",
        "a.id FROM s a PARTITION BY id PATTERN a BATCHMODE",
        "a.id FROM s a PATTERN a THROTTLE 50 BY id",
        "a.id FROM once a PATTERN a",
        "k.id, countdistinct(k.n) FROM tick a, s k, tick b PATTERN a;k^+;b GROUP BY k.id WITHIN 100 ORDERED",
        "a.id FROM s a PATTERN a INTO t DELAY 50 WATERMARK 50
         CREATE QUERY r SELECT a.id FROM s a, s b, t c PATTERN a;!b;c WHERE a.id = c.id AND b.id = c.id WITHIN 50",
        "a.id, a.n FROM s a PATTERN a WHERE a._end_time_ = 100000 INTO ring
         CREATE QUERY r SELECT a.id, a.n + 1 AS n FROM ring a PATTERN a INTO ring DELAY 1",
    ] {
        assert_bounded(&format!("CREATE QUERY q SELECT {query}"));
    }
}

#[test]
fn esper_state_does_not_grow_when_every_key_is_new() {
    for statement in [
        "a.id from pattern [every a=s -> s(id = a.id) where timer:within(50 msec)]",
        "a.id from pattern [every a=s -> timer:interval(50 msec) and not s(id = a.id)]",
        "a.id from pattern [every-distinct(a.id, 50 msec) a=s]",
        "id, sum(n) from s#time(50 msec) group by id",
        "id, sum(n) from s#length(50) group by id",
        "id, prev(1, n) from s#groupwin(id)#time(50 msec)",
        "a.id from s#time(50 msec) a, once#time(50 msec) b where a.id = b.id",
        "id from s a where exists (select * from once#time(50 msec) b where b.id = a.id)",
        "* from s#time(50 msec) match_recognize (partition by id measures A.id as id pattern (A B))",
    ] {
        assert_bounded(&format!("; select {statement}"));
    }
}
