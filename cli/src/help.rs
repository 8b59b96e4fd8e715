//! The examples that `--help` ends with.

use clap::{Command, CommandFactory};

use crate::args::Cli;

/// By subcommand, what each example does and its command line.
const EXAMPLES: &[(&str, &[(&str, &str)])] = &[
    (
        "",
        &[
            ("Find the matches in a file", "epl run rules.epl --input events.csv"),
            ("See why a rule has not fired", "epl run rules.epl --input events.csv --why timed_out"),
            ("Run the tests in this folder and below", "epl test"),
        ],
    ),
    (
        "run",
        &[
            (
                "Two streams, with the rows in a file",
                "epl run rules.epl -i orders=orders.csv -i payments=payments.jsonl -o rows.csv",
            ),
            ("A pipe whose rows may be 5 seconds out of order", "epl run rules.epl --input - --lateness 5sec"),
            ("Watch a log, and post each row", "epl run rules.epl -i app.log --follow -o https://alerts.example/hook"),
            ("Listen on a port, and outlast a crash", "epl run rules.epl -i tcp://127.0.0.1:9000 --checkpoint state/"),
            ("Let timeouts fire after the last event", "epl run rules.epl --input events.csv --until +1min"),
            (
                "See why line 12 is in no row of a query",
                "epl run rules.epl --input events.csv --why timed_out --event 12",
            ),
        ],
    ),
    (
        "test",
        &[
            ("Run every test under a folder", "epl test rules/"),
            ("Record what some tests give now", "epl test rules.epltest --filter timeout --update"),
        ],
    ),
    ("studio", &[("Edit a program, and see its matches in a file", "epl studio rules.epl --input events.csv")]),
    ("check", &[("Check a program's fields against its data", "epl check rules.epl --input events.csv")]),
    ("explain", &[("Print the plan", "epl explain rules.epl"), ("Draw it", "epl explain rules.epl --format svg")]),
    ("analyze", &[("Check the deadlines of a program that declares its rates", "epl analyze rules.epl")]),
    ("bench", &[("Time a program on two workers", "epl bench rules.epl --input events.csv --workers 2")]),
    ("schema", &[("Declare the stream `orders` from a file", "epl schema orders=export.csv")]),
    (
        "serve",
        &[
            ("Take programs and events on port 7470, and keep them in epl-state/", "epl serve"),
            ("Start with some rules, and write all rows to a file too", "epl serve rules.epl --output rows.jsonl"),
        ],
    ),
    (
        "completions",
        &[("For bash, to be saved as ~/.local/share/bash-completion/completions/epl", "epl completions bash")],
    ),
];

fn with_examples(command: Command, name: &str) -> Command {
    let Some((_, examples)) = EXAMPLES.iter().find(|known| known.0 == name) else { return command };
    let lines: String = examples.iter().map(|(purpose, line)| format!("\n  # {purpose}\n  {line}")).collect();
    let rest = command.get_after_help().map(|rest| format!("\n\n{rest}")).unwrap_or_default();
    command.after_help(format!("Examples:{lines}{rest}"))
}

/// The command line, with its examples.
pub(crate) fn command() -> Command {
    with_examples(Cli::command(), "").mut_subcommands(|subcommand| {
        let name = subcommand.get_name().to_owned();
        with_examples(subcommand, &name)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_subcommand_has_examples_that_parse() {
        for subcommand in command().get_subcommands().filter(|subcommand| !subcommand.is_hide_set()) {
            let help = subcommand.get_after_help().map(ToString::to_string).unwrap_or_default();
            assert!(help.contains(&format!("\n  epl {}", subcommand.get_name())), "add one for `{subcommand}`");
        }
        for (_, line) in EXAMPLES.iter().flat_map(|known| known.1) {
            command().try_get_matches_from(line.split(' ')).unwrap_or_else(|error| panic!("{line}: {error}"));
        }
    }
}
