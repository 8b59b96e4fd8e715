//! Damaged programs and damaged data get an answer: never a panic, and never a hang.

use std::panic::catch_unwind;

use epl_tests::model::seeds;
use epl_tests::{Case, Sandbox, json_lines};
use fastrand::Rng;
use itertools::Itertools;

const SPARE_PARTS: &str = "( ) ; & | ! ^ * + , . ' \" -- /* 0 -1 1.5 1e308 9223372036854775807 253402300799999 null 'x' \
    true é 模 \u{3000} AS NOT AND OR BY count( sum( get_state('x') _end_time_ WITHIN ORDERED BATCHMODE INTO DELAY CREATE";

/// The programs in `queries/` and `messages/`.
fn written_programs() -> Vec<String> {
    let folders = ["queries", "messages"].map(|folder| format!("{}/{folder}", env!("CARGO_MANIFEST_DIR")));
    let files = folders.iter().flat_map(|folder| std::fs::read_dir(folder).unwrap()).map(|entry| entry.unwrap().path());
    files.sorted().map(|file| std::fs::read_to_string(file).unwrap()).collect()
}

/// `text` with a few of its words and signs dropped, repeated, swapped or replaced.
fn mutated(text: &str, rng: &mut Rng) -> String {
    let runs = text.chars().chunk_by(|&c| if c.is_alphanumeric() || c == '_' { 'w' } else { c });
    let mut tokens: Vec<String> = runs.into_iter().map(|(_, run)| run.collect()).collect();
    let spare = SPARE_PARTS.split(' ').collect_vec();
    for _ in 0..rng.usize(1..3) {
        let (at, other) = (rng.usize(..tokens.len()), rng.usize(..tokens.len()));
        let number = rng.choice(tokens.iter().positions(|token| token.parse::<u64>().is_ok()).collect_vec());
        match rng.u32(..6) {
            0 => tokens[at].clear(),
            1 => tokens.swap(at, other),
            2 => tokens[at] = tokens[other].clone(),
            3 => tokens[at] += spare[rng.usize(..spare.len())],
            4 => tokens[at] = spare[rng.usize(..spare.len())].into(),
            _ => {
                let extremes = spare.iter().filter(|part| part.parse::<f64>().is_ok()).collect_vec();
                tokens[number.unwrap_or(at)] = extremes[rng.usize(..extremes.len())].to_string();
            }
        }
    }
    tokens.concat()
}

fn assert_compiles_or_is_refused(program: &str) {
    let said = catch_unwind(|| match timely_epl::compile(program) {
        Ok(compiled) => format!("ok{}{}", compiled.plan, compiled.warnings),
        Err(errors) => errors.to_string(),
    });
    assert!(said.is_ok_and(|said| !said.is_empty()), "{program}");
}

#[test]
fn every_prefix_of_a_program() {
    for program in written_programs() {
        program.char_indices().for_each(|(length, _)| assert_compiles_or_is_refused(&program[..length]));
    }
}

#[test]
fn mutated_programs_are_compiled() {
    let programs = written_programs();
    for mut rng in seeds(5000).map(Rng::with_seed) {
        assert_compiles_or_is_refused(&mutated(&programs[rng.usize(..programs.len())], &mut rng));
    }
}

#[test]
fn mutated_cases_are_run() {
    let cases = Case::all();
    for seed in seeds(2000) {
        let rng = &mut Rng::with_seed(seed);
        let case = &cases[rng.usize(..cases.len())];
        let (mut program, mut events) = (case.program.clone(), json_lines(case.events.iter().take(8)));
        // A damaged time may be years away, and a timer would rightly have rows all the way there.
        if rng.u32(..4) == 0
            && program.contains("CREATE QUERY")
            && !program.contains("TIMER")
            && !program.contains("INTO")
        {
            events = mutated(&events, rng);
        } else {
            program = mutated(&program, rng);
        }
        let sandbox = Sandbox::with(&[("p.epl", &program), ("e.jsonl", &events)]);
        let said = catch_unwind(|| sandbox.epl("run @p.epl --input @e.jsonl --workers 1").stderr);
        assert!(
            said.as_ref().is_ok_and(|said| !said.contains("internal error")),
            "seed {seed}:\n{program}\n{events}{said:?}"
        );
    }
}
