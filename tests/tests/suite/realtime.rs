//! The scheduler, `RATE` and `DEADLINE`, and the bounds that `epl analyze` gives.
//!
//! `EPL_SEEDS` widens the tests of random programs.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use epl_cli::Status;
use epl_tests::model::{random_case, seeds};
use epl_tests::{Case, Driver, Sandbox, Way, end_micros, json_lines};
use fastrand::Rng;
use itertools::Itertools;
use serde_json::{Value, json};
use timely::dataflow::InputHandleVec;
use timely::dataflow::operators::Inspect;
use timely_epl::bounds::{Analyzer, Assumptions, Costs, Unit};
use timely_epl::data::{Batch, Column, Position};
use timely_epl::plan::Kernel;
use timely_epl::{DeadlineWatch, Events, Notice, Observed, Options, Progress, RunPlan, Source, Tally, Until};

#[test]
fn deadlines_and_priorities_change_no_row() {
    for (seed, case) in seeds(150).filter_map(|seed| Some((seed, random_case(seed)?))) {
        let rng = &mut Rng::with_seed(seed);
        let mut clause =
            |text: &str| if rng.bool() { text.replace('#', &rng.u32(1..4).to_string()) } else { String::new() };
        let line = |line: &str| match line {
            _ if line.starts_with("<query") => {
                line.replacen("<query", &format!("<query {}", clause("deadline='# hour'")), 1)
            }
            _ if line.contains("WITHIN") => format!("{line} {}", clause("DEADLINE # hour")),
            _ => line.to_owned(),
        };
        let program = case.program.lines().map(line).join("\n");
        let (plain, urgent) = (case.check(Way::PLAIN).unwrap(), Case { program, ..case });
        let way = Way { workers: rng.usize(1..4), reach: 3, is_live: rng.bool(), batch_size: Some(rng.usize(1..9)) };
        let output = urgent.check(way).unwrap_or_else(|fault| panic!("{}\n{fault}", urgent.program));
        assert_eq!(output, plain, "seed {seed}:\n{}", urgent.program);
    }
}

#[test]
fn deadlines_go_first_and_then_the_nodes_that_hold_the_most() {
    let program = "CREATE STREAM s (n BIGINT); CREATE STREAM silent (n BIGINT); CREATE STREAM t (n BIGINT);
        CREATE QUERY lacking SELECT a.n FROM s a, s b, s c, silent x PATTERN (a;x) | (a;b;c) WITHIN 1 sec;
        CREATE QUERY inner SELECT a.n FROM s a PATTERN a INTO u;
        CREATE QUERY outer SELECT a.n FROM u a PATTERN a;
        CREATE QUERY whole SELECT a.n FROM s a, s b PATTERN a;b WITHIN 2 sec;
        CREATE QUERY later SELECT a.n FROM s a, s b PATTERN a;b WITHIN 3 sec DEADLINE 2 sec;
        CREATE QUERY sooner SELECT a.n FROM s a, s b PATTERN a;b WITHIN 4 sec DEADLINE 1 sec";
    let only = Some(["lacking", "outer", "whole", "later", "sooner"].map(String::from).into());
    let plan = timely_epl::compile_with(vec![Source::new("p", program)], &Options { only, ..Options::default() })
        .unwrap()
        .plan;
    let steps = timely::execute_directly(move |worker| {
        let (mut input, seen) = (InputHandleVec::<Progress, Events>::new(), Rc::new(RefCell::new(Vec::new())));
        let (told, names) = (seen.clone(), plan.clone());
        worker.dataflow(|scope| {
            let matches = input.to_stream(scope).run_plan(&plan, Until::LastEvent).matches;
            matches.inspect(move |rows| told.borrow_mut().push(names.queries[rows.query(0)].name.clone()));
        });
        let column = Column::from_values(timely_epl::Type::Int, (0..3).map(timely_epl::Value::Int));
        input.send(Events::new(
            plan.input("s"),
            Batch::new(vec![1, 2, 3], (0..3).map(|at| Position::new(0, at)).collect(), vec![column]),
        ));
        drop(input);
        let steps = std::iter::from_fn(|| worker.step().then(|| seen.take()));
        steps.filter(|rows| !rows.is_empty()).collect_vec()
    });
    // Each query's rows leave in a step of their own. `outer` is two light nodes from its row, and `lacking` one heavy one.
    assert_eq!(steps, [["sooner"], ["later"], ["whole"], ["outer"], ["lacking"]]);
}

