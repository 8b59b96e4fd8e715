//! The host's types as events and rows.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use timely_epl::timely::dataflow::operators::Input;
use timely_epl::timely::dataflow::operators::vec::Map;
use timely_epl::{Epl, Matcher, Pace, Row, Target, TimeUnit, Until, timely};

use crate::host::*;

/// What is said when `program` is built over rows of `R`, and its query `q` is asked for as `O`.
fn refusal<R: Clone + Serialize + DeserializeOwned + 'static, O: DeserializeOwned + 'static>(
    program: &'static str,
    target: Target,
    lateness: Option<i64>,
) -> String {
    timely::example(move |scope| {
        let (_, rows) = scope.new_input::<Vec<R>>();
        let outputs = rows
            .epl(&timely_epl::compile(program).unwrap().plan, target, lateness.map_or(millis(), Pace::epochs))
            .run();
        outputs.and_then(|mut outputs| outputs.rows::<O>("q")).err().unwrap().to_string().replace("library::", "")
    })
}

#[test]
fn what_does_not_fit_is_refused_when_the_dataflow_is_built() {
    let check = |program| refusal::<Event, Event>(program, "e".into(), None);
    let said = [
        check("CREATE QUERY q SELECT a.idd FROM e a PATTERN a"),
        check("CREATE STREAM e (id BIGINT); CREATE QUERY q SELECT a.id FROM e a PATTERN a"),
        check("CREATE STREAM e (at BIGINT, id STRING) TIME at; CREATE QUERY q SELECT a.id FROM e a PATTERN a"),
        check("CREATE QUERY q SELECT a.ts, a.id FROM e a PATTERN a"),
        check("CREATE QUERY q SELECT a.ts, a.id, a.v / 2 AS v FROM e a PATTERN a"),
        check("CREATE QUERY qq SELECT a.id FROM e a PATTERN a"),
        check("CREATE QUERY q SELECT a.id FROM e a, other b PATTERN a;b WITHIN 1"),
        check("CREATE QUERY q SELECT a.id FROM events a PATTERN a"),
        refusal::<Event, Row>("CREATE QUERY q SELECT a.id FROM e a PATTERN a", "e".into(), Some(0)),
        refusal::<Event, (i64, i64)>("CREATE QUERY q SELECT a.id FROM e a PATTERN a", "e".into(), None),
        refusal::<Door, Row>("CREATE QUERY q SELECT a.from.prot FROM card_swipe a PATTERN a", Target::ByVariant, None),
        refusal::<Door, Row>("CREATE QUERY q SELECT a.id FROM e a PATTERN a", Target::ByVariant, None),
    ];
    insta::assert_snapshot!(said.join("\n"));
}

