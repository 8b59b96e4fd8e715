//! The time operators that need no query.

use timely_epl::time::MILLISECOND;
use timely_epl::timely::dataflow::operators::Exchange;
use timely_epl::timely::dataflow::operators::vec::Map;
use timely_epl::{EventTime, Pace, Until};

use crate::host::*;

fn time(event: &Event) -> i64 {
    event.ts * MILLISECOND
}

#[test]
fn reorder_sorts_by_time_and_tie_and_sets_late_rows_aside() {
    let events =
        [(0, event(5, "", 3)), (0, event(2, "", 0)), (1, event(3, "", 1)), (1, event(1, "", 9)), (2, event(5, "", 2))];
    for host in HOSTS {
        let numbered = host.run(&events, |e| {
            let ordered = e.exchange(|_| 0).event_time(Pace::epochs(2 * MILLISECOND), time).0.reorder(|event| event.v);
            let mut numbers = 0..;
            ordered.flat_map(move |event| Some((numbers.next()?, event.v)))
        });
        assert_eq!(unstamped(numbered), [(0, 0), (1, 1), (2, 2), (3, 3)]);
    }
    assert_eq!(Host::all(&events, |e| e.event_time(Pace::epochs(2 * MILLISECOND), time).1), [events[3].clone()]);
}

#[test]
fn deduplicate_keeps_the_first_of_each_span() {
    let events = stamped([
        event(0, "a", 2),
        event(0, "a", 1),
        event(3, "b", 3),
        event(5, "a", 4),
        event(6, "a", 5),
        event(8, "b", 6),
    ]);
    let unique = Host::all(&events, |e| {
        e.event_time(millis(), time)
            .0
            .deduplicate(5 * MILLISECOND, |event| event.id.clone(), |event| event.v)
            .map(|event| event.v)
    });
    assert_eq!(unique, [(0, 1), (3, 3), (6, 5)]);
}

#[test]
fn delay_moves_each_row_to_its_time_and_loses_none() {
    let events = stamped([event(0, "", 7), event(1, "", -4), event(9, "", 100)]);
    let delayed = Host::all(&events, |e| {
        e.event_time(millis(), time).0.delay(|event| event.v * MILLISECOND).map(|event| event.v)
    });
    assert_eq!(delayed, [(1, -4), (7, 7), (109, 100)]);
}

#[test]
fn a_timer_ticks_from_the_first_row_to_where_the_clock_stops() {
    let start = 1_700_000_000_000;
    let events = stamped([event(start + 1, "", 0), event(start + 20_000, "", 0)]);
    let ticks =
        Host::all(&events, |e| e.event_time(millis(), time).0.timer(2 * MILLISECOND, Until::After(4 * MILLISECOND)));
    assert!(
        ticks.into_iter().eq((start + 2..=start + 20_004).step_by(2).map(|tick| (tick as u64, tick * MILLISECOND)))
    );
}
