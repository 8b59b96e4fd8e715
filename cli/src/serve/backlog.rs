//! The latest rows, which every subscriber reads at its own pace.
//!
//! They are kept once, up to a fixed size, so a subscriber costs no memory and never holds the queries up. One that
//! falls so far behind that rows are gone before it has read them is told how many.

use std::collections::{HashSet, VecDeque};
use std::io::Write;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use xxhash_rust::xxh3::xxh3_64;

use crate::runner::lock;

/// About the most bytes in a page, and in one write to a subscriber.
const PAGE: usize = 64 << 10;
/// How long a subscription waits for rows before it finds out whether its client is still there.
const WAIT: Duration = Duration::from_millis(500);
/// The time between the blank lines that keep proxies from closing a quiet subscription.
const HEARTBEAT: Duration = Duration::from_secs(15);

#[derive(Default)]
struct Page {
    /// The number of its first row.
    first: u64,
    text: Vec<u8>,
    /// For each row, the digest of its query's name, and where its line ends.
    rows: Vec<(u64, usize)>,
}

impl Page {
    fn end(&self) -> u64 {
        self.first + self.rows.len() as u64
    }

    fn size(&self) -> usize {
        2 * size_of::<Self>() + self.text.len() + size_of_val(&self.rows[..])
    }
}

#[derive(Default)]
struct Pages {
    kept: VecDeque<Arc<Page>>,
    size: usize,
    /// The number of the next row.
    next: u64,
    is_closed: bool,
    subscribers: u64,
    lost: u64,
}

pub(super) struct Backlog {
    pages: Mutex<Pages>,
    has_grown: Condvar,
    most_bytes: usize,
    /// The number of this process's first row. It is the time in microseconds, to tell it from those of another.
    origin: u64,
}

impl Backlog {
    pub fn new(most_bytes: usize) -> Self {
        let origin = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64 + 1;
        let pages = Mutex::new(Pages { next: origin, ..Pages::default() });
        Self { pages, has_grown: Condvar::new(), most_bytes, origin }
    }

    /// Takes the query and the line of each row.
    pub fn add<'a>(&self, rows: impl Iterator<Item = (&'a str, &'a [u8])>) {
        let mut rows = rows.peekable();
        while rows.peek().is_some() {
            let mut page = Page::default();
            while let Some((query, line)) = rows.next_if(|_| page.text.len() < PAGE) {
                page.text.extend_from_slice(line);
                page.rows.push((xxh3_64(query.as_bytes()), page.text.len()));
            }
            page.text.shrink_to_fit();
            page.rows.shrink_to_fit();
            let pages = &mut *lock(&self.pages);
            while let Some(oldest) = pages.kept.pop_front_if(|_| pages.size + page.size() > self.most_bytes) {
                pages.size -= oldest.size();
            }
            page.first = pages.next;
            (pages.next, pages.size) = (page.end(), pages.size + page.size());
            pages.kept.push_back(page.into());
            self.has_grown.notify_all();
        }
    }

    /// Has each subscription end once it has had every row.
    pub fn close(&self) {
        lock(&self.pages).is_closed = true;
        self.has_grown.notify_all();
    }

    /// The subscribers that there are, and the rows that any have lost.
    pub fn counts(&self) -> (u64, u64) {
        let pages = lock(&self.pages);
        (pages.subscribers, pages.lost)
    }

    /// The rows of `queries`, or of all if there are none. They are those from now on, or else those `after` the one
    /// with that number, each with its own. All of this process's rows are after 0.
    pub fn subscribe(self: &Arc<Self>, queries: &[&str], after: Option<u64>) -> Subscription {
        let mut pages = lock(&self.pages);
        pages.subscribers += 1;
        let wanted = after.map_or(pages.next, |after| if after == 0 { self.origin } else { after.saturating_add(1) });
        let is_known = (self.origin..=pages.next).contains(&wanted);
        Subscription {
            backlog: self.clone(),
            queries: queries.iter().map(|query| xxh3_64(query.as_bytes())).collect(),
            is_numbered: after.is_some(),
            next: if is_known { wanted } else { self.origin },
            unsent: if is_known { Vec::new() } else { b"{\"_lost_\":null}\n".into() },
            last_sent: Instant::now(),
        }
    }
}

/// The pieces of one subscriber's answer. Each is whole lines.
pub(super) struct Subscription {
    backlog: Arc<Backlog>,
    queries: HashSet<u64>,
    is_numbered: bool,
    next: u64,
    unsent: Vec<u8>,
    last_sent: Instant,
}

