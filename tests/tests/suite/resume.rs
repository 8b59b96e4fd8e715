//! A run that is saved and resumed, with other workers and other queries, goes on as an unbroken one.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use epl_connectors::JsonLines;
use epl_tests::model::{random_case, seeds};
use epl_tests::{Case, end_micros, to_events};
use fastrand::Rng;
use serde_json::{Value, json};
use timely::dataflow::InputHandleVec;
use timely::dataflow::operators::vec::Map;
use timely::dataflow::operators::{Inspect, Probe};
use timely_epl::data::Cells;
use timely_epl::time::Micros;
use timely_epl::{
    Engine, Observed, Options, Plan, Progress, Recovery, Request, RestoreError, Resume, RunPlan, SealError, Snapshot,
    Source, Until,
};

fn compile(program: &str, intervals: bool) -> Arc<Plan> {
    let observed = ["s", "t"].map(|stream| (stream.into(), Observed { intervals, ..Observed::default() })).into();
    let compiled =
        timely_epl::compile_with(vec![Source::new("program", program)], &Options { observed, ..Options::default() });
    compiled.unwrap_or_else(|errors| panic!("{errors}")).plan
}

/// How one run of several ends.
#[derive(Clone, Copy)]
enum Ending {
    Finish,
    /// It is saved before this event, and goes on to the end. Only what it has made until then is kept.
    Crash(usize),
    /// Its clock stops before this event, and it takes in the events before the second.
    Suspend(usize, usize),
}

/// One run over `events` from the one at `first`. Each is sent `lag` behind its time.
#[derive(Clone)]
struct Leg {
    plan: Arc<Plan>,
    events: Arc<[Value]>,
    until: Until,
    lag: Micros,
    workers: usize,
    first: usize,
    ending: Ending,
}

impl Leg {
    fn whole(plan: &Arc<Plan>, events: &[Value], until: Until) -> Self {
        Self { plan: plan.clone(), events: events.into(), until, lag: 0, workers: 1, first: 0, ending: Ending::Finish }
    }

    fn timestamp(&self, event: usize) -> Progress {
        Progress { watermark: end_micros(&self.events[event]) - self.lag, round: event as u64 }
    }

    /// The rows, in order, and the snapshot as it comes back from its bytes.
    fn run(&self, from: Option<Snapshot>) -> (Vec<String>, Snapshot) {
        let resume = from.map(|snapshot| Resume::new(&self.plan, snapshot).unwrap());
        let (leg, results) = (self.clone(), Arc::new(Mutex::new((Vec::new(), None))));
        let (request, last) = match self.ending {
            Ending::Finish => (None, self.events.len()),
            Ending::Crash(at) => (Some((at, Request::Snapshot)), self.events.len()),
            Ending::Suspend(at, last) => (Some((at, Request::Suspend)), last),
        };
        let cut = if let Ending::Crash(at) = self.ending { Some(self.timestamp(at)) } else { None };
        let shared = results.clone();
        let work = move |worker: &mut timely::worker::Worker| {
            let (mut events, mut requests) = (InputHandleVec::new(), InputHandleVec::new());
            let (rows, snapshots, format) = (shared.clone(), shared.clone(), JsonLines::new(&leg.plan));
            let probe = worker.dataflow(|scope| {
                let recovery = Recovery { requests: Some(requests.to_stream(scope)), resume: resume.as_ref() };
                let outputs = events.to_stream(scope).run_plan_with(&leg.plan, leg.until, recovery).unwrap();
                outputs.snapshots.inspect(move |taken| {
                    if taken.at == cut {
                        assert!(snapshots.lock().unwrap().1.replace(taken.snapshot.to_bytes()).is_none());
                    }
                });
                let lines = outputs.matches.map(move |matches| {
                    let lines = Cells::Text(format.format(&matches)).into();
                    matches.batch.with_columns(vec![lines])
                });
                let merged = outputs.merger.merge(lines).inspect_core(move |seen| {
                    let Some((_, batches)) = seen.ok().filter(|seen| cut.is_none() || seen.0.least() < cut.as_ref())
                    else {
                        return;
                    };
                    let lines =
                        batches.iter().flat_map(|batch| (0..batch.len()).map(|row| batch.columns()[0].get(row)));
                    rows.lock().unwrap().0.extend(lines.map(|line| line.to_string()));
                });
                merged.probe().0
            });
            for at in leg.first..last {
                events.advance_to(leg.timestamp(at));
                requests.advance_to(leg.timestamp(at));
                request.filter(|request| request.0 == at).into_iter().for_each(|request| requests.send(request.1));
                if at % worker.peers() == worker.index() {
                    events.send(to_events(&leg.plan, &leg.events[at], at as u64));
                }
                if at % 5 == worker.index() {
                    worker.step();
                }
            }
            drop((events, requests));
            while !probe.done() {
                worker.step_or_park(None);
            }
        };
        let ends = timely::execute(timely::Config::process(self.workers), work).unwrap().join();
        assert!(ends.iter().all(Result::is_ok), "{ends:?}");
        let (rows, bytes) = std::mem::take(&mut *results.lock().unwrap());
        (rows, Snapshot::from_bytes(&bytes.expect("there is a snapshot")).unwrap())
    }
}

