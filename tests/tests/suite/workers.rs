//! The number of workers changes who does the work, and nothing else.

use std::io::{self, Write};
use std::sync::Arc;

use epl_cli::Status;
use epl_tests::workload::{self, DENSE, SEQUENCE, STREAM};
use epl_tests::{Sandbox, disordered, json_lines, to_events};
use fastrand::Rng;
use timely::dataflow::operators::capture::Extract;
use timely::dataflow::operators::vec::Map;
use timely::dataflow::operators::{Capture, Input};
use timely_epl::{Events, Notice, RunPlan, Until};

/// One query of each kind of routing and of state.
const OTHERS: &str = "
    CREATE TIMER tick EVERY 100
    CREATE QUERY window SELECT k.id, count(k.id) AS n, sum(k.value) AS total, stddev(k.value) AS spread
      FROM tick a, e k, tick b PATTERN a;k^+;b GROUP BY k.id WITHIN 100 ORDERED
    CREATE QUERY total SELECT sum(k.value) AS total, tostringdistinct(k.kind) AS kinds
      FROM tick a, e k, tick b PATTERN a;k^*;b WITHIN 100 ORDERED
    CREATE QUERY quiet SELECT a.id FROM e a, e b PATTERN a;!b WHERE a.id = b.id WITHIN 40 THROTTLE 99 BY id INTO due DELAY 7
    CREATE QUERY pairs SELECT a.id AS x, b.id AS y FROM due a, e b PATTERN a;b WITHIN 3 BATCHMODE ORDERED
    CREATE QUERY counted SELECT set_state('n', coalesce(get_state('n'), 0) + 1) AS n FROM e a PARTITION BY id PATTERN a";

#[test]
fn output_is_the_same_bytes_for_any_workers_and_any_row_order() {
    let events = workload::events(12_000, 40, 2);
    let time = |event: &serde_json::Value| event["_end_time_"].as_i64().unwrap();
    let shuffled = json_lines(disordered(&events, time, 12_000, &mut Rng::with_seed(2)));
    let program = [STREAM, SEQUENCE, DENSE, OTHERS].concat();
    let sandbox = Sandbox::with(&[("p.epl", &program), ("sorted", &json_lines(&events)), ("shuffled", &shuffled)]);
    let run = |options: &str| sandbox.epl(&format!("run @p.epl {options}")).exits(Status::Success);
    let plain = run("--input e=@sorted --workers 1");
    for query in ["rising", "dense", "window", "total", "quiet", "pairs", "counted"] {
        assert!(plain.stdout.contains(&format!(r#""_query_":"{query}""#)), "{query} has no rows");
    }
    for options in ["sorted -w 2", "sorted -w 5 --batch-size 100", "shuffled -w 1", "shuffled -w 5 --batch-size 700"] {
        let other = run(&format!("--input e=@{options}"));
        assert!(other.stdout == plain.stdout, "the rows differ with {options}");
        assert_eq!(other.stderr.replace("shuffled", "sorted"), plain.stderr, "with {options}");
    }
}

/// The rows that each worker makes, when all the input arrives on the first.
fn shares(query: &str, workers: usize) -> Vec<u64> {
    let plan = timely_epl::compile(&[STREAM, query].concat()).unwrap().plan;
    let events = Arc::new(workload::events(8000, 100, 2));
    let (sender, receiver) = std::sync::mpsc::channel();
    timely::execute(timely::Config::process(workers), move |worker| {
        let mut input = worker.dataflow::<u64, _, _>(|scope| {
            let (input, events) = scope.new_input::<Vec<Events>>();
            let share =
                |notice| if let Notice::Tally(tally) = notice { Some((tally.worker, tally.rows)) } else { None };
            events.run_plan(&plan, Until::LastEvent).notices.flat_map(share).capture_into(sender.clone());
            input
        });
        if worker.index() == 0 {
            events.iter().zip(1..).for_each(|(event, line)| input.send(to_events(&plan, event, line)));
        }
    })
    .unwrap();
    let mut shares = vec![0; workers];
    receiver.extract().into_iter().flat_map(|batch| batch.1).for_each(|(worker, rows)| shares[worker] += rows);
    shares
}

#[test]
fn each_worker_does_its_share_with_or_without_a_key() {
    for (query, workers) in [(SEQUENCE, 2), (SEQUENCE, 5), (DENSE, 2), (DENSE, 5)] {
        let (shares, all) = (shares(query, workers), shares(query, 1)[0]);
        assert!(all > 500 && shares.iter().sum::<u64>() == all, "{shares:?} of {all}: {query}");
        assert!(shares.iter().all(|share| 2 * share * workers as u64 > all), "{shares:?}: {query}");
    }
}

/// A standard output that fails as its function does.
struct Faulty(fn() -> io::Error);

impl Write for Faulty {
    fn write(&mut self, _: &[u8]) -> io::Result<usize> {
        Err(self.0())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn a_failure_on_one_worker_ends_all() {
    let events = json_lines(&workload::events(5000, 1, 1));
    let sandbox = Sandbox::with(&[("p.epl", &[STREAM, DENSE].concat()), ("e.jsonl", &events)]);
    for workers in [1, 2, 5] {
        let run =
            |fault| sandbox.epl_into(&format!("run @p.epl -i @e.jsonl -w {workers} --batch-size 50"), Faulty(fault));
        run(|| panic!("the writer broke")).exits(Status::Failure).says("panicked: the writer broke");
        run(|| io::ErrorKind::StorageFull.into()).exits(Status::Failure).says("cannot write standard output");
        assert_eq!(run(|| io::ErrorKind::BrokenPipe.into()).exits(Status::Success).stderr, "");
    }
}
