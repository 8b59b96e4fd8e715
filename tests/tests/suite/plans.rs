//! The plan of each program in `queries/`.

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
