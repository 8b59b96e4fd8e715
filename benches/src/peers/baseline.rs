//! Each workload as a loop written by hand for that one query: the yardstick for the engine.
//!
//! The loops rely on the generated data: sorted, no nulls, no two events of one id at one time. The targets are
//! shares of their speed, so a change to a loop changes what its target means.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasherDefault, Hasher};
use std::hint::black_box;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, bail};

use super::Throughput;

/// A string of at most 16 bytes, held inline.
type Text = u128;
type Map<V> = HashMap<Text, V, BuildHasherDefault<Fold>>;

#[derive(Default)]
struct Fold(u64);

impl Hasher for Fold {
    fn write(&mut self, _: &[u8]) {
        unreachable!("keys are u128")
    }
    fn write_u128(&mut self, key: u128) {
        let product =
            u128::from(key as u64 ^ 0x243f_6a88_85a3_08d3) * u128::from((key >> 64) as u64 ^ 0x9e37_79b9_7f4a_7c15);
        self.0 = product as u64 ^ (product >> 64) as u64;
    }
    fn finish(&self) -> u64 {
        self.0
    }
}

fn text(s: &str) -> Text {
    let mut bytes = [0; 16];
    bytes[..s.len()].copy_from_slice(s.as_bytes());
    Text::from_le_bytes(bytes)
}

#[derive(Default)]
pub struct Events {
    ts: Vec<i64>,
    id: Vec<Text>,
    kind: Vec<Text>,
    value: Vec<f64>,
}

impl Events {
    fn read(path: &Path) -> Result<Self> {
        let mut events = Events::default();
        for line in std::fs::read_to_string(path)?.lines().skip(1) {
            let [ts, id, kind, value] = line.split(',').collect::<Vec<_>>()[..] else {
                bail!("expected four cells: {line}")
            };
            events.ts.push(ts.parse()?);
            events.id.push(text(id));
            events.kind.push(text(kind));
            events.value.push(value.parse()?);
        }
        Ok(events)
    }

    fn iter(&self) -> impl Iterator<Item = (i64, Text, Text, f64)> + '_ {
        (0..self.ts.len()).map(|i| (self.ts[i], self.id[i], self.kind[i], self.value[i]))
    }
}

/// Counts rows, and keeps the optimiser from skipping the work of making them.
#[derive(Default)]
pub struct Rows(u64);

impl Rows {
    fn push<T>(&mut self, row: T) {
        black_box(row);
        self.0 += 1;
    }
}

type Recent = VecDeque<(i64, f64)>;

fn expire(recent: &mut Recent, oldest: i64) {
    while recent.front().is_some_and(|e| e.0 < oldest) {
        recent.pop_front();
    }
}

pub fn filter(events: &Events, rows: &mut Rows) {
    let wanted = text("A");
    for (ts, id, kind, value) in events.iter() {
        if (kind == wanted) & (value > 90.0) {
            rows.push((ts, id, value));
        }
    }
}

/// a;b;c by id, where `fits` compares the three values.
fn three_steps(events: &Events, rows: &mut Rows, within: i64, fits: impl Fn(f64, f64) -> bool) {
    let (a, b, c) = (text("A"), text("B"), text("C"));
    let mut keys: Map<[Recent; 2]> = Map::default();
    for (ts, id, kind, value) in events.iter() {
        if kind == a || kind == b {
            let recent = &mut keys.entry(id).or_default()[usize::from(kind == b)];
            expire(recent, ts - within);
            recent.push_back((ts, value));
        } else if kind == c {
            let Some([firsts, seconds]) = keys.get_mut(&id) else { continue };
            expire(firsts, ts - within);
            for second in seconds.iter().filter(|second| fits(second.1, value)) {
                for first in firsts.iter().take_while(|first| first.0 < second.0) {
                    if fits(first.1, second.1) {
                        rows.push((first.0, ts, id, value - first.1));
                    }
                }
            }
        }
    }
}

pub fn sequence(events: &Events, rows: &mut Rows) {
    three_steps(events, rows, 60_000, |x, y| x < y);
}

pub fn dense(events: &Events, rows: &mut Rows) {
    three_steps(events, rows, 400, |_, _| true);
}

pub fn timeout(events: &Events, rows: &mut Rows) {
    let start = text("start");
    let (mut open, mut due) = (Map::<i64>::default(), VecDeque::<(i64, Text)>::new());
    for (ts, id, kind, _) in events.iter() {
        while let Some((at, call)) = due.front().copied().filter(|next| next.0 <= ts) {
            due.pop_front();
            if let Some(started) = open.remove(&call) {
                rows.push((started, at, call));
            }
        }
        if kind == start {
            open.insert(id, ts);
            due.push_back((ts + 1000, id));
        } else {
            open.remove(&id);
        }
    }
}

