//! The results, as Markdown tables.

use crate::peers::Throughput;
use crate::peers::epl::Process;
use crate::workloads::{STANDARD_EVENTS, Workload};

pub struct Measured {
    pub workload: &'static Workload,
    pub engine: Throughput,
    pub baseline: Throughput,
    pub flink: Option<Throughput>,
    pub all_cores: Process,
    pub one_core: Process,
}

pub fn print(results: &[Measured], events: u64) {
    let millions = |speed: &Throughput| format!("{:.1}", speed.events_per_second / 1e6);
    println!("One worker, events already parsed, in millions of events a second:\n");
    let flink = |m: &Measured| m.flink.as_ref().map_or("-".into(), millions);
    let over = |m: &Measured, peer: &Throughput| format!("{:.2}", m.engine.events_per_second / peer.events_per_second);
    table(
        results,
        &[
            ("workload", &|m| m.workload.name.into()),
            ("rows", &|m| m.engine.rows.to_string()),
            ("epl", &|m| millions(&m.engine)),
            ("baseline", &|m| millions(&m.baseline)),
            ("ratio", &|m| over(m, &m.baseline)),
            ("target", &|m| format!("{:.2}", m.workload.target_ratio)),
            ("Flink", &flink),
            ("epl/Flink", &|m| m.flink.as_ref().map_or("-".into(), |flink| over(m, flink))),
        ],
    );

    let target = |m: &Measured| match events {
        STANDARD_EVENTS => format!("{:.2}", m.workload.target_seconds),
        _ => "-".into(),
    };
    println!("\nThe whole process, from CSV to JSON Lines, in seconds (the target is for {STANDARD_EVENTS} events):\n");
    table(
        results,
        &[
            ("workload", &|m| m.workload.name.into()),
            ("all cores", &|m| format!("{:.3}", m.all_cores.seconds)),
            ("one core", &|m| format!("{:.3}", m.one_core.seconds)),
            ("speed-up", &|m| format!("{:.2}", m.one_core.seconds / m.all_cores.seconds)),
            ("peak MB", &|m| format!("{:.0}", m.all_cores.peak_bytes as f64 / 1e6)),
            ("target", &target),
        ],
    );
}

/// A heading, and the cell that a result has under it.
type Column<'a> = (&'a str, &'a dyn Fn(&Measured) -> String);

fn table(results: &[Measured], columns: &[Column<'_>]) {
    let line = |cell: &dyn Fn(&Column<'_>) -> String| {
        println!("|{}", columns.iter().map(|column| format!(" {:>9} |", cell(column))).collect::<String>());
    };
    line(&|column| column.0.into());
    line(&|_| "--------:".into());
    results.iter().for_each(|result| line(&|column| column.1(result)));
}