fn check_broken_run(case: &Case, rng: &mut Rng) {
    let plan = compile(&case.program, case.has_intervals());
    let until = case.clock_stop();
    let mut leg = Leg { lag: rng.choice([0, 0, 1500, 400_000]).unwrap(), ..Leg::whole(&plan, &case.events, until) };
    let (unbroken, count) = (leg.run(None).0, case.events.len());
    let (mut rows, mut snapshot) = (Vec::new(), None);
    while leg.first < count {
        let at = rng.usize(leg.first..leg.first + 2 + count / 2);
        let (ending, next) = match rng.usize(1..4) {
            _ if at >= count => (Ending::Finish, count),
            more if rng.bool() && at + more < count => (Ending::Suspend(at, at + more), at + more),
            _ => (Ending::Crash(at), at),
        };
        leg = Leg { workers: rng.usize(1..=3), ending, ..leg };
        let (more, saved) = leg.run(snapshot.take());
        rows.extend(more);
        (snapshot, leg.first) = (Some(saved), next);
    }
    assert_eq!(rows, unbroken, "{}\n{}", case.name, case.program);
    assert_eq!(Leg { ending: Ending::Finish, ..leg }.run(snapshot).0, [""; 0], "after its end: {}", case.name);
}

#[test]
fn each_case_gives_the_same_rows_when_it_is_resumed_by_other_workers() {
    let declared = |case: &Case| case.program.to_lowercase().starts_with("create s");
    let cases: Vec<Case> = Case::all().into_iter().filter(declared).collect();
    assert!(cases.len() > 1000);
    (0..).zip(&cases).for_each(|(seed, case)| check_broken_run(case, &mut Rng::with_seed(seed)));
}

#[test]
fn random_programs_give_the_same_rows_when_they_are_resumed_by_other_workers() {
    for (seed, case) in seeds(300).filter_map(|seed| Some((seed, random_case(seed)?))) {
        check_broken_run(&case, &mut Rng::with_seed(seed));
    }
}

fn by_query(rows: Vec<String>) -> BTreeMap<String, Vec<String>> {
    let mut queries: BTreeMap<String, Vec<String>> = BTreeMap::new();
    rows.into_iter().for_each(|row| queries.entry(row.split('"').nth(3).unwrap().into()).or_default().push(row));
    queries
}