pub fn kleene(events: &Events, rows: &mut Rows) {
    let mut keys: Map<Recent> = Map::default();
    for (ts, id, _, value) in events.iter() {
        let recent = keys.entry(id).or_default();
        expire(recent, ts - 60_000);
        let mut total = value;
        for (between, first) in recent.iter().rev().enumerate() {
            total += first.1;
            if between > 0 && total > 750.005 {
                rows.push((first.0, ts, id, between, total));
            }
        }
        recent.push_back((ts, value));
    }
}

pub fn window(events: &Events, rows: &mut Rows) {
    #[derive(Clone, Copy)]
    struct Pane(f64, f64, f64, u64);
    const EMPTY: Pane = Pane(f64::INFINITY, f64::NEG_INFINITY, 0.0, 0);
    let merge = |x: Pane, y: Pane| Pane(x.0.min(y.0), x.1.max(y.1), x.2 + y.2, x.3 + y.3);
    // For each id and each of the last five periods: the events on its tick, and those after it.
    let mut keys: Map<[[Pane; 2]; 5]> = Map::default();
    let first = (events.ts[0] - 1) / 2000;
    let mut period = first;
    for (ts, id, _, value) in events.iter() {
        while ts >= (period + 1) * 2000 {
            period += 1;
            for (id, panes) in &mut keys {
                let oldest = (period % 5) as usize;
                panes[oldest][0] = EMPTY;
                let all = panes.iter().flatten().copied().fold(EMPTY, merge);
                if period - first >= 5 && all.3 > 0 {
                    rows.push((period, *id, all.0, all.1, all.2 / all.3 as f64, all.3));
                }
                panes[oldest][1] = EMPTY;
            }
        }
        let panes = keys.entry(id).or_insert([[EMPTY; 2]; 5]);
        let pane = &mut panes[(period % 5) as usize][usize::from(ts != period * 2000)];
        *pane = merge(*pane, Pane(value, value, value, 1));
    }
}

pub fn alerts(events: &Events, rows: &mut Rows) {
    #[derive(Default)]
    struct Host {
        band: u8,
        streak: u8,
        raised: bool,
    }
    let mut hosts: Map<Host> = Map::default();
    for (ts, id, _, value) in events.iter() {
        let (host, band) = (hosts.entry(id).or_default(), u8::from(value >= 50.0) + u8::from(value >= 80.0));
        if band != host.band {
            if host.raised {
                rows.push((ts, id, host.band));
            }
            *host = Host { band, ..Host::default() };
        }
        if band > 0 {
            host.streak += 1;
            if host.streak == 10 {
                (host.streak, host.raised) = (0, true);
                rows.push((ts, id, value));
            }
        }
    }
}

pub fn rules(events: &Events, rows: &mut Rows) {
    // For each kind: the rule that it opens and the rule that it closes.
    let mut roles: Map<[usize; 2]> = Map::default();
    for rule in 0..1000 {
        roles.entry(text(&format!("t{rule}"))).or_default()[0] = rule;
        roles.entry(text(&format!("t{}", (7 * rule + 1) % 1000))).or_default()[1] = rule;
    }
    let mut opened = vec![VecDeque::<(i64, Text)>::new(); 1000];
    for (ts, id, kind, value) in events.iter() {
        let [opens, closes] = roles[&kind];
        let waiting = &mut opened[closes];
        while waiting.front().is_some_and(|first| first.0 < ts - 5000) {
            waiting.pop_front();
        }
        for first in waiting.iter().filter(|first| first.1 == id) {
            rows.push((closes, first.0, ts, id, value));
        }
        if value > (opens % 50) as f64 {
            opened[opens].push_back((ts, id));
        }
    }
}

pub type Loop = fn(&Events, &mut Rows);

/// Parses the file, untimed, and reports the best of five passes over it, as `epl bench` does.
pub fn measure(run: Loop, data: &Path) -> Result<Throughput> {
    let events = Events::read(data).with_context(|| data.display().to_string())?;
    let (mut best, mut count) = (f64::INFINITY, 0);
    for _ in 0..5 {
        let (mut rows, began) = (Rows::default(), Instant::now());
        run(&events, &mut rows);
        (best, count) = (best.min(began.elapsed().as_secs_f64()), rows.0);
    }
    Ok(Throughput { rows: count, events_per_second: events.ts.len() as f64 / best })
}
