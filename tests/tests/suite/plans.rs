//! The plan of each program in `queries/`, and the pictures of plans.

use epl_cli::Status;
use epl_tests::Sandbox;

#[test]
fn explained() {
    insta::glob!("../../queries", "*.epl", |path| {
        let sandbox = Sandbox::with(&[("program.epl", &std::fs::read_to_string(path).unwrap())]);
        let finished = sandbox.epl("explain @program.epl").exits(Status::Success);
        assert_eq!(finished.stderr, "", "{} has warnings", path.display());
        insta::assert_snapshot!(finished.stdout);
    });
}

#[test]
fn the_picture_in_the_manual_is_up_to_date() {
    let sandbox = Sandbox::with(&[("program.epl", include_str!("../../../examples/busiest-machine/program.epl"))]);
    let finished = sandbox.epl("explain @program.epl --format svg").exits(Status::Success);
    assert_eq!(finished.stdout, include_str!("../../../docs/plan.svg"));
}

#[test]
fn a_picture_shows_names_as_text_and_draws_cycles() {
    let program = "CREATE STREAM s (n BIGINT); CREATE QUERY \"<b>&\u{1}\" SELECT a.n FROM s a PATTERN a INTO s DELAY 1";
    let picture = Sandbox::with(&[("p.epl", program)]).epl("explain @p.epl --format svg").exits(Status::Success).stdout;
    assert!(picture.contains(">&lt;b&gt;&amp;\\u{1}</text>") && !picture.contains("<b>"), "{picture}");
    assert_eq!(picture.matches("marker-end").count(), 3, "{picture}");
}

#[test]
fn a_picture_has_an_ellipse_for_each_event_in_a_box_for_each_operator() {
    let program = "CREATE QUERY q SELECT a.n FROM s a, s b, s c PATTERN Tcs(Or(a, b), c, 0, 2 sec) WITHIN 5 sec";
    insta::assert_snapshot!(Sandbox::with(&[("p.epl", program)]).epl("explain @p.epl --format picture").stdout);
}
