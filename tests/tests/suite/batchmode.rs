//! `BATCHMODE` over windows too wide for the random programs, where its search takes short cuts.

use epl_cli::Status;
use epl_tests::{Sandbox, json_lines, workload};
use itertools::Itertools;
use serde_json::{Value, json};

/// Two events each millisecond, numbered by `n`.
fn numbered(count: usize, edit: impl Fn(usize, &mut Value)) -> String {
    let mut events = workload::events(count, 2, 2);
    for (n, event) in events.iter_mut().enumerate() {
        event["n"] = json!(n);
        edit(n, event);
    }
    json_lines(&events)
}

fn query(condition: &str, flags: &str) -> String {
    format!(
        "SELECT a.n AS a, b.n AS b, c.n AS c, d.n AS d FROM e a, e b, e c, e d PATTERN a;b;c;d
         WHERE a.kind = 'A' AND b.kind = 'B' AND c.kind = 'C' AND d.kind = 'D' AND {condition} {flags}"
    )
}

fn matches(sandbox: &Sandbox, program: &str, options: &str) -> Vec<[u64; 4]> {
    sandbox.write("p.epl", program);
    let rows = sandbox.epl(&format!("run @p.epl -i @e.jsonl {options}")).exits(Status::Success).rows();
    rows.iter().map(|row| ["a", "b", "c", "d"].map(|alias| row[alias].as_u64().unwrap())).collect()
}

#[test]
fn it_keeps_what_its_rule_keeps_of_all_the_matches() {
    let sandbox = Sandbox::with(&[("e.jsonl", &numbered(1500, |_, _| {}))]);
    let conditions = [
        "b.value > d.value + 85",
        "c.value > d.value + 80 AND a.value > b.value + 30",
        "b.value > c.value + 70 AND b._end_time_ - a._end_time_ < 3",
        "a.id = b.id AND b.id = c.id AND c.id = d.id AND abs(c.value - d.value) > 70",
    ];
    for (condition, ties) in conditions.into_iter().cartesian_product(["", "ORDERED"]) {
        let moment = |n: u64| if ties.is_empty() { n / 2 } else { n };
        let mut expected = matches(&sandbox, &query(condition, &format!("WITHIN 40 {ties}")), "");
        expected.sort_by_key(|found| (moment(found[3]), moment(found[0]), *found));
        let mut floor = 0;
        expected.retain(|found| (moment(found[0]) >= floor).then(|| floor = moment(found[3])).is_some());
        assert!(expected.len() > 5, "{condition}");
        for options in ["", "--batch-size 7"] {
            let program = query(condition, &format!("WITHIN 40 BATCHMODE {ties}"));
            assert_eq!(matches(&sandbox, &program, options), expected, "{program} {options}");
        }
    }
}

#[test]
fn it_does_not_list_the_matches_that_it_drops() {
    // Each of the two closing events has some 10¹⁰ combinations before it, and the first rejects them all.
    let close_late = |n: usize, event: &mut Value| match n {
        19_990 => (event["kind"], event["value"]) = (json!("D"), json!(1000.5)),
        19_999 => (event["kind"], event["value"]) = (json!("D"), json!(0.5)),
        _ if event["kind"] == "D" => event["kind"] = json!("E"),
        _ => {}
    };
    let sandbox = Sandbox::with(&[("e.jsonl", &numbered(20_000, close_late))]);
    for ties in ["", "ORDERED"] {
        let found =
            matches(&sandbox, &query("abs(c.value) > abs(d.value)", &format!("WITHIN 1 min BATCHMODE {ties}")), "");
        assert!(matches!(found[..], [[0..20, _, _, 19_999]]), "{found:?}");
    }
}

#[test]
fn its_errors_do_not_depend_on_the_batch_size() {
    let events = numbered(3000, |n, event| event["large"] = json!(if n % 97 == 0 { i64::MAX } else { 1 }));
    for ties in ["", "ORDERED", "EXTENDED"] {
        let program = query("b.large + d.large > 0", &format!("WITHIN 30 BATCHMODE {ties}"));
        let sandbox = Sandbox::with(&[("p.epl", &program), ("e.jsonl", &events)]);
        let [whole, cut] =
            ["", "--batch-size 3"].map(|options| sandbox.epl(&format!("run @p.epl -i @e.jsonl {options}")));
        assert_eq!((&whole.stdout, &whole.stderr), (&cut.stdout, &cut.stderr));
        whole.says("overflow");
    }
}