const SENSORS: &str = "CREATE STREAM s (id STRING, n BIGINT) RATE 100 PER 1 sec RATE 2 PER 1 sec PER id;
    CREATE QUERY pairs SELECT a.id FROM s a, s b PATTERN a;b WHERE a.id = b.id WITHIN 3 sec";

#[test]
fn a_query_with_an_output_of_its_own_has_the_same_rows() {
    let program = format!("{SENSORS} DEADLINE 1 hour; CREATE QUERY all SELECT a.n FROM s a PATTERN a");
    let events =
        json_lines(&(0..300).map(|at| json!({"ts": at * 100, "id": (at % 7).to_string(), "n": at})).collect_vec());
    let sandbox = Sandbox::with(&[("p.epl", &program), ("s.jsonl", &events)]);
    let alone = |query| sandbox.epl(&format!("run @p.epl -i @s.jsonl --only {query} --schedule arrival")).stdout;
    let live = sandbox
        .epl_live("run @p.epl -i PIPE -w 3 --batch-size 5 -o pairs=@pairs.jsonl", &events)
        .exits(Status::Success);
    assert_eq!((sandbox.read("pairs.jsonl"), &live.stdout), (alone("pairs"), &alone("all")));
    assert!(!live.says("pairs: 0 of 1130 rows missed the deadline").stderr.contains("--output"));
    sandbox.epl_live("run @p.epl -i PIPE", &events).says("give it --output pairs=FILE");
}

#[test]
fn missed_deadlines_and_exceeded_rates_are_counted() {
    let events = [0, 1, 2, 3, 1000].map(|ts| json!({"ts": ts, "id": "p", "n": 0}));
    let sandbox = Sandbox::with(&[("p.epl", &format!("{SENSORS} DEADLINE 1 us"))]);
    let finished = sandbox.epl_live("run @p.epl -i PIPE -w 2", &json_lines(&events)).exits(Status::Success);
    assert_eq!(finished.rows().len(), 10, "no event is dropped");
    finished
        .says("past its deadline of 1 us (1 so far)")
        .says("warning: pairs: 10 of 10 rows missed the deadline")
        .says("warning: s: events are coming faster than RATE 2 PER 1 sec PER id allows")
        .says("warning: s: 2 of 5 events came faster than RATE 2 PER 1 sec PER id allows");
}

#[test]
fn a_row_is_timed_from_when_the_input_reached_its_end() {
    let (plan, start) = (timely_epl::compile(&format!("{SENSORS} DEADLINE 50 ms")).unwrap().plan, Instant::now());
    let (mut watch, at) = (DeadlineWatch::new(&plan), |millis| start + Duration::from_millis(millis));
    [(10, 0), (20, 30), (15, 35), (30, 60)].into_iter().for_each(|(time, millis)| watch.arrive(time, at(millis)));
    assert_eq!(
        [10, 15, 30, 31].map(|time| watch.deliver(0, time, at(70))),
        [Some(Duration::from_millis(70)), None, None, None]
    );
    assert_eq!((watch.counts[0].rows, watch.counts[0].missed), (3, 1));
}

/// The least `BURST` with which events at `times` keep to one in each `period`.
fn least_burst(times: &[i64], period: i64) -> i64 {
    let excess = |(first, last): (usize, usize)| (last - first + 1) as i64 - (times[last] - times[first]) / period;
    (0..times.len()).flat_map(|last| (0..=last).map(move |first| (first, last))).map(excess).fold(1, i64::max)
}

