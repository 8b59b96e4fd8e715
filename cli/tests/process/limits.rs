//! Passing a limit gives an error that names it, within 1 GiB of memory and 20 seconds of processor time.

use crate::job::{Job, assert_exits};

const STREAM: &str = "CREATE STREAM e (ts BIGINT, id STRING, n BIGINT) TIME ts;\n";

fn run(job: &Job, program: &str, options: &str) -> std::process::Output {
    job.write("job.epl", format!("{STREAM}{program}"));
    capped(job, &format!("job.epl --input e=e.csv {options}"))
}

fn capped(job: &Job, arguments: &str) -> std::process::Output {
    let arguments = format!("{arguments} --output /dev/null --workers 2 --time-unit ms");
    job.command_under("ulimit -v 1048576; ulimit -t 20", &arguments).output().unwrap()
}

fn job(events: usize) -> Job {
    let job = Job::empty();
    job.write("e.csv", (0..events).fold("ts,id,n\n".to_owned(), |text, at| text + &format!("{at},k{at},{at}\n")));
    job
}

#[test]
fn each_limit_on_a_program_can_be_raised() {
    let (job, query) = (job(3), |select: &str| format!("CREATE QUERY big SELECT {select} AS x FROM e a PATTERN a"));
    let nested = |depth: usize| query(&format!("{}a.n{}", "abs(".repeat(depth), ")".repeat(depth)));
    let doubled = (1..=16).map(|at| format!("CREATE FUNCTION f{at}(x) AS f{0}(x) + f{0}(x);", at - 1));
    let doubled = format!("CREATE FUNCTION f0(x) AS x; {} {}", doubled.collect::<String>(), query("f16(a.n)"));
    let aliases = (0..18).map(|at| format!("e a{at}")).collect::<Vec<_>>().join(", ");
    let choices = (0..9).map(|at| format!("(a{}|a{})", 2 * at, 2 * at + 1)).collect::<Vec<_>>().join(";");
    let recognize = "match_recognize (measures last(A.n) as n pattern (A{6000}))";
    for (program, limit, raised) in [
        (nested(245), "nesting", "250"),
        (doubled, "operations", "2000000"),
        (format!("CREATE QUERY big SELECT 1 AS x FROM {aliases} PATTERN {choices} WITHIN 5"), "alternatives", "512"),
        (format!("@name('big') select * from e {recognize}"), "row-pattern", "20000"),
        ("@name('big') select prior(1000001, n) as n from e".into(), "lookback", "1000001"),
        (query("a.n") + " INTO many SPLIT 10001 AS part; select part from many", "split", "10001"),
    ] {
        let refused = run(&job, &program, "");
        assert_exits(&refused, 1, "query `big`");
        assert_exits(&refused, 1, &format!("`--limit {limit}=N`"));
        assert_exits(&run(&job, &program, &format!("--limit {limit}={raised}")), 0, "read 3 events");
    }
    assert_exits(&run(&job, &nested(1_000_000), "--limit nesting=250"), 1, "more than 250 levels");
    for wrong in ["nesting=251", "split=0", "state=much", "size=1", "state"] {
        assert_exits(&run(&job, "", &format!("--limit {wrong}")), 2, "--limit");
    }
}

#[test]
fn an_endless_program_or_line_is_refused() {
    let (job, program) = (job(3), "select n from e");
    assert_exits(&capped(&job, "/dev/zero --input e.csv"), 1, "the program is larger than 16 MiB");
    let long = format!("{program} /*{}*/", " ".repeat(16 << 20));
    assert_exits(&run(&job, &long, ""), 1, "`--limit program-size=SIZE`");
    assert_exits(&run(&job, &long, "--limit program-size=17MiB"), 0, "3 rows");
    assert_exits(&run(&job, program, "--input e=/dev/zero"), 1, "line 1 is longer than 16 MiB");
    job.write("e.csv", format!("ts,id,n\n1,a,1\n2,{},2\n", "x".repeat(16 << 20)));
    assert_exits(&run(&job, program, ""), 1, "e.csv: line 3 is longer than 16 MiB; `--limit line-length=SIZE`");
    assert_exits(&run(&job, program, "--limit line-length=17MiB"), 0, "2 rows");
    job.write("e.csv", "ts,id,n\n1,a,1\n2,a long name,2\n");
    assert_exits(&run(&job, program, "--limit line-length=10"), 1, "line 3 is longer than 10 bytes");
}