#[derive(Clone, Serialize, Deserialize)]
enum Door {
    CardSwipe { card: u32, from: Origin },
    Open(Event),
    Heartbeat,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Origin {
    /// It refuses most text, so the type cannot be checked by making up a value.
    address: Ipv4Addr,
    port: Option<u16>,
}

#[test]
fn one_stream_of_an_enum_feeds_several() {
    let program = "CREATE QUERY q SELECT s.card, s.from.address AS address, s.from FROM card_swipe s, open o PATTERN s;!o WHERE s.card = o.v WITHIN 5";
    let from = Origin { address: Ipv4Addr::new(192, 0, 2, 1), port: None };
    let swipe = |card| Door::CardSwipe { card, from: from.clone() };
    let doors = [(0, swipe(1)), (1, swipe(2)), (2, Door::Open(event(0, "", 1))), (9, Door::Heartbeat)];
    let rows = Host::all(&doors, move |doors| {
        let mut outputs =
            doors.epl(&timely_epl::compile(program).unwrap().plan, Target::ByVariant, millis()).run().unwrap();
        outputs.rows::<(u32, Ipv4Addr, Origin)>("q").unwrap()
    });
    assert_eq!(rows, [(6, (2, from.address, from.clone()))]);
}

#[test]
fn dynamic_rows_name_their_stream_and_are_checked_one_by_one() {
    let rows = [
        json!({"_stream_": "e", "at": "1970-01-01T00:00:01Z", "v": 1.0, "more": [1]}),
        json!({"v": 2, "at": 2.5, "id": "x", "_stream_": "e"}),
        json!({"_stream_": "e", "at": 3, "v": "three"}),
        json!({"_stream_": "e", "v": 4}),
        json!({"_stream_": "unread"}),
        json!({"at": 5}),
        json!(6),
    ];
    let said = Host::all(&rows.map(|row| (0, row)), |rows| {
        let builder = rows.epl(&plan("CREATE QUERY q SELECT * FROM e a PATTERN a"), Target::ByVariant, millis());
        text(builder.time_field("at", TimeUnit::Seconds).run().unwrap())
    });
    insta::assert_snapshot!(unstamped(said).join("\n"));
}

#[test]
fn a_row_that_does_not_fit_is_a_failure_and_the_rest_go_on() {
    #[derive(Deserialize)]
    struct Part {
        part: f64,
        _end_time_: u8,
    }
    let failures = ALONE.run(&stamped([event(1, "a", 0), event(2, "a", 1), event(300, "a", 1)]), |e| {
        let mut outputs = e.epl(&plan(QUERIES[0]), "e", millis()).run().unwrap();
        outputs.rows::<Part>("q").unwrap().map(|row| assert_eq!((row.part, row._end_time_), (10.0, 2)));
        outputs.failures().map(|failure| failure.cause)
    });
    assert_eq!(
        unstamped(failures),
        ["`part`: invalid type: unit value, expected f64", "`_end_time_`: invalid value: integer `300`, expected u8"]
    );
}

/// Rows that are sent together are read a field at a time, unless one of them is unlike the others.
#[test]
fn a_row_reads_the_same_among_many_as_alone() {
    #[derive(Clone, Serialize, Deserialize)]
    struct Reading {
        ts: i64,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        note: Option<u8>,
        id: Option<String>,
        v: u64,
    }
    let mut random = fastrand::Rng::with_seed(1);
    let reading = |at: i64| Reading {
        ts: if random.u16(..1000) == 0 { i64::MAX } else { at / 3 },
        note: Some(1).filter(|_| random.u16(..1000) > 0),
        id: random.bool().then(|| "k".repeat(random.usize(..20))),
        v: if random.u16(..1000) == 0 { u64::MAX } else { random.u64(..9) },
    };
    let readings: Vec<Reading> = (0..5000).map(reading).collect();
    let fits = |reading: &&Reading| reading.ts < i64::MAX && reading.v < u64::MAX;
    let mut expected: Vec<_> = readings.iter().filter(fits).map(|one| (one.ts, one.id.clone(), one.v)).collect();
    expected.sort();
    let sent: Vec<(u64, Reading)> = readings.iter().map(|reading| (0, reading.clone())).collect();
    let rows = ALONE.run(&sent, |readings| {
        let plan = plan("CREATE QUERY q SELECT a._end_time_ AS at, a.id, a.v FROM e a PATTERN a");
        let builder = readings.epl(&plan, "e", Pace::epochs(0)).time_field("ts", TimeUnit::Milliseconds).ties_by("ts");
        builder.run().unwrap().rows::<(i64, Option<String>, u64)>("q").unwrap()
    });
    assert!(expected.len() < readings.len());
    assert_eq!(rows.into_iter().map(|row| row.1).collect::<Vec<_>>(), expected);
}

#[test]
fn any_value_comes_back_as_it_went_in() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum Kind {
        Plain,
        Sized(u8),
        Pair(u8, u8),
        Named { name: char },
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Rich {
        kinds: Vec<Kind>,
        pair: (bool, f32),
        tags: BTreeMap<String, Option<i8>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        note: Option<String>,
    }
    let rich = |note: Option<&str>| Rich {
        kinds: vec![Kind::Plain, Kind::Sized(1), Kind::Pair(2, 3), Kind::Named { name: '雪' }],
        pair: (true, 0.5),
        tags: [("a".into(), Some(-1)), ("b".into(), None)].into(),
        note: note.map(Into::into),
    };
    for select in ["*", "a.kinds, a.pair, a.tags, a.note"] {
        let program = timely_epl::compile(&format!("CREATE QUERY q SELECT {select} FROM r a PATTERN a")).unwrap();
        let (mut matcher, sent) =
            (Matcher::new(&program.plan, Until::LastEvent), [rich(Some("x")), rich(None), rich(Some("y"))]);
        sent.iter().for_each(|event| matcher.send("r", 0, event).unwrap());
        let infinite = Rich { pair: (true, f32::NAN), ..rich(None) };
        assert_eq!(matcher.send("r", 0, &infinite).unwrap_err().to_string(), "`pair`: NaN is not a finite number");
        matcher.finish();
        assert_eq!(matcher.take::<Rich>("q").unwrap(), sent);
    }
}

#[test]
fn a_dynamic_row_can_be_exchanged() {
    use timely::dataflow::operators::Exchange;
    let row = Row::default().with("n", 1).with("list", vec![0.5.into(), "x".into()]);
    let arrived = Host::all(&[(0, row.clone())], |rows| rows.exchange(|_| 1).map(|row| row.to_string()));
    assert_eq!(arrived, [(0, row.to_string())]);
}

#[test]
fn the_deepest_expression_compiles_on_a_small_stack() {
    let program = format!("SELECT {}a.n{} AS n FROM e a PATTERN a", "abs(".repeat(97), ")".repeat(97));
    let thread =
        std::thread::Builder::new().stack_size(128 << 10).spawn(move || timely_epl::compile(&program).unwrap());
    let mut matcher = Matcher::new(&thread.unwrap().join().unwrap().plan, Until::LastEvent);
    matcher.send("e", 0, &Row::default().with("n", -3)).unwrap();
    matcher.finish();
    assert_eq!(matcher.take::<(i64,)>("q1").unwrap(), [(3,)]);
}