/// Runs `events` in four legs, each with its own choice of `rules` in its own order. Each rule's rows must be those
/// that it gives with no others, over the events that came while it was there.
fn check_changing_rules(streams: &str, rules: &[String], events: &[Value], rng: &mut Rng) -> usize {
    let mut leg = Leg::whole(&compile(streams, false), events, Until::LastEvent);
    leg.lag = rng.choice([0, 6000]).unwrap();
    let (mut snapshot, mut compared) = (None, 0);
    // For each rule that is there: when it began, and its rows since.
    let mut present: BTreeMap<usize, (Option<Micros>, Vec<String>)> = BTreeMap::new();
    for quarter in 1..=4 {
        let mut chosen: Vec<usize> = (0..rules.len()).filter(|_| rng.u8(..4) > 0).collect();
        rng.shuffle(&mut chosen);
        let last = events.len() * quarter / 4;
        leg.plan = compile(&chosen.iter().fold(streams.to_owned(), |text, &rule| text + &rules[rule]), false);
        (leg.workers, leg.ending) = (rng.usize(1..=3), if quarter < 4 { Ending::Crash(last) } else { Ending::Finish });
        let began =
            snapshot.as_ref().map(|saved: &Snapshot| saved.watermark().max(end_micros(&events[leg.first - 1]) + 1));
        let (rows, saved) = leg.run(snapshot.take());
        let mut rows = by_query(rows);
        present.retain(|rule, _| chosen.contains(rule));
        for (rule, query) in chosen.iter().zip(&leg.plan.queries) {
            present.entry(*rule).or_insert((began, Vec::new())).1.extend(rows.remove(&query.name).unwrap_or_default());
        }
        (snapshot, leg.first) = (Some(saved), last);
    }
    for (rule, (began, rows)) in present {
        let opening = began.map(|began| json!({"_stream_": "unread", "_end_time_": began as f64 / 1000.0}));
        let seen = events.iter().filter(|event| began.is_none_or(|began| end_micros(event) >= began)).cloned();
        let seen: Vec<Value> = opening.into_iter().chain(seen).collect();
        let alone =
            Leg::whole(&compile(&format!("{streams}{}", rules[rule]), false), &seen, Until::LastEvent).run(None).0;
        assert_eq!(rows, alone, "{}, from {began:?}", rules[rule]);
        compared += usize::from(!rows.is_empty());
    }
    compared
}

#[test]
fn rules_that_share_a_join_come_and_go_without_a_trace_in_each_other() {
    for seed in 1..=3 {
        let rng = &mut Rng::with_seed(seed);
        let program = crate::sharing::program(14, rng);
        let rules = program.lines().skip(1).filter(|rule| !rule.contains(" due"));
        let rules: Vec<String> = rules.map(|rule| format!("{rule}\n")).collect();
        assert!(check_changing_rules(crate::sharing::STREAMS, &rules, &crate::sharing::events(rng), rng) > 50);
    }
}

#[test]
fn statements_that_share_a_context_come_and_go_without_a_trace_in_each_other() {
    let streams = format!("{}create context P partition by id from s;\n", crate::sharing::STREAMS);
    let rules = [
        "select context.key1 as k, count(*) as c, sum(x) as total from s",
        "select kind, max(n) as most from s(n > 3)#time(30 msec) group by kind",
        "select (select x from s#lastevent) as x from pattern [every [3] (s(n < 8) and not s(n >= 8))]",
        "select (select kind from s#lastevent) as kind from pattern [every (s(n = 1) -> s(n = 2))]",
        "select a.x as x, b.kind as kind from pattern [every a=s(n > 8) -> b=s(n = a.n) where timer:within(90 msec)]",
        "select a.any as any from pattern [every a=s(n = 0) -> timer:interval(25 msec) and not s(n = 5)]",
        "select current_timestamp as now from pattern [every timer:interval(70 msec)]",
        "select prior(2, kind) as kind, median(x) as x from s#length(5) output last every 40 msec",
        "select * from s match_recognize (measures A.x as x, B.kind as kind pattern (A B) define A as A.n > 5, B as B.n > A.n)",
        "select a.n as n, b.x as x from s(n < 3)#length(2) a, s(n > 9)#unique(kind) b where a.kind = b.kind",
    ];
    let rules: Vec<String> = (0..).zip(rules).map(|(at, rule)| format!("@name('r{at}') context P {rule};\n")).collect();
    for seed in 1..=12 {
        let rng = &mut Rng::with_seed(seed);
        assert!(check_changing_rules(&streams, &rules, &crate::sharing::events(rng), rng) >= 3);
    }
}