#[test]
fn a_cycle_is_cut_off_and_reported() {
    let program = |last: &str| {
        format!("insert into L select n from e; @name('loop') insert into L select n + 1 as n from L(n < {last})")
    };
    let cut = run(&job(1), &program("9000000000"), "");
    assert_exits(&cut, 3, "query loop: statements feed each other more than 100000 times");
    assert_exits(&cut, 3, "`--limit cycle-steps=N`");
    assert_exits(&run(&job(1), &program("100005"), "--limit cycle-steps=200000"), 0, "loop: 100005 rows");
}

#[test]
fn every_way_of_piling_up_state_is_stopped() {
    let job = job(200_000);
    for program in [
        "CREATE QUERY big SELECT a.id FROM e a, e b PATTERN a;b WHERE a.id = b.id WITHIN 1 day",
        "CREATE QUERY big SELECT set_state(a.id, a.n) AS x FROM e a PATTERN a",
        "CREATE QUERY big SELECT a.id FROM e a PATTERN a THROTTLE 1 day BY id",
        "CREATE QUERY big SELECT 1 AS x FROM e a, e b, e c, e d, e f PATTERN a;b;c;d;f WHERE f.n = 900 WITHIN 900",
        "CREATE QUERY seed SELECT a.n FROM e a PATTERN a WHERE a.n = 0 INTO ring;
         CREATE QUERY big SELECT a.n FROM ring a PATTERN a INTO ring DELAY 1 SPLIT 1000 AS part",
        "CREATE TIMER t EVERY 1 day;
         CREATE QUERY big SELECT tostring(k.id) AS x FROM t a, e k, t b PATTERN a;k^+;b WITHIN 1 day",
        "@name('big') select count(*) from e#keepall",
        "@name('big') select id, count(*) from e group by id",
        "@name('big') select count(distinct id) from e",
        "@name('big') select 1 as x from pattern [every (every a=e) -> e(n < 0)]",
        "@name('big') select * from e match_recognize (measures C.n as n all matches pattern ((A|B)* C) define C as C.n < 0)",
        "create context P partition by id from e; @name('small') context P select n from e;
         @name('big') context P select sum(n) from e#length(2)",
    ] {
        let stopped = run(&job, program, "--limit state=4MiB");
        assert_exits(&stopped, 1, "query `big`: its state has grown past 4 MiB; `--limit state=SIZE`");
    }
    let within = "CREATE QUERY small SELECT a.id FROM e a, e b PATTERN a;b WHERE a.id = b.id WITHIN 1 sec";
    assert_exits(&run(&job, within, "--limit state=16MiB"), 0, "read 200000 events");
    // Each event makes a hundred waiting matches longer, and none of those needs another timer.
    let growing = "select * from e match_recognize (measures A.n as n after match skip to next row
                   pattern (A B+) interval 1 hour define A as A.n < 100)";
    assert_exits(&run(&self::job(2000), growing, "--limit state=4MiB"), 0, "read 2000 events");
}

#[test]
fn a_run_that_a_limit_has_stopped_goes_on_under_a_higher_one() {
    let (job, program) = (job(200_000), "@name('big') select count(*) as n from e#keepall having count(*) = 200000");
    let saving = "--checkpoint saved --checkpoint-every 1ms --batch-size 1000";
    assert_exits(&run(&job, program, &format!("{saving} --limit state=8MiB")), 1, "query `big`");
    let resumed = run(&job, program, "--checkpoint saved");
    assert_exits(&resumed, 0, "big: 1 row\n");
    assert_exits(&resumed, 0, "resuming");
}
