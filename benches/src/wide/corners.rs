//! The corners of the wide set: each is an input and a program.

use super::input::Input;

pub struct Corner {
    pub name: &'static str,
    pub input: Input,
    pub is_piped: bool,
    /// The queries, given the number of events. Where a window or the number of rules is under test, it grows with them.
    pub program: fn(u64) -> String,
}

const fn file(name: &'static str, input: Input, program: fn(u64) -> String) -> Corner {
    Corner { name, input, is_piped: false, program }
}

const fn pipe(name: &'static str, input: Input, program: fn(u64) -> String) -> Corner {
    Corner { name, input, is_piped: true, program }
}

pub const CORNERS: &[Corner] = &[
    // Formats.
    file("flat-json", Input::FlatJson, rising),
    file("nested-json", Input::NestedJson, |_| filter("a.kind = 'A' AND a.reading.value > 90")),
    file("fifty-columns", Input::FiftyColumns, |_| filter("a.value > 99")),
    file("quoted", Input::Quoted, rising),
    file("rfc3339", Input::Rfc3339, rising),
    file("slashed-dates", Input::SlashedDates, rising),
    // A pipe cannot be surveyed, so its fields are typed value by value unless they are declared.
    pipe("pipe", Input::Plain, declared_rising),
    pipe("pipe-undeclared", Input::Plain, rising),
    pipe("pipe-json", Input::FlatJson, declared_rising),
    pipe("pipe-disorder", Input::Disordered, |events| format!("{STREAM} WATERMARK 1000; {}", rising(events))),
    // Keys and order.
    file("long-keys", Input::LongKeys, rising),
    file("many-keys", Input::ManyKeys, |events| sliding("count(b.value)", "id", events)),
    file("hot-key", Input::HotKey, |_| sliding("sum(b.value)", "id", 60_000)),
    file("disorder", Input::Disordered, rising),
    file("newest-first", Input::NewestFirst, rising),
    // SODSQL.
    file("large-window", Input::Plain, |events| sliding("average(b.value)", "kind", events / 5 * 4)),
    file("large-window-max", Input::Plain, |events| sliding("max(b.value)", "kind", events / 5 * 4)),
    file("tostring", Input::Plain, |_| sliding("tostring(b.kind)", "id", 60_000)),
    file("countdistinct", Input::Plain, |events| sliding("countdistinct(b.id)", "kind", events / 5)),
    file("batchmode", Input::Plain, |_| batched("", 60_000)),
    file("batchmode-keyed", Input::HotKey, |_| batched("PARTITION BY id", 60_000)),
    file("batchmode-burst", Input::RareClosing, |_| batched("", 60_000)),
    file("batchmode-ordered", Input::RareClosing, |_| batched("", 60_000) + " ORDERED"),
    file("batchmode-reject", Input::Plain, |_| {
        batched("", 60_000).replace("WHERE", "WHERE b.value > c.value + 50 AND")
    }),
    file("batchmode-fallible", Input::Plain, |_| batched("", 60_000).replace("< b.value", "< abs(b.value - a.value)")),
    file("early-reject", Input::Plain, |_| {
        "SELECT a.id AS id FROM e a, e b, e c PATTERN a;b;c
         WHERE a.id = b.id AND b.id = c.id AND b.value > c.value + 99 AND a.value > b.value WITHIN 60000"
            .into()
    }),
    file("absence", Input::Plain, |_| {
        "SELECT a.id AS id FROM e a, e b PATTERN a;!b WHERE a.id = b.id AND a.kind = 'A' AND b.kind = 'B' WITHIN 60000"
            .into()
    }),
    file("conjunction", Input::Plain, |_| {
        "SELECT a.id AS id FROM e a, e b PATTERN a&b WHERE a.id = b.id AND a.kind = 'A' AND b.kind = 'B' WITHIN 60000"
            .into()
    }),
    file("like", Input::LongKeys, |_| filter("a.id LIKE '%77_1%'")),
    file("regex", Input::LongKeys, |_| filter("regexp_like(a.id, '0+[1-4]7+$')")),
    file("state", Input::Plain, |_| {
        "SELECT set_state('n', coalesce(get_state('n'), 0) + 1) AS n FROM e a PARTITION BY id PATTERN a".into()
    }),
    file("cascade", Input::Plain, cascade),
    file("large-output", Input::Plain, |_| "SELECT * FROM e a PATTERN a".into()),
    file("untouched-rules", Input::Plain, untouched_rules),
    // Esper's EPL.
    file("esper-filter", Input::Plain, |_| "select id, value from e(kind = 'A') where value > 90".into()),
    file("esper-time", Input::Plain, |_| "select id, avg(value) as mean from e#time(60) group by id".into()),
    file("esper-length", Input::Plain, |events| {
        format!("select avg(value) as mean, max(value) as most from e#length({})", events / 5)
    }),
    file("esper-batch", Input::Plain, |_| {
        "select id, count(*) as n, sum(value) as total from e#time_batch(60) group by id".into()
    }),
    file("esper-groupwin", Input::Plain, |_| {
        "select id, avg(value) as mean from e#groupwin(id)#length(10) group by id having avg(value) > 70".into()
    }),
    file("esper-unique", Input::Plain, |_| "select kind, count(*) as n from e#unique(id) group by kind".into()),
    file("esper-distinct", Input::Plain, |events| {
        format!("select count(distinct id) as ids from e#time({} msec)", events / 5)
    }),
    file("esper-median", Input::Plain, |events| format!("select median(value) as mid from e#length({})", events / 5)),
    file("esper-output", Input::Plain, |_| {
        "select id, sum(value) as total from e#time(60) group by id output last every 60 sec".into()
    }),
    file("esper-prev", Input::Plain, |_| {
        "select id from e#groupwin(id)#length(2) where value > prev(1, value) + 90".into()
    }),
    file("esper-many-keys", Input::ManyKeys, |_| {
        "select id, count(*) as n from e group by id having count(*) > 1".into()
    }),
    file("esper-join", Input::Plain, |_| esper_join("")),
    file("esper-outer-join", Input::Plain, |_| esper_join("left outer")),
    file("esper-subselect", Input::Plain, |_| {
        "select id from e(kind = 'A') a
         where value > (select avg(value) from e(kind = 'B')#time(60) b where b.id = a.id)"
            .into()
    }),
    file("esper-subselect-in", Input::Plain, |events| {
        format!("select id from e(kind = 'A') where id in (select id from e(kind = 'B')#length({}))", events / 500)
    }),
    file("esper-followed-by", Input::Plain, |_| {
        "select a.id as id, b.value - a.value as rise
         from pattern [every a=e(kind = 'A') -> b=e(id = a.id, kind = 'B', value > a.value) where timer:within(60)]"
            .into()
    }),
    file("esper-absence", Input::Plain, |_| {
        "select a.id as id from pattern [every a=e(kind = 'A') -> timer:interval(60) and not e(id = a.id, kind = 'B')]"
            .into()
    }),
    file("match-recognize", Input::Plain, |_| recognize("e")),
    file("match-recognize-window", Input::HotKey, |_| recognize("e#time(60)")),
    file("esper-cascade", Input::Plain, |_| {
        let level = |level| format!("insert into s{} select value + 1 as value from s{level};\n", level + 1);
        format!("insert into s1 select value + 1 as value from e;\n{}", (1..10).map(level).collect::<String>())
    }),
    file("esper-untouched-rules", Input::Plain, |events| {
        let rule = |rule| format!("select count(*) as n from e(kind = '{}')#time({});\n", kind(rule), 1 + rule % 50);
        (0..=events / 500).map(rule).collect()
    }),
];

const STREAM: &str = "CREATE STREAM e (ts BIGINT, id STRING, kind STRING, value DOUBLE) TIME ts";

fn declared_rising(events: u64) -> String {
    format!("{STREAM}; {}", rising(events))
}

fn rising(_: u64) -> String {
    "SELECT a.id AS id, b.value - a.value AS rise FROM e a, e b PATTERN a;b
     WHERE a.id = b.id AND a.kind = 'A' AND b.kind = 'B' AND a.value < b.value WITHIN 60000"
        .into()
}

fn sliding(select: &str, key: &str, within: u64) -> String {
    format!("SELECT {select} AS result FROM e b, e c PATTERN b^*;c WHERE b.{key} = c.{key} WITHIN {within}")
}

fn batched(partition: &str, within: u64) -> String {
    format!(
        "SELECT a.value AS first, b.value AS second FROM e a, e b, e c {partition} PATTERN a;b;c
         WHERE a.kind = 'A' AND b.kind = 'B' AND c.kind = 'C' AND a.value < b.value WITHIN {within} BATCHMODE"
    )
}

fn filter(condition: &str) -> String {
    format!("SELECT a.id AS id FROM e a PATTERN a WHERE {condition}")
}

fn cascade(_: u64) -> String {
    let level = |level| {
        let from = if level == 0 { "e".into() } else { format!("s{level}") };
        format!("CREATE QUERY q{level} SELECT a.value + 1 AS value FROM {from} a PATTERN a INTO s{};\n", level + 1)
    };
    (0..10).map(level).collect()
}

/// One rule in 500 events, of which only the first is ever touched. They come in 50 shapes.
fn untouched_rules(events: u64) -> String {
    let rule = |rule| {
        let (kind, within) = (kind(rule), 1000 + rule % 50);
        format!(
            "CREATE QUERY r{rule} SELECT a.id AS id FROM e a, e b PATTERN a;b
             WHERE a.id = b.id AND a.kind = '{kind}' AND b.kind = '{kind}' WITHIN {within};\n"
        )
    };
    (0..=events / 500).map(rule).collect()
}

/// The kind that a rule looks for. No event has any but the first rule's.
fn kind(rule: u64) -> String {
    if rule == 0 { "A".into() } else { format!("t{rule}") }
}

fn esper_join(kind: &str) -> String {
    format!(
        "select a.id as id, b.value as value
         from e(kind = 'A')#time(60) a {kind} join e(kind = 'B')#time(60) b on a.id = b.id"
    )
}

fn recognize(source: &str) -> String {
    format!(
        "select * from {source} match_recognize (partition by id measures A.id as id, C.value - A.value as rise
         pattern (A B+ C) define A as A.kind = 'A', B as B.value > prev(B.value), C as C.kind = 'C')"
    )
}
