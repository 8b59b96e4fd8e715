//! Event time, lateness, ties, and the timestamps of rows.

use timely_epl::time::MILLISECOND;
use timely_epl::timely::dataflow::operators::vec::{Filter, Map};
use timely_epl::{Epl, Matcher, Pace, Row, TimeUnit, Until};

use crate::host::*;

const PAIR: &str = "CREATE QUERY q SELECT a.v, b.v AS w FROM e a, e b PATTERN a;b WHERE a.id = b.id WITHIN 10";
const QUIET: &str = "CREATE QUERY q SELECT a.v FROM e a, e b PATTERN a;!b WHERE a.id = b.id WITHIN 10";

#[test]
fn a_row_carries_the_timestamp_of_its_end() {
    let events = stamped([event(1, "a", 1), event(4, "b", 2), event(30, "a", 3)]);
    let rows = Host::all(&events, |e| e.epl(&plan(QUIET), "e", millis()).run().unwrap().rows::<(i64,)>("q").unwrap());
    assert_eq!(rows, [(11, (1,)), (14, (2,))]);
}

#[test]
fn closing_the_input_fires_timers_only_as_far_as_until() {
    for (until, expected) in
        [(Until::LastEvent, 0), (Until::After(9 * MILLISECOND), 0), (Until::After(10 * MILLISECOND), 1)]
    {
        let rows = Host::all(&stamped([event(1, "a", 1)]), move |e| {
            text(e.epl(&plan(QUIET), "e", millis()).until(until).run().unwrap())
        });
        assert_eq!(rows.len(), expected);
    }
}

#[test]
fn all_workers_stop_at_one_time_when_the_watermark_has_passed_the_last_event() {
    let mut events = stamped((0..30).map(|key| event(1, &key.to_string(), key)));
    events.push((50, event(50, "unsent", -1)));
    for host in HOSTS.into_iter().cycle().take(24) {
        let rows =
            host.run(&events, |e| text(e.filter(|event| event.v >= 0).epl(&plan(QUIET), "e", millis()).run().unwrap()));
        assert!(rows.len() == 30 || (rows.is_empty() && !host.waits), "{host:?} gave {}", rows.len());
    }
}

#[test]
fn under_epochs_a_row_carries_the_epoch_that_settled_it() {
    let events = [
        (0, event(105, "a", 2)),
        (0, event(100, "a", 1)),
        (1, event(108, "b", 0)),
        (2, event(109, "c", 0)),
        (7, event(200, "d", 0)),
    ];
    let rows = Host::all(&events, |e| {
        let builder = e.epl(&plan(PAIR), "e", Pace::epochs(3 * MILLISECOND)).time_field("ts", TimeUnit::Milliseconds);
        builder.run().unwrap().rows::<(i64, i64)>("q").unwrap()
    });
    assert_eq!(rows, [(2, (1, 2))]);
}

#[test]
fn late_events_come_back_whole() {
    let events =
        [(100, event(110, "a", 1)), (108, event(107, "a", 2)), (108, event(106, "a", 3)), (108, event(108, "a", 4))];
    for (lateness, expected) in [(None, vec![3, 2]), (Some(3 * MILLISECOND), vec![3])] {
        let late = Host::all(&events, move |e| {
            let builder = e.epl(&plan(PAIR), "e", lateness.map_or(millis(), Pace::epochs));
            builder.time_field("ts", TimeUnit::Milliseconds).run().unwrap().late::<Event>().unwrap()
        });
        assert_eq!(late.iter().map(|late| late.1.v).collect::<Vec<_>>(), expected);
    }
    let said = ALONE.run(&events[..2], |e| {
        text(e.epl(&plan(PAIR), "e", millis()).time_field("ts", TimeUnit::Milliseconds).run().unwrap())
    });
    assert_eq!(unstamped(said), ["e at 1970-01-01T00:00:00.107Z: it is 1 ms behind the watermark"]);
}

#[test]
fn ties_follow_the_named_field() {
    let events = stamped([event(1, "a", 3), event(1, "a", 1 << 60), event(1, "a", 2)]);
    let rows = Host::all(&events, |e| {
        let builder = e.epl(&plan(&format!("{PAIR} ORDERED")), "e", millis());
        builder.ties_by("v").run().unwrap().rows::<(i64, i64)>("q").unwrap()
    });
    assert_eq!(unstamped(rows), [(2, 3), (2, 1 << 60), (3, 1 << 60)]);
}

