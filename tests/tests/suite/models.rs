//! SODBASE models in XML.

use epl_cli::Status;
use epl_tests::Sandbox;

const MODEL: &str = include_str!("../../messages/warn_model_with_every_adaptor.xml");

/// What [`MODEL`] stands for.
const STATEMENTS: &str = "
    CREATE TIMER tick EVERY 100
    CREATE TIMER tock EVERY 100 START '1970-01-01 00:00:00'
    CREATE QUERY small SELECT a.id, a.wait FROM a:orders PATTERN a WHERE a.wait < 50
      INTO copies INTO unique WATERMARK 10 INTO soon DELAY 5 INTO later DELAY wait INTO parts SPLIT 2 AS part
      INTO numbers SPLIT 2 AS part ONLY
    CREATE QUERY seen SELECT a.id AS copy, b.id AS once, c.id AS soon, d.id AS later, e.id AS whole, e.part, f.part AS number
      FROM a:copies, b:unique, c:soon, d:later, e:parts, f:numbers PATTERN a|b|c|d|e|f
    CREATE QUERY counted SELECT count(k.id) AS n FROM a:tick, k:remote, b:tock PATTERN a;k^+;b WITHIN 100 ORDERED
    CREATE QUERY whole SELECT * FROM a:remote PATTERN a";

#[test]
fn every_adaptor_means_its_statement() {
    let (orders, remote) = ("ts,id,wait\n10,x,20\n10,x,20\n40,y,99\n", "ts,id\n50,r\n60,s\n");
    let sandbox =
        Sandbox::with(&[("m.xml", MODEL), ("p.epl", STATEMENTS), ("orders.csv", orders), ("remote.csv", remote)]);
    let run = |program| {
        sandbox.epl(&format!("run @{program} -i @orders.csv -i @remote.csv --until 100")).exits(Status::Success)
    };
    let model = run("m.xml").says("dropped 1 duplicate");
    assert_eq!(model.stdout, run("p.epl").stdout);
    insta::assert_snapshot!(model.stdout);
}