const PROGRAM: &str = "CREATE STREAM s (id STRING, n BIGINT) WATERMARK 9 DEDUPLICATE BY n;
    CREATE TIMER tick EVERY 10;
    CREATE FUNCTION half(x) AS x / 2;
    CREATE FUNCTION quarter(x) AS half(half(x));
    create context P partition by id from s;
    CREATE QUERY pair SELECT quarter(a.n) AS n FROM s a, s b PATTERN a;b WITHIN 5;
    CREATE QUERY count SELECT count(k.id) AS n FROM tick a, s k, tick b PATTERN a;k^+;b WITHIN 10;
    @name('sum') context P select sum(n) as n from s;";

#[test]
fn a_changed_query_is_refused_by_name_unless_it_starts_afresh() {
    let plan = compile(PROGRAM, false);
    let mut engine = Engine::new(plan.clone(), Until::LastEvent);
    engine.push(&to_events(&plan, &json!({"_stream_": "unread", "_end_time_": 1}), 1));
    let snapshot = engine.snapshot().unwrap();
    for (old, new, changed) in [
        ("WITHIN 5", "within   5 -- a comment\n", &[][..]),
        ("n BIGINT", "n BIGINT, more DOUBLE", &[]),
        ("WITHIN 5", "WITHIN 6", &["pair"]),
        ("x / 2", "x / 3", &["pair"]),
        ("EVERY 10", "EVERY 10 START 3", &["count"]),
        ("by id", "by n", &["sum"]),
        ("WATERMARK 9", "WATERMARK 8", &["s"]),
        ("n BIGINT", "n DOUBLE", &["pair", "s", "sum"]),
    ] {
        let plan = compile(&PROGRAM.replace(old, new), false);
        let names = match Resume::new(&plan, snapshot.clone()) {
            Err(RestoreError::Changed(names)) => names,
            other => other.map(|_| Vec::new()).unwrap(),
        };
        assert_eq!(names, changed, "{new}");
        assert!(Resume::resetting(&plan, snapshot.clone(), &names).is_ok(), "{new}");
    }
}

#[test]
fn bytes_that_are_damaged_or_of_a_later_release_are_refused() {
    let bytes = Engine::new(compile(PROGRAM, false), Until::LastEvent).snapshot().unwrap().to_bytes();
    for at in 0..bytes.len() {
        let flipped = [&bytes[..at], &[bytes[at] ^ 1], &bytes[at + 1..]].concat();
        for damaged in [&flipped, &bytes[..at]] {
            assert!(matches!(Snapshot::from_bytes(damaged), Err(RestoreError::Unreadable(SealError::Damaged))));
        }
    }
    let later = timely_epl::Seal { magic: *b"EPLSTATE", version: 99 }.close(&());
    assert!(matches!(Snapshot::from_bytes(&later), Err(RestoreError::Unreadable(SealError::OtherVersion(99)))));
}