/// The program of `case` with rates that its events just keep to, or with bursts that are smaller by `cut`.
fn with_rates(case: &Case, period: i64, cut: i64) -> String {
    ["s", "t"].iter().fold(case.program.clone(), |program, stream| {
        let events = || case.events.iter().filter(|event| event["_stream_"] == *stream);
        let by_id = events().map(|event| (event["id"].to_string(), end_micros(event))).into_group_map();
        let whole = (least_burst(&events().map(end_micros).collect_vec(), period) - cut).max(1);
        let keyed = by_id.values().map(|times| least_burst(times, 2 * period)).fold(1, i64::max);
        let head = format!("STREAM {stream} (id STRING, k ANY, n BIGINT, v DOUBLE)");
        program.replace(
            &head,
            &format!("{head} RATE 1 PER {period} us BURST {whole} RATE 1 PER {} us PER id BURST {keyed}", 2 * period),
        )
    })
}

/// The tallies of a run that stops at `until`, and whose clock has moved on after each instant.
fn tallies(program: &str, options: &Options, events: &[Value], until: i64, restarts: bool) -> BTreeMap<usize, Tally> {
    let mut driver = Driver::new(program, options.clone(), &[], Until::Time(until));
    for instant in
        events.chunk_by(|a, b| end_micros(a) == end_micros(b)).filter(|instant| end_micros(&instant[0]) <= until)
    {
        instant.iter().for_each(|event| _ = driver.push(event));
        driver.engine.advance(end_micros(&instant[0]) + 1);
        if restarts {
            driver.restart();
        }
    }
    let tally = |notice| if let Notice::Tally(tally) = notice { Some((tally.node, tally)) } else { None };
    driver.finish().1.into_iter().filter_map(tally).collect()
}

/// `case` with its events moved so that each stream has one of each key in each millisecond, as fast as a rate can be.
fn saturated(case: Case) -> Case {
    let first = end_micros(&case.events[0]) / 1000;
    let event = |(at, event): (usize, &Value)| {
        let (stream, id) = (["s", "t"][at % 2], ["p", "q"][at / 2 % 2]);
        json!({"_stream_": stream, "_end_time_": first + at as i64 / 4, "id": id, "k": event["k"], "n": event["n"], "v": event["v"]})
    };
    Case { events: case.events.iter().cycle().take(28).enumerate().map(event).collect(), ..case }
}

#[test]
fn counted_work_and_state_never_pass_their_bounds() {
    let (mut checked, mut tight) = (0, 0);
    for (seed, case) in seeds(400).filter_map(|seed| Some((seed, random_case(seed)?))) {
        let case = if seed % 2 == 1 { saturated(case) } else { case };
        let (rng, times) = (&mut Rng::with_seed(seed), case.events.iter().map(end_micros).dedup().collect_vec());
        let period = if seed % 2 == 1 { 500 } else { rng.choice([500, 1000, 4000, 50_000]).unwrap() };
        let (program, intervals) = (with_rates(&case, period, 0), case.has_intervals());
        let observed = ["s", "t"].map(|stream| (stream.into(), Observed { intervals, ..Observed::default() }));
        let options = Options { observed: observed.into(), ..Options::default() };
        let plan = timely_epl::compile_with(vec![Source::new("p", &program)], &options).unwrap().plan;
        if times.len() < 2 || plan.inputs().any(|input| input.1.is_written) {
            continue;
        }
        let at = rng.usize(1..times.len());
        let [before, after] = [at - 1, at].map(|at| tallies(&program, &options, &case.events, times[at], false));
        let is_meter = |node: &usize| matches!(plan.nodes[*node].kernel, Kernel::Meter(_));
        assert!(
            after.iter().all(|(node, tally)| !is_meter(node) || tally.rows == tally.events),
            "seed {seed}:\n{program}"
        );

        let (analyzer, longest_step) =
            (Analyzer::new(&plan), times.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap());
        for node in (0..plan.nodes.len()).filter(|node| !is_meter(node)) {
            let counted = |tally: &Tally| (tally.events + tally.searched + tally.rows) as f64;
            let (work, held) = (counted(&after[&node]) - counted(&before[&node]), after[&node].most_held as f64);
            let context = format!("seed {seed}, node {node}:\n{program}\n{plan}");
            if let Ok(bound) = analyzer.work(&[node], times[at] - times[at - 1], &Costs::COUNTED) {
                let bound = bound.at(&Costs::COUNTED);
                assert!(work <= bound, "{work} steps, but the bound is {bound}; {context}");
                (checked, tight) = (checked + 1, tight + usize::from(2.0 * work >= bound));
            }
            if let Ok(bound) = analyzer.buffered_events(node, longest_step) {
                assert!(held <= bound, "{held} events, but the bound is {bound}; {context}");
            }
        }
    }
    println!("{checked} nodes had a bound, and {tight} came within half of it");
    assert!(checked > seeds(400).count() && tight > 0);
}

