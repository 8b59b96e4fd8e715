//! Seeded events for the workloads, as CSV with the columns `ts`, `id`, `kind` and `value`.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fmt::Display;
use std::io::{Result, Write};

use fastrand::Rng;

/// The time of the first event, in milliseconds.
pub const START: u64 = 1_700_000_000_000;
/// Values are hundredths, from 0 up to this.
pub const CENTS: u32 = 10_000;

/// What a workload's events are like. Unless it says otherwise, there is one each millisecond.
#[derive(Clone, Copy)]
pub enum Data {
    /// Ids `k0`, `k1`, ... and kinds `A`, `B`, ..., all equally likely.
    Lettered { ids: u32, kinds: u8 },
    /// The same, with kinds `t0`, `t1`, ...
    Numbered { ids: u32, kinds: u32 },
    /// A call with a new id starts on every even millisecond. 1% end after the 1000 ms limit.
    Calls,
    /// 100,000 hosts, each staying in a low, warning or critical band for a while.
    Metrics,
    /// Many partial matches and few that complete: `C` is one event in 100,000.
    Dense,
}

impl Data {
    pub fn write(self, events: u64, seed: u64, out: &mut dyn Write) -> Result<()> {
        writeln!(out, "ts,id,kind,value")?;
        let rng = &mut Rng::with_seed(seed);
        match self {
            Data::Lettered { ids, kinds } => (0..events).try_for_each(|time| {
                row(out, time, ('k', rng.u32(..ids)), char::from(b'A' + rng.u8(..kinds)), rng.u32(..CENTS))
            }),
            Data::Numbered { ids, kinds } => (0..events).try_for_each(|time| {
                row(out, time, ('k', rng.u32(..ids)), format_args!("t{}", rng.u32(..kinds)), rng.u32(..CENTS))
            }),
            Data::Calls => calls(events, rng, out),
            Data::Metrics => metrics(events, rng, out),
            Data::Dense => (0..events).try_for_each(|time| {
                let kind = if rng.f64() < 1e-5 { 'C' } else { ['A', 'B', 'D', 'E'][rng.usize(..4)] };
                row(out, time, ('k', 0), kind, rng.u32(..CENTS))
            }),
        }
    }
}

fn row(out: &mut dyn Write, time: u64, id: (char, impl Display), kind: impl Display, cents: u32) -> Result<()> {
    writeln!(out, "{},{}{},{kind},{}.{:02}", START + time, id.0, id.1, cents / 100, cents % 100)
}

fn calls(events: u64, rng: &mut Rng, out: &mut dyn Write) -> Result<()> {
    let (mut ends, mut call) = (BinaryHeap::<Reverse<(u64, u64)>>::new(), 0);
    for _ in 0..events {
        if let Some(&Reverse((time, ended))) = ends.peek().filter(|Reverse((time, _))| *time < 2 * call) {
            ends.pop();
            row(out, time, ('c', ended), "end", rng.u32(..CENTS))?;
        } else {
            let took = if rng.f64() < 0.01 { 1001 + 2 * rng.u64(..500) } else { 1 + 2 * rng.u64(..450) };
            ends.push(Reverse((2 * call + took, call)));
            row(out, 2 * call, ('c', call), "start", rng.u32(..CENTS))?;
            call += 1;
        }
    }
    Ok(())
}

fn metrics(events: u64, rng: &mut Rng, out: &mut dyn Write) -> Result<()> {
    let bands = [0..5000, 5000..8000, 8000..CENTS];
    let mut band_of = vec![0; 100_000];
    (0..events).try_for_each(|time| {
        let host = rng.usize(..band_of.len());
        if rng.f64() < 0.1 {
            band_of[host] = rng.usize(..bands.len());
        }
        row(out, time, ('h', host), "cpu", rng.u32(bands[band_of[host]].clone()))
    })
}
