//! Differential collections: as output, as tables, and as events that are taken back.

use std::collections::BTreeMap;

use timely_epl::differential_dataflow::{AsCollection, VecCollection};
use timely_epl::time::MILLISECOND;
use timely_epl::timely::dataflow::StreamVec;
use timely_epl::timely::dataflow::operators::vec::{Filter, Map};
use timely_epl::{Epl, Pace, Revisable, Row, TimeUnit, Until};

use crate::host::*;

const CAPPED: &str =
    "CREATE TABLE caps (id STRING, v BIGINT) KEY id; CREATE QUERY q SELECT caps[a.id].v AS cap FROM e a PATTERN a";

type Update = (Event, u64, isize);

fn update(epoch: u64, event: Event, diff: isize) -> (u64, Update) {
    (epoch, (event, epoch, diff))
}

fn revised<'s>(
    updates: StreamVec<'s, u64, Update>,
    query: &str,
    horizon: i64,
) -> StreamVec<'s, u64, (String, u64, isize)> {
    let builder = updates.as_collection().revisable(&plan(query), "e", horizon * MILLISECOND);
    let mut revised = builder.time_field("ts", TimeUnit::Milliseconds).run().unwrap();
    let rows: VecCollection<'s, u64, String> = revised.rows::<Row>("q").unwrap().map(|row| row.to_string());
    rows.concat(revised.failures().map(|failure| failure.to_string())).inner
}

#[test]
fn matches_are_a_collection() {
    let events = stamped([event(1, "a", 1), event(2, "a", 2), event(3, "a", 2)]);
    let counts = ALONE.run(&events, |e| {
        let rises = e.epl(&plan(QUERIES[1]), "e", millis()).run().unwrap().collection::<(String, i64)>("q").unwrap();
        rises.map(|rise| rise.1).count().inner.map(|(count, time, diff)| (time, count, diff))
    });
    assert_eq!(unstamped(counts), [(2, (2, 1), 1), (3, (2, 1), -1), (3, (2, 2), 1)]);
}

#[test]
fn a_collection_is_a_table_as_of_each_event() {
    // An update with no diff stands for an event. The cap of 7 is sent early, for a later timestamp.
    let mut input = vec![
        update(0, event(0, "a", 5), 1),
        (0, (event(0, "a", 7), 20, 1)),
        update(20, event(0, "a", 5), -1),
        update(30, event(0, "a", 7), -1),
    ];
    input.extend([0, 19, 20, 29, 30].map(|time| update(time, event(time as i64, "a", 0), 0)));
    input.sort_by_key(|update| update.0);
    for lateness in [None, Some(100 * MILLISECOND)] {
        for host in HOSTS {
            let rows = host.run(&input, move |all| {
                let events = all.clone().filter(|update| update.2 == 0).map(|update| update.0);
                let builder = events
                    .epl(&plan(CAPPED), "e", lateness.map_or(millis(), Pace::epochs))
                    .time_field("ts", TimeUnit::Milliseconds);
                let mut outputs =
                    builder.table("caps", all.filter(|update| update.2 != 0).as_collection()).run().unwrap();
                outputs
                    .rows::<BTreeMap<String, Option<i64>>>("q")
                    .unwrap()
                    .map(|row| (row["_end_time_"].unwrap(), row["cap"]))
            });
            assert_eq!(
                unstamped(rows),
                [(0, Some(5)), (19, Some(5)), (20, Some(7)), (29, Some(7)), (30, None)],
                "{lateness:?} {host:?}"
            );
        }
    }
}

#[test]
fn two_rows_with_one_key_are_reported() {
    let said = Host::all(&[update(0, event(0, "a", 1), 1), update(0, event(0, "a", 2), 1)], move |caps| {
        let events = caps.clone().flat_map(|_| None::<Event>);
        text(events.epl(&plan(CAPPED), "e", millis()).table("caps", caps.as_collection()).run().unwrap())
    });
    assert_eq!(unstamped(said), ["caps at 1970-01-01T00:00:00Z: the key 'a' has more than one row"]);
}