#[test]
fn a_rate_is_checked_exactly_and_across_restarts() {
    let mut exceeded = 0;
    for case in seeds(40).filter_map(random_case).filter(|case| !case.has_intervals()) {
        let head = "CREATE STREAM s (id STRING, k ANY, n BIGINT, v DOUBLE)";
        let case = Case { program: format!("{head}; CREATE QUERY q SELECT a.n FROM s a PATTERN a"), ..case };
        let excess = |cut, restarts| {
            let counts =
                tallies(&with_rates(&case, 3000, cut), &Options::default(), &case.events, i64::MAX >> 8, restarts);
            counts.values().map(|tally| tally.events - tally.rows).sum::<u64>()
        };
        assert_eq!((excess(0, true), excess(1, true)), (0, excess(1, false)), "{}", case.name);
        assert_eq!(excess(1, false) > 0, with_rates(&case, 3000, 0) != with_rates(&case, 3000, 1), "{}", case.name);
        exceeded += excess(1, false);
    }
    assert!(exceeded > 0);
}

/// The report on `program`, if every step that is counted takes a microsecond.
fn report(program: &str, burst: Option<u64>) -> String {
    let mut costs = Costs::default();
    [Unit::Event, Unit::Lookup, Unit::Candidate, Unit::Row].into_iter().for_each(|unit| costs[unit] = 1000.0);
    let plan = timely_epl::compile(program).unwrap_or_else(|errors| panic!("{errors}")).plan;
    Analyzer::new(&plan).analyze(&costs, Assumptions { burst, lateness: None }).to_string()
}

#[test]
fn analysed() {
    insta::glob!("../../bounds", "*.epl", |path| {
        insta::assert_snapshot!(report(&std::fs::read_to_string(path).unwrap(), None));
    });
}

#[test]
fn a_burst_is_shared_out_where_it_costs_the_most() {
    let program = "CREATE STREAM s (kind STRING) RATE 10 PER 1 sec BURST 100; CREATE STREAM t (n BIGINT) RATE 9 PER 1 sec BURST 40;
                   CREATE QUERY q SELECT 1 AS one FROM s a, s b, t c PATTERN a | b | c WHERE a.kind = 'a' AND b.kind = 'b'";
    // Each event is taken in and makes a row. None is both an `a` and a `b`.
    assert!(report(program, None).contains("work for a burst  280 steps"));
    assert!(report(program, Some(120)).contains("work for a burst  240 steps"));
}

#[test]
fn analyze_fails_if_a_deadline_can_be_missed() {
    let sandbox = Sandbox::with(&[
        ("tight.epl", &format!("{SENSORS} DEADLINE 1 us")),
        ("loose.epl", &format!("{SENSORS} DEADLINE 1 hour")),
    ]);
    let tight = sandbox.epl("analyze @tight.epl").exits(Status::Failure).says("the deadline of `pairs` can be missed");
    assert!(tight.stdout.contains("`pairs` takes"), "{}", tight.stdout);
    let loose: Value =
        serde_json::from_str(&sandbox.epl("analyze @loose.epl --format json").exits(Status::Success).stdout).unwrap();
    assert_eq!((&loose["queries"][0]["rows_per_event"], &loose["queries"][0]["can_miss"]), (&json!(7), &json!(false)));
}
