//! What the recorded Esper cases leave out: the order of rows, untyped data, SODSQL in the same program, and state.

use epl_cli::Status;
use epl_tests::{Case, Driver, Finished, Sandbox, difference, json_lines};
use serde_json::{Value, json};
use timely_epl::Options;

const SCHEMA: &str = "create schema A (id string, v int, o object, tags Map);";

/// One event a second.
fn events() -> Vec<Value> {
    let fields = [
        (json!("x"), json!(3), json!(1), "h1"),
        (json!("y"), json!(0), json!("1"), "h2"),
        (json!("x"), json!(7), json!(1.0), "h1"),
        (json!(null), json!(null), json!(true), "h3"),
        (json!("y"), json!(-5), json!({"k": 2}), "h2"),
    ];
    let event = |((id, v, o, host), second): (_, i64)| json!({"_stream_": "A", "_end_time_": 1000 * second, "id": id, "v": v, "o": o, "tags": {"host": host}});
    fields.into_iter().zip(1..).map(event).collect()
}

/// Runs `program`, whose output must be the same on three workers with the events reversed.
fn run(program: &str) -> Finished {
    let (forward, backward) = (json_lines(events().iter()), json_lines(events().iter().rev()));
    let sandbox = Sandbox::with(&[("p.epl", program), ("forward.jsonl", &forward), ("backward.jsonl", &backward)]);
    let finished = sandbox.epl("run @p.epl --input @forward.jsonl --workers 1");
    assert_eq!(finished.stdout, sandbox.epl("run @p.epl --input @backward.jsonl --workers 3").stdout, "{program}");
    finished
}

/// Asserts the column `r` of each program's rows, in order, passing over rows that have none.
#[track_caller]
fn assert_results<const N: usize>(schema: &str, programs: [(&str, Value); N]) {
    for (program, expected) in programs {
        let rows = run(&format!("{schema}\n{program}")).exits(Status::Success).rows();
        assert_eq!(rows.iter().filter_map(|row| row.get("r").cloned()).collect::<Value>(), expected, "{program}");
    }
}

#[test]
fn order_by_orders_the_rows_of_one_instant() {
    assert_results(
        SCHEMA,
        [
            ("select v as r from A#length_batch(5) order by v", json!([null, -5, 0, 3, 7])),
            ("select v as r from A#length_batch(5) order by r desc", json!([7, 3, 0, -5, null])),
            ("select v as r from A#length_batch(5) order by id desc, v", json!([-5, 0, 3, 7, null])),
            ("select v as r from A#length_batch(5) order by id", json!([null, 3, 7, 0, -5])),
            ("select v as r from A#length_batch(5) order by r * r", json!([null, 0, 3, -5, 7])),
            ("select v as r from A output every 5 events order by v desc limit 2 offset 1", json!([3, 0])),
            ("select id as r, sum(v) as s from A#length_batch(5) group by id order by -s", json!([null, "x", "y"])),
            ("select id as r, sum(v) as v from A#length_batch(5) group by id order by max(v)", json!([null, "y", "x"])),
            (
                "create context C partition by id from A; context C select v as r from A#length_batch(2) order by v desc",
                json!([7, 3, 0, -5]),
            ),
        ],
    );
}

#[test]
fn an_object_field_compares_by_the_value_that_it_holds() {
    assert_results(
        SCHEMA,
        [
            ("select v as r from A(o = 1)", json!([3, 7])),
            ("select v as r from A(o = '1')", json!([0])),
            ("select v as r from A where o in (true, '1')", json!([0, null])),
            ("select v as r from A where o.k? = 2", json!([-5])),
            ("select cast(o, java.lang.Double) * 2 as r from A(id = 'x')", json!([2.0, 2.0])),
            ("select count(*) as r from A group by o", json!([1, 1, 2, 1, 1])),
            ("select b.v as r from pattern [every a=A -> b=A(o = a.o) where timer:within(9)]", json!([7])),
        ],
    );
}

#[test]
fn other_spellings_mean_the_same() {
    assert_results(
        SCHEMA,
        [
            ("select sum(v, filter: v > 0) as r from A", json!([3, 3, 10, 10, 10])),
            ("select first(a.*).v as r from A#length(2) a", json!([3, 3, 0, 7, null])),
            ("select last().v as r from A#length(2)", json!([3, 0, 7, null, -5])),
            ("select p.a.v as r from pattern [every a=A(v > 0)] as p", json!([3, 7])),
            ("select Math.floor(Math.PI * Math.E) as r from A#firstevent", json!([8.0])),
        ],
    );
}