#[test]
fn equal_events_are_still_two() {
    for ties_by in [None, Some("v")] {
        let rows = Host::all(&stamped(vec![event(1, "a", 7); 4]), move |e| {
            let builder = e.epl(&plan(&format!("{PAIR} ORDERED")), "e", millis());
            text(ties_by.into_iter().fold(builder, |builder, field| builder.ties_by(field)).run().unwrap())
        });
        assert_eq!(rows.len(), 6);
    }
}

#[test]
fn rows_depend_on_neither_workers_nor_batches_nor_arrival_order() {
    for (seed, query) in QUERIES.into_iter().enumerate() {
        let mut random = fastrand::Rng::with_seed(seed as u64);
        let mut events = stamped((0..150).map(|index| random_event(&mut random, index / 3 + index / 40 * 9)));
        let sorted = |output| unstamped(output).into_iter().collect::<std::collections::BTreeSet<String>>();
        let run = |host: Host, events: &[_]| {
            host.run(events, move |e| text(e.epl(&plan(query), "e", millis()).run().unwrap()))
        };
        let expected = run(ALONE, &events);
        assert!(!expected.is_empty(), "{query}");
        for host in HOSTS {
            events.chunk_by_mut(|a, b| a.0 == b.0).for_each(|tied| random.shuffle(tied));
            let actual = run(host, &events);
            assert_eq!((actual.len(), sorted(actual)), (expected.len(), sorted(expected.clone())), "{query} {host:?}");

            let mut epochs: Vec<_> =
                events.iter().map(|(time, event)| ((time + random.u64(..5)) / 4, event.clone())).collect();
            epochs.sort_by_key(|event| event.0);
            let actual = host.run(&epochs, move |e| {
                text(
                    e.epl(&plan(query), "e", Pace::epochs(5 * MILLISECOND))
                        .time_field("ts", TimeUnit::Milliseconds)
                        .run()
                        .unwrap(),
                )
            });
            assert_eq!(
                (actual.len(), sorted(actual)),
                (expected.len(), sorted(expected.clone())),
                "epochs: {query} {host:?}"
            );
        }
    }
}

#[test]
fn a_matcher_gives_the_rows_of_a_dataflow() {
    for query in QUERIES {
        let mut random = fastrand::Rng::with_seed(9);
        let (events, mut matcher) =
            (stamped((0..80).map(|ts| random_event(&mut random, ts))), Matcher::new(&plan(query), Until::LastEvent));
        for (_, event) in &events {
            matcher.advance(event.ts * MILLISECOND);
            matcher.send("e", event.ts * MILLISECOND, event).unwrap();
        }
        assert_eq!(matcher.send("e", 0, &events[0].1).unwrap_err().to_string(), "the event is 79 ms behind the clock");
        matcher.finish();
        let mut rows: Vec<_> = matcher.take::<Row>("q").unwrap().iter().map(Row::to_string).collect();
        rows.extend(matcher.take_failures().iter().map(ToString::to_string));
        let mut expected =
            unstamped(ALONE.run(&events, move |e| text(e.epl(&plan(query), "e", millis()).run().unwrap())));
        [&mut rows, &mut expected].into_iter().for_each(|rows| rows.sort());
        assert_eq!(rows, expected, "{query}");
    }
}

#[test]
fn a_stream_of_updates_is_a_table_as_of_each_event() {
    let program = "CREATE TABLE caps (id STRING, v BIGINT) KEY id; CREATE TABLE names (v BIGINT, id STRING) KEY v;
        CREATE QUERY q SELECT a.v, names[caps[b.id].v].id AS name FROM e a, e b PATTERN a&b
        WHERE a.id = b.id AND a.v > caps[a.id].v AND b.v = 0 WITHIN 1";
    // A negative value stands for an update of a cap.
    let events = [
        event(0, "a", -5),
        event(1, "a", 5),
        event(1, "a", 0),
        event(4, "a", 4),
        event(4, "a", 0),
        event(4, "a", -3),
        event(9, "b", 9),
        event(9, "b", 0),
    ];
    let rows = Host::all(&stamped(events), move |all| {
        let updates = all.clone().filter(|event| event.v < 0).map(|update| Event { v: -update.v, ..update });
        let builder =
            all.filter(|event| event.v >= 0).epl(&plan(program), "e", millis()).input("caps", updates.clone());
        builder.input("names", updates).run().unwrap().rows::<(i64, String)>("q").unwrap()
    });
    assert_eq!(rows, [(4, (4, "a".into()))]);
}