impl Subscription {
    /// The pages that come next, which may be none for now. It is `None` at the end.
    fn next_pages(&mut self) -> Option<Vec<Arc<Page>>> {
        let (pages, wait) = (lock(&self.backlog.pages), if self.unsent.is_empty() { WAIT } else { Duration::ZERO });
        let waited =
            self.backlog.has_grown.wait_timeout_while(pages, wait, |all| all.next == self.next && !all.is_closed);
        let mut pages = waited.unwrap_or_else(PoisonError::into_inner).0;
        if let Some(lost @ 1..) = pages.kept.front().map(|oldest| oldest.first.saturating_sub(self.next)) {
            _ = writeln!(self.unsent, "{{\"_lost_\":{lost}}}");
            (self.next, pages.lost) = (self.next + lost, pages.lost + lost);
        }
        let (later, mut size) = (pages.kept.range(pages.kept.partition_point(|page| page.end() <= self.next)..), 0);
        let some = later.take_while(|page| {
            size += page.size();
            size - page.size() < PAGE
        });
        (pages.next > self.next || !pages.is_closed || !self.unsent.is_empty()).then(|| some.cloned().collect())
    }

    fn copy(&mut self, page: &Page) {
        let mut start = 0;
        for (number, &(query, end)) in (page.first..).zip(&page.rows) {
            let line = &page.text[std::mem::replace(&mut start, end)..end];
            if number < self.next || !(self.queries.is_empty() || self.queries.contains(&query)) {
                continue;
            } else if self.is_numbered {
                _ = write!(self.unsent, "{{\"_number_\":{number},");
            }
            self.unsent.extend_from_slice(&line[usize::from(self.is_numbered)..]);
        }
        self.next = page.end();
    }
}

impl Iterator for Subscription {
    type Item = Vec<u8>;

    fn next(&mut self) -> Option<Vec<u8>> {
        self.next_pages()?.iter().for_each(|page| self.copy(page));
        if self.unsent.is_empty() && self.last_sent.elapsed() >= HEARTBEAT {
            self.unsent.push(b'\n');
        }
        if !self.unsent.is_empty() {
            self.last_sent = Instant::now();
        }
        Some(std::mem::take(&mut self.unsent))
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        lock(&self.backlog.pages).subscribers -= 1;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn add(backlog: &Backlog, numbers: std::ops::Range<u64>) {
        let rows: Vec<_> = numbers.map(|n| (["even", "odd"][n as usize % 2], format!("{{\"n\":{n}}}\n"))).collect();
        backlog.add(rows.iter().map(|(query, line)| (*query, line.as_bytes())));
    }

    fn rows(pieces: impl Iterator<Item = Vec<u8>>) -> Vec<Value> {
        serde_json::Deserializer::from_slice(&pieces.flatten().collect::<Vec<_>>()).into_iter().flatten().collect()
    }

    #[test]
    fn each_row_is_either_read_or_counted_as_lost() {
        let (backlog, mut rng) = (Arc::new(Backlog::new(200_000)), fastrand::Rng::with_seed(1));
        let (mut subscription, mut pieces, mut made) = (backlog.subscribe(&[], None), Vec::new(), 0);
        for _ in 0..60 {
            let more = rng.u64(1..6000);
            add(&backlog, made..made + more);
            made += more;
            assert!(lock(&backlog.pages).kept.iter().map(|page| page.size()).sum::<usize>() <= 200_000);
            pieces.extend(rng.bool().then(|| subscription.next().unwrap()));
        }
        backlog.close();
        let mut next = 0;
        for row in rows(pieces.into_iter().chain(subscription)) {
            assert!(row["_lost_"].is_u64() || row["n"] == next, "{row} in place of {next}");
            next += row["_lost_"].as_u64().unwrap_or(1);
        }
        assert!(next == made && matches!(backlog.counts(), (0, lost) if lost > 0 && lost < made));
    }

    #[test]
    fn a_subscriber_goes_on_after_the_last_row_that_it_had() {
        let backlog = Arc::new(Backlog::new(1 << 20));
        add(&backlog, 0..4);
        backlog.close();
        let row = |n: u64| json!({"_number_": backlog.origin + n, "n": n});
        assert_eq!(rows(backlog.subscribe(&["odd"], Some(0))), [row(1), row(3)]);
        assert_eq!(rows(backlog.subscribe(&[], Some(backlog.origin + 1))), [row(2), row(3)]);
        assert_eq!(rows(backlog.subscribe(&[], Some(backlog.origin + 3))).len(), 0);
        for of_another_process in [backlog.origin - 1000, u64::MAX] {
            let found = rows(backlog.subscribe(&["even"], Some(of_another_process)));
            assert_eq!(found, [json!({"_lost_": null}), row(0), row(2)]);
        }
    }
}