#[test]
fn a_late_event_takes_an_alert_back_and_one_past_the_horizon_is_a_failure() {
    let input = [
        update(0, event(100, "a", 1), 1),
        update(1, event(105, "b", 0), 1),
        update(2, event(103, "a", 2), 1),
        update(3, event(103, "a", 2), -1),
        update(4, event(100, "a", 1), -1),
    ];
    let changes = unstamped(Host::all(&input, |updates| revised(updates, QUERIES[2], 3)));
    let alert = r#"{"_start_time_":100,"_end_time_":104,"id":"a","v":1}"#;
    let failure = "e at 1970-01-01T00:00:00.1Z: it is 2 ms behind the watermark";
    assert_eq!(
        changes,
        [(alert, 1, 1), (alert, 2, -1), (alert, 3, 1), (failure, 4, 1)].map(|(text, time, diff)| (
            text.to_owned(),
            time,
            diff
        ))
    );
}

#[test]
fn a_query_that_cannot_be_revised_is_named() {
    for (program, words) in [
        (
            "CREATE TABLE caps (id STRING, v BIGINT) KEY id; CREATE QUERY over SELECT caps[a.id].v FROM e a PATTERN a",
            "`over` cannot be revised: it looks up `caps`",
        ),
        ("@name('recent') select count(*) from e#length(3)", "`recent` cannot be revised"),
    ] {
        let said = ALONE.run(&[update(0, event(0, "", 0), 1)], move |updates| {
            let refusal = updates.clone().as_collection().revisable(&plan(program), "e", 0).run().err().unwrap();
            updates.map(move |_| refusal.to_string())
        });
        assert!(said[0].1.contains(words), "{said:?}");
    }
}

/// Epochs of events in rough order, with late insertions and retractions. Returns the clock after each epoch too.
fn random_updates(random: &mut fastrand::Rng, horizon: i64) -> (Vec<(u64, Update)>, Vec<i64>) {
    let (mut updates, mut clocks, mut present, mut clock) = (Vec::new(), Vec::new(), Vec::<Event>::new(), 1000);
    for epoch in 0..30 {
        let earliest = clock - horizon;
        for _ in 0..random.usize(..4) {
            let recent: Vec<usize> = (0..present.len()).filter(|&at| present[at].ts >= earliest).collect();
            updates.extend(random.choice(recent).map(|at| update(epoch, present.swap_remove(at), -1)));
        }
        // A pause now and then lets keys be forgotten.
        clock += if random.u8(..12) == 0 { horizon + 40 } else { 0 };
        for index in 0..random.usize(1..20) {
            let ts =
                if index > 0 && random.u8(..6) == 0 { random.i64(earliest..=clock) } else { clock + random.i64(0..2) };
            clock = clock.max(ts);
            updates.push(update(epoch, present.push_mut(random_event(random, ts)).clone(), 1));
        }
        // This event is new, so no retraction cancels it and the clock reaches it.
        clock += 1;
        updates.push(update(epoch, present.push_mut(random_event(random, clock)).clone(), 1));
        clocks.push(clock);
    }
    (updates, clocks)
}

fn accumulate<D: Ord + Clone>(updates: impl IntoIterator<Item = (D, u64, isize)>, epoch: u64) -> Vec<D> {
    let mut counts = BTreeMap::new();
    updates
        .into_iter()
        .filter(|update| update.1 <= epoch)
        .for_each(|(item, _, diff)| *counts.entry(item).or_insert(0) += diff);
    counts
        .into_iter()
        .flat_map(|(item, count)| vec![item; usize::try_from(count).expect("no count is negative")])
        .collect()
}

#[test]
fn revised_rows_at_every_epoch_are_those_of_a_fresh_run() {
    let seeds = std::env::var("EPL_SEEDS").map_or(3, |count| count.parse().unwrap());
    for (query, seed) in QUERIES.into_iter().flat_map(|query| (0..seeds).map(move |seed| (query, seed))) {
        let (mut random, horizon) = (fastrand::Rng::with_seed(seed as u64), [100, 8, 400][seed % 3]);
        let (updates, clocks) = random_updates(&mut random, horizon);
        let changes =
            unstamped(HOSTS[seed % HOSTS.len()].run(&updates, move |updates| revised(updates, query, horizon)));
        assert!(changes.iter().any(|change| change.2 < 0), "nothing was taken back: {query}");
        for (epoch, clock) in (0..).zip(clocks) {
            let events = stamped(accumulate(unstamped(updates.clone()), epoch));
            let mut fresh = unstamped(HOSTS[1].run(&events, move |e| {
                text(e.epl(&plan(query), "e", millis()).until(Until::Time(clock * MILLISECOND)).run().unwrap())
            }));
            fresh.sort();
            assert_eq!(accumulate(changes.clone(), epoch), fresh, "seed {seed}, epoch {epoch}: {query}");
        }
    }
}
