//! What each query has done since it began, or since the server did.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::AddAssign;

use epl_connectors::RowCounts;
use timely_epl::plan::{FeedId, Kernel, NodeId, Output, StreamId};
use timely_epl::time::Micros;
use timely_epl::{Plan, Snapshot};

/// The rows of some input.
#[derive(Clone, Copy, Default)]
pub(super) struct Flow {
    pub events: u64,
    pub late: u64,
}

impl AddAssign for Flow {
    fn add_assign(&mut self, more: Self) {
        (self.events, self.late) = (self.events + more.events, self.late + more.late);
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct QueryFigures {
    /// That of the input streams that it depends on.
    pub flow: Flow,
    pub rows: u64,
    pub rejected: u64,
    pub state_bytes: u64,
}

#[derive(Clone, Default)]
pub(super) struct Figures {
    /// Each with its input streams. Its flow leaves out what those have had under the present plan.
    queries: HashMap<String, (QueryFigures, BTreeSet<StreamId>)>,
    streams: BTreeMap<StreamId, Flow>,
    pub total: Flow,
    /// The rows that could not be read or sent, and the events that a query failed on.
    pub rejected: u64,
    /// The events of streams that no query reads.
    pub unread: u64,
    /// Every row that ends before this has been written.
    pub clock: Option<Micros>,
    pub changes: u64,
}

/// The input streams of each query, whether it reads them itself or through other queries.
fn inputs_by_query(plan: &Plan) -> Vec<BTreeSet<StreamId>> {
    let mut writers: Vec<Vec<NodeId>> = vec![Vec::new(); plan.streams.len()];
    let mut feeds: Vec<Vec<FeedId>> = vec![Vec::new(); plan.queries.len()];
    for (id, node) in plan.nodes.iter().enumerate() {
        for output in &node.outputs {
            match (output, &node.kernel) {
                (Output::Insert(insert), _) => writers[insert.stream].push(id),
                (Output::Print(_), Kernel::Reactor(_)) => {}
                (Output::Print(query), _) => feeds[*query].extend(&node.feeds),
            }
        }
        let statements = if let Kernel::Reactor(reactor) = &node.kernel { &reactor.statements[..] } else { &[] };
        statements.iter().for_each(|one| feeds[one.query].extend(one.taps.iter().map(|tap| node.feeds[tap.input])));
    }
    let inputs = |mut pending: Vec<FeedId>| {
        let mut streams = BTreeSet::new();
        while let Some(stream) = pending.pop().map(|feed| plan.feeds[feed].stream) {
            if streams.insert(stream) {
                pending.extend(writers[stream].iter().flat_map(|&node| &plan.nodes[node].feeds));
            }
        }
        streams.into_iter().filter(|&stream| plan.streams[stream].input.is_some()).collect()
    };
    feeds.into_iter().map(inputs).collect()
}

impl Figures {
    /// Goes on under another plan, in which the queries that have `started` count from zero.
    pub fn follow(&mut self, plan: &Plan, started: &[String]) {
        let started: BTreeSet<_> = started.iter().collect();
        let carry = |(query, inputs): (&timely_epl::plan::Query, _)| {
            let so_far = if started.contains(&query.name) { QueryFigures::default() } else { self.of(&query.name) };
            (query.name.clone(), (so_far, inputs))
        };
        self.queries = plan.named_queries().iter().zip(inputs_by_query(plan)).map(carry).collect();
        self.streams.clear();
    }

    pub fn of(&self, query: &str) -> QueryFigures {
        let Some((mut figures, inputs)) = self.queries.get(query).map(|own| (own.0, &own.1)) else {
            return QueryFigures::default();
        };
        inputs.iter().filter_map(|stream| self.streams.get(stream)).for_each(|&flow| figures.flow += flow);
        figures
    }

    pub fn own(&mut self, query: &str) -> Option<&mut QueryFigures> {
        self.queries.get_mut(query).map(|own| &mut own.0)
    }

    pub fn add_input(&mut self, counts: &RowCounts) {
        let read = counts.read.iter().map(|(stream, &events)| (stream, Flow { events, late: 0 }));
        for (&stream, flow) in read.chain(counts.late.iter().map(|(stream, &late)| (stream, Flow { events: 0, late })))
        {
            *self.streams.entry(stream).or_default() += flow;
            self.total += flow;
        }
        self.unread += counts.unread;
    }

    pub fn weigh(&mut self, snapshot: &Snapshot) {
        for (query, bytes) in snapshot.state_sizes() {
            self.own(query).into_iter().for_each(|figures| figures.state_bytes = bytes);
        }
    }

    /// How far the rows are behind the wall clock, in seconds.
    pub fn lag(&self) -> Option<f64> {
        self.clock.map(|clock| epl_connectors::wall_clock().saturating_sub(clock).max(0) as f64 / 1e6)
    }
}