/// The rows of each query, when a few rules are renamed, and so begin again, at each of many restarts.
fn rows_under_replacement(is_shared: bool) -> BTreeMap<String, String> {
    let rng = &mut Rng::with_seed(7);
    let mut rules: Vec<String> = crate::sharing::program(12, rng).lines().skip(1).map(Into::into).collect();
    let events = crate::sharing::events(rng);
    let (mut snapshot, mut rows, mut was_apart) = (None, BTreeMap::<String, String>::new(), false);
    for (leg, events) in events.chunks(10).enumerate() {
        for _ in (0..30).filter(|_| leg < 15) {
            let rule = rng.usize(..rules.len());
            rules[rule] = rules[rule].replacen("QUERY ", &format!("QUERY n{leg}"), 1);
        }
        let whole = compile(&format!("{}{}", crate::sharing::STREAMS, rules.join("\n")), false);
        let plan = if is_shared { whole } else { Arc::new(Plan { sharing: Default::default(), ..(*whole).clone() }) };
        let resume = snapshot.take().map(|snapshot| Resume::new(&plan, snapshot).unwrap());
        let mut engine = resume.as_ref().map_or(Engine::new(plan.clone(), Until::LastEvent), |resume| {
            was_apart |= resume.shares_more_at().is_some();
            Engine::resume(resume, Until::LastEvent).unwrap()
        });
        if let Some(resume) = resume.filter(|_| leg == 24 && is_shared) {
            let large = |plan: &Plan| -> Vec<_> {
                let members = plan.sharing.families.values().map(|family| family.variants.concat().len());
                members.filter(|&members| members >= 8).collect()
            };
            assert_eq!((was_apart, resume.shares_more_at()), (true, None));
            assert!(large(&plan).len() > 8 && large(resume.plan()).starts_with(&large(&plan)));
        }
        (10 * leg as u64..).zip(events).for_each(|(line, event)| engine.push(&to_events(&plan, event, line)));
        engine.advance(end_micros(&events[9]));
        for matches in engine.take_matches() {
            let lines = JsonLines::new(&plan).format(&matches);
            for (row, line) in lines.iter().enumerate() {
                let text = rows.entry(plan.queries[matches.query(row)].name.clone()).or_default();
                text.push_str(&String::from_utf8_lossy(line));
            }
        }
        snapshot = engine.snapshot();
    }
    rows
}

#[test]
fn rules_that_were_replaced_share_again_once_they_have_settled() {
    let (shared, apart) = (rows_under_replacement(true), rows_under_replacement(false));
    assert!(shared.len() > 200 && shared.keys().eq(apart.keys()));
    shared.iter().for_each(|(query, rows)| assert_eq!(*rows, apart[query], "{query}"));
}

#[test]
fn a_rule_that_began_after_an_event_was_dated_ahead_does_not_take_it_from_its_family() {
    let rule =
        |n: usize| format!("CREATE QUERY r{n} SELECT a.x AS x FROM s a, s b PATTERN a;b WHERE b.n = {n} WITHIN 5;");
    let plan = |first| {
        compile(&(first..10).map(rule).fold(crate::sharing::STREAMS.into(), |all: String, one| all + &one), false)
    };
    let event = |time: u64, n: u64| json!({"_stream_": "s", "_end_time_": time, "n": n, "x": time as f64});
    let (before, after) = (plan(1), plan(0));
    let mut engine = Engine::new(before.clone(), Until::LastEvent);
    [1, 100].into_iter().for_each(|time| engine.push(&to_events(&before, &event(time, 99), time)));
    engine.advance(2000);
    let resume = Resume::new(&after, engine.snapshot().unwrap().taken_at(3000)).unwrap();
    assert_eq!(resume.start(), Some(3001));
    engine = Engine::resume(&resume, Until::LastEvent).unwrap();
    engine.advance(50_000);
    let resume = Resume::new(&after, engine.snapshot().unwrap()).unwrap();
    assert_eq!(resume.plan().sharing.families[&0].variants.len(), 10);
    engine = Engine::resume(&resume, Until::LastEvent).unwrap();
    engine.push(&to_events(&after, &event(102, 4), 102));
    engine.finish();
    let rows: Vec<_> =
        engine.take_matches().iter().map(|rows| (rows.query(0), rows.batch.columns()[0].get(0))).collect();
    assert_eq!(rows, [(4, 100.0.into())]);
}
