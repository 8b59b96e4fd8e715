//! What `epl check` says of each program in `messages/`, and of programs past a limit.

use epl_cli::Status;
use epl_tests::Sandbox;
use itertools::Itertools;

/// A file whose name starts with `warn` compiles, and any other does not.
#[test]
fn checked() {
    insta::glob!("../../messages", "*.*", |path| {
        let name = path.file_name().unwrap().to_str().unwrap();
        let sandbox = Sandbox::with(&[(name, &std::fs::read_to_string(path).unwrap())]);
        let status = if name.starts_with("warn") { Status::Success } else { Status::Failure };
        insta::assert_snapshot!(sandbox.epl(&format!("check @{name}")).exits(status).stderr);
    });
}

#[test]
fn a_program_past_a_limit_is_refused() {
    let query = |select: &str, aliases: usize, pattern: &str| {
        let from = (0..aliases).map(|alias| format!("s a{alias}")).join(", ");
        format!("CREATE QUERY q SELECT {select} FROM {from} PATTERN {pattern} WITHIN 1")
    };
    let nested = |opening: &str, inner: &str| format!("{}{inner}{}", opening.repeat(50_000), ")".repeat(50_000));
    let doubling = (0..40).map(|n| format!("CREATE FUNCTION f{}(x) AS f{n}(x) + f{n}(x + 1)\n", n + 1)).join("");
    let alternatives = (0..16).map(|pair| format!("(a{}|a{})", 2 * pair, 2 * pair + 1)).join(";");
    for (program, message) in [
        (query(&nested("(", "1"), 1, "a0"), "nested more than 100 levels"),
        (query(&nested("abs(", "1"), 1, "a0"), "nested more than 100 levels"),
        (query(&format!("{}true", "NOT ".repeat(50_000)), 1, "a0"), "nested more than 100 levels"),
        (query(&format!("{}a0.x", "- ".repeat(50_000)), 1, "a0"), "nested more than 100 levels"),
        (query(&format!("a0.x{}", " + 1".repeat(50_000)), 1, "a0"), "nested more than 100 levels"),
        (query(&format!("a0.x{}", "[0]".repeat(50_000)), 1, "a0"), "nested more than 100 levels"),
        (query("1", 1, &nested("(", "a0")), "nested more than 100 levels"),
        (query("1", 33, "a0"), "at most 32 aliases"),
        (query("1", 32, &alternatives), "more than 256 alternatives"),
        (
            format!("CREATE FUNCTION f0(x) AS x\n{doubling}{}", query("f40(a0.x)", 1, "a0")),
            "more than 200000 operations",
        ),
        (query("1", 1, "a0") + " INTO t SPLIT 10001 AS n", "SPLIT makes 1 to 10000 events"),
    ] {
        Sandbox::with(&[("big.epl", &program)]).epl("check @big.epl").exits(Status::Failure).says(message);
    }
}
