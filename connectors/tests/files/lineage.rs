//! `--lineage` names the lines behind each row, and changes nothing else.

use epl_cli::Status;
use serde_json::{Value, json};

use crate::run;

#[test]
fn each_row_names_the_lines_of_its_events() {
    let data = "ts,n\n1,1\n2,2\n2,2\n3,3\n";
    let declared = "CREATE STREAM s (ts BIGINT, n BIGINT) TIME ts";
    let cases: [(&str, &[&[u32]]); 11] = [
        ("CREATE QUERY q SELECT * FROM s a PATTERN a WHERE a.n = 3", &[&[5]]),
        ("CREATE QUERY q SELECT * FROM s a, s k, s b PATTERN a;k^+;b WITHIN 9", &[&[2, 3, 4, 5]]),
        ("CREATE QUERY q SELECT a.n FROM s a, s x PATTERN a;!x WHERE x.n = 3 WITHIN 1", &[&[2]]),
        (&format!("{declared} DEDUPLICATE CREATE QUERY q SELECT a.n FROM s a PATTERN a"), &[&[2], &[3], &[5]]),
        (
            "CREATE QUERY p SELECT a.n FROM s a, s b PATTERN a;b WHERE b.n = a.n + 2 WITHIN 9 INTO t
             CREATE QUERY q SELECT * FROM t a PATTERN a",
            &[&[2, 5]],
        ),
        (
            "CREATE TIMER t EVERY 3 CREATE QUERY q SELECT count(k) AS n FROM t a, s k, t b PATTERN a;k^+;b WITHIN 3",
            &[&[2, 3, 4]],
        ),
        ("insert into t(m) select n from s(n = 3); @name('q') select * from t", &[&[5]]),
        ("@name('q') select a.n as n from pattern [a=s(n = 1) -> b=s(n = 3)]", &[&[2, 5]]),
        ("@name('q') select sum(n) as n from s#length(2)", &[&[2], &[2, 3], &[3, 4], &[4, 5]]),
        ("@name('q') select distinct n from s#length_batch(4)", &[&[], &[], &[]]),
        (
            "@name('q') select * from s match_recognize (measures B.n as n pattern (A+ B) define A as A.n = 2, B as B.n = 3)",
            &[&[3, 4, 5]],
        ),
    ];
    for (program, lines) in cases {
        let traced = run(program, data, "--only q --lineage").exits(Status::Success);
        let name = |row: &&[u32]| row.iter().map(|line| format!("data:{line}")).collect::<Vec<_>>();
        let local = |name: &Value| name.as_str().unwrap().rsplit('/').next().unwrap().to_owned();
        let mut rows = traced.rows();
        let take = |row: &mut Value| row.as_object_mut().unwrap().remove("_lineage_").unwrap();
        let named: Vec<Vec<String>> =
            rows.iter_mut().map(take).map(|all| all.as_array().unwrap().iter().map(local).collect()).collect();
        assert_eq!(json!(named), json!(lines.iter().map(name).collect::<Vec<_>>()), "{program}");
        assert_eq!(rows, run(program, data, "--only q").rows(), "{program}");
    }
}