/// A `where` makes the subselect read its whole window, which must give what the index does.
#[test]
fn membership_of_a_subselect_has_three_values() {
    for condition in ["", "where true"] {
        let [earlier, nulls, none] = ["A(v > 0)#length(9)", "A(v is null)#length(9)", "A(v > 9)#length(9)"]
            .map(|source| format!("select id in (select id from {source} {condition}) as r from A"));
        assert_results(
            SCHEMA,
            [
                (&earlier, json!([true, false, true, null, false])),
                (&nulls, json!([false, false, false, null, null])),
                (&none, json!([false, false, false, false, false])),
            ],
        );
    }
}

#[test]
fn the_dialects_feed_each_other() {
    assert_results(
        SCHEMA,
        [
            (
                "insert into Total select id, sum(v) as s from A group by id;
             CREATE QUERY rise SELECT b.s - a.s AS d FROM Total a, Total b PATTERN a;b WHERE a.id = b.id WITHIN 9 sec;
             select sum(d) as r from rise",
                json!([7, 2]),
            ),
            (
                "CREATE QUERY later SELECT a.id, a.v FROM A a PATTERN a INTO Echo DELAY 1500;
             select e.v as r from pattern [every e=Echo -> A(id = e.id) where timer:within(1 sec)]",
                json!([3]),
            ),
            (
                "@name('down') select v - 2 as r from Ring(v > 0);
             CREATE QUERY seed SELECT a.v FROM A a PATTERN a WHERE a.v = 7 INTO Ring;
             CREATE QUERY again SELECT d.r AS v FROM down d PATTERN d INTO Ring DELAY 1",
                json!([5, 3, 1, -1]),
            ),
        ],
    );
}

#[test]
fn statements_need_no_name_and_no_schema() {
    let finished = run("insert into Big select v from A(v > 0); select sum(v) from Big").exits(Status::Success);
    assert_eq!(finished.column("_query_"), json!(["Big", "q2", "Big", "q2"]));
    assert_eq!(finished.column("sum(v)"), json!([null, 3, null, 10]));
    assert_results(
        "",
        [
            ("select b.v - a.v as r from pattern [every a=A -> b=A(id = a.id) where timer:within(9)]", json!([4, -5])),
            ("select v as r from A(tags('host') = 'h2')", json!([0, -5])),
        ],
    );
}

#[test]
fn a_context_partitions_by_a_map_entry() {
    let program = "create context Host partition by tags('host') from A;
        context Host select cast(context.key1, string) || cast(count(*), string) as r from A";
    for schema in [SCHEMA, ""] {
        assert_results(schema, [(program, json!(["h11", "h21", "h12", "h31", "h22"]))]);
    }
}

#[test]
fn statements_that_feed_each_other_without_end_are_stopped() {
    let program = "insert into Loop select v from A(v = 3); insert into Loop select v + 1 as v from Loop(v < LAST);
        @name('top') select v from Loop(v = LAST)";
    let run = |last: &str| {
        let (program, input) = (format!("{SCHEMA}{}", program.replace("LAST", last)), json_lines(events().iter()));
        Sandbox::with(&[("p.epl", &program), ("a.jsonl", &input)]).epl("run @p.epl --input @a.jsonl --only top")
    };
    assert_eq!(run("1000").exits(Status::Success).column("v"), json!([1000]));
    assert!(run("1000000000").exits(Status::RowsRejected).says("100000").rows().is_empty());
}

#[test]
fn a_snapshot_holds_all_the_state_of_each_case() {
    let cases = Case::all().into_iter().filter(|case| case.program.starts_with("create schema"));
    let restarted = cases.map(|case| {
        let mut driver = Driver::new(&case.program, Options::default(), &[], case.clock_stop());
        for (index, event) in case.events.iter().enumerate() {
            let time = driver.push(event);
            if index % 3 == 2 {
                driver.engine.advance(time);
                driver.restart();
            }
        }
        assert_eq!(difference(&case.expect, driver.finish().0), None, "{}", case.name);
    });
    assert!(restarted.count() > 600);
}

#[test]
fn a_repeating_timer_whose_period_turns_out_to_be_zero_is_rejected() {
    let finished = run(&format!("{SCHEMA} select a.v as r from pattern [a=A(v = 0) -> every timer:interval(a.v)]"));
    assert!(finished.stderr.contains("a timer that repeats must have a period above zero"), "{}", finished.stderr);
    assert_eq!(finished.stdout, "");
}

#[test]
fn a_tuple_that_leaves_an_outer_join_twice_does_not_spoil_later_totals() {
    let program = "select a.k, sum(b.v) as r from A#time(9 msec) a left outer join B#lastevent b on a.k = b.k";
    let data = "ts,_stream_,k,v\n1,B,x,1\n2,A,x,0\n3,B,y,10\n20,A,y,0\n25,A,y,0\n30,A,y,0\n";
    let sandbox = Sandbox::with(&[("p.epl", program), ("data.csv", data)]);
    assert_eq!(sandbox.epl("run @p.epl -i @data.csv").exits(Status::Success).column("r"), json!([1, 10, 20, 20]));
}
