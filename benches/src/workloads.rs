//! The workloads: for each, a program, its data, its baseline and its targets.

use crate::generate::Data;
use crate::peers::baseline;

/// The number of events that `target_seconds` is for.
pub const STANDARD_EVENTS: u64 = 5_000_000;

pub struct Workload {
    pub name: &'static str,
    pub program: fn() -> String,
    /// The query whose rows count, where others only feed it.
    pub only: Option<&'static str>,
    pub data: Data,
    pub baseline: baseline::Loop,
    /// The least share of the baseline's speed that one worker should reach.
    pub target_ratio: f64,
    /// The most that `epl run` should take from CSV, on two cores.
    pub target_seconds: f64,
}

pub const WORKLOADS: &[Workload] = &[
    // A column filter.
    Workload {
        name: "filter",
        program: || include_str!("../programs/filter.epl").into(),
        only: None,
        data: Data::Lettered { ids: 10_000, kinds: 10 },
        baseline: baseline::filter,
        target_ratio: 0.50,
        target_seconds: 0.20,
    },
    // A keyed join of three steps.
    Workload {
        name: "sequence",
        program: || include_str!("../programs/sequence.epl").into(),
        only: None,
        data: Data::Lettered { ids: 10_000, kinds: 4 },
        baseline: baseline::sequence,
        target_ratio: 0.55,
        target_seconds: 0.45,
    },
    // A delay and a negation, over keys that are always new.
    Workload {
        name: "timeout",
        program: || include_str!("../programs/timeout.epl").into(),
        only: Some("timed_out"),
        data: Data::Calls,
        baseline: baseline::timeout,
        target_ratio: 0.25,
        target_seconds: 0.40,
    },
    // A closure with a condition on its sum.
    Workload {
        name: "kleene",
        program: || include_str!("../programs/kleene.epl").into(),
        only: None,
        data: Data::Lettered { ids: 10_000, kinds: 1 },
        baseline: baseline::kleene,
        target_ratio: 0.75,
        target_seconds: 0.50,
    },
    // Sliding groups between the ticks of a timer.
    Workload {
        name: "window",
        program: || include_str!("../programs/window.epl").into(),
        only: None,
        data: Data::Lettered { ids: 100, kinds: 1 },
        baseline: baseline::window,
        target_ratio: 0.40,
        target_seconds: 0.27,
    },
    // Esper patterns in 100,000 partitions.
    Workload {
        name: "alerts",
        program: || include_str!("../programs/alerts.epl").into(),
        only: None,
        data: Data::Metrics,
        baseline: baseline::alerts,
        target_ratio: 0.30,
        target_seconds: 0.45,
    },
    // 1,000 queries.
    Workload {
        name: "rules",
        program: rules_program,
        only: None,
        data: Data::Numbered { ids: 100, kinds: 1000 },
        baseline: baseline::rules,
        target_ratio: 0.60,
        target_seconds: 0.45,
    },
    // Many partial matches, and no key.
    Workload {
        name: "dense",
        program: || include_str!("../programs/dense.epl").into(),
        only: None,
        data: Data::Dense,
        baseline: baseline::dense,
        target_ratio: 0.60,
        target_seconds: 0.27,
    },
];

fn rules_program() -> String {
    let mut program = String::from("CREATE STREAM e (ts BIGINT, id STRING, kind STRING, value DOUBLE) TIME ts;\n");
    for rule in 0..1000 {
        let (threshold, closing) = (rule % 50, (7 * rule + 1) % 1000);
        program += &format!(
            "CREATE QUERY r{rule} SELECT a.id AS id, b.value AS value FROM e a, e b PATTERN a;b \
             WHERE a.id = b.id AND a.kind = 't{rule}' AND a.value > {threshold} AND b.kind = 't{closing}' \
             WITHIN 5000;\n"
        );
    }
    program
}
