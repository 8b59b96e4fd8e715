//! The status line of a live run, which names the source that holds the clock back.

use std::time::{Duration, Instant};

use crossbeam_channel::{RecvTimeoutError, bounded};
use epl_connectors::{Status, Taps};
use timely_epl::time::{self, Micros, SECOND};

use crate::Console;

const PERIOD: Duration = Duration::from_secs(1);
/// For how many periods on end a source holds the clock before it is named.
const PATIENCE: u32 = 5;
/// How soon the same is said again.
const REMINDER: Duration = Duration::from_secs(60);
/// A source that moves, but is this far behind another, holds it back too.
const LAG: Micros = 10 * SECOND;

/// Writes the status line, whenever there is cause, while `work` runs.
pub(crate) fn with_status<T>(taps: &Taps, console: &Console, work: impl FnOnce() -> T) -> T {
    let (running, ended) = bounded::<()>(0);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut watch = Watch::default();
            while ended.recv_timeout(PERIOD) == Err(RecvTimeoutError::Timeout) {
                watch.look(&taps.statuses()).into_iter().for_each(|line| console.say(line));
            }
        });
        let _until_dropped = running;
        work()
    })
}

#[derive(Default)]
struct Watch {
    clock: Option<Micros>,
    periods_held: u32,
    said: Option<(String, Instant)>,
}

impl Watch {
    fn look(&mut self, sources: &[Status]) -> Option<String> {
        let slowest = sources.iter().min_by_key(|source| (source.clock, source.has_unread))?;
        let is_still = std::mem::replace(&mut self.clock, slowest.clock) == slowest.clock;
        let waits = |other: &Status| other.has_unread || other.clock > slowest.clock.map(|clock| clock + LAG);
        // One that has given more than the run has read is itself held back, by the queries or by an output.
        let is_holding = !slowest.has_unread && (is_still || sources.iter().any(waits));
        self.periods_held = if is_holding { self.periods_held + 1 } else { 0 };
        let cause = format!("{}: {}", slowest.name, if is_still { &slowest.reason } else { "it is behind the others" });
        if self.periods_held < PATIENCE
            || self.said.as_ref().is_some_and(|said| said.0 == cause && said.1.elapsed() < REMINDER)
        {
            return None;
        }
        let clock =
            slowest.clock.map_or("has not started".into(), |clock| format!("is at {}", time::format_time(clock)));
        let (cause, _) = self.said.insert((cause, Instant::now()));
        Some(format!("status: the clock {clock}, held back by {cause}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_slowest_source_is_named_once_unless_the_run_is_what_is_slow() {
        let lines = |has_unread: bool, pace: Micros| {
            let (mut watch, reason) = (Watch::default(), || "it is gone".to_owned());
            let look = |second: Micros| {
                let slow = Status { name: "slow".into(), clock: Some(second * pace), reason: reason(), has_unread };
                watch.look(&[Status { name: "fast".into(), clock: Some(99 * SECOND), ..slow.clone() }, slow])
            };
            (0..20).filter_map(look).map(|line| line.split_once(", ").unwrap().1.to_owned()).collect::<Vec<_>>()
        };
        assert_eq!(lines(false, 0), ["held back by slow: it is gone"]);
        assert_eq!(lines(false, SECOND), ["held back by slow: it is behind the others"]);
        assert!(lines(true, 0).is_empty());
    }
}
