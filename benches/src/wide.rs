//! The wide set: inputs and queries that the engine is not tuned to, each at two sizes.
//!
//! None should be slow, and none should cost much more than ten times as much at ten times the size. Where a window,
//! the number of keys or the number of rules is what is under test, it grows with the events.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Result, ensure};
use fastrand::Rng;
use jiff::Timestamp;

use crate::generate::{CENTS, START};
use crate::peers::Throughput;
use crate::peers::epl::Epl;

/// The fewest events and rows a second, and the most that ten times the size may cost.
const FLOOR: f64 = 2e6;
const GROWTH: f64 = 12.0;

/// How the input differs from a CSV file with an event each millisecond, 10,000 ids and the kinds `A` to `D`.
#[derive(Clone, Copy, PartialEq)]
enum Input {
    Plain,
    LongKeys,
    /// As many possible ids as twice the events.
    ManyKeys,
    /// One id has half of the events.
    HotKey,
    /// 5% of the events are up to a second late.
    Disordered,
    NewestFirst,
    /// Only one event in 10,000 is a `C`.
    RareClosing,
    /// Each `value` is a number, but the program does not say so and a pipe cannot be surveyed.
    Piped,
    NestedJson,
    FiftyColumns,
    Rfc3339,
}

pub struct Corner {
    pub name: &'static str,
    input: Input,
    /// The queries, given the number of events.
    program: fn(u64) -> String,
}

fn rising(_: u64) -> String {
    "SELECT a.id AS id, b.value - a.value AS rise FROM e a, e b PATTERN a;b
     WHERE a.id = b.id AND a.kind = 'A' AND b.kind = 'B' AND a.value < b.value WITHIN 60000"
        .into()
}

fn sliding(select: &str, key: &str, within: u64) -> String {
    format!("SELECT {select} AS result FROM e b, e c PATTERN b^*;c WHERE b.{key} = c.{key} WITHIN {within}")
}

fn batched(partition: &str, within: u64) -> String {
    format!(
        "SELECT a.value AS first, b.value AS second FROM e a, e b, e c {partition} PATTERN a;b;c
         WHERE a.kind = 'A' AND b.kind = 'B' AND c.kind = 'C' AND a.value < b.value WITHIN {within} BATCHMODE"
    )
}

fn filter(condition: &str) -> String {
    format!("SELECT a.id AS id FROM e a PATTERN a WHERE {condition}")
}

fn cascade(_: u64) -> String {
    let level = |level| {
        let from = if level == 0 { "e".into() } else { format!("s{level}") };
        format!("CREATE QUERY q{level} SELECT a.value + 1 AS value FROM {from} a PATTERN a INTO s{};\n", level + 1)
    };
    (0..10).map(level).collect()
}

/// One rule in 500 events, of which only the first is ever touched. They come in 50 shapes.
fn untouched_rules(events: u64) -> String {
    let rule = |rule| {
        let (kind, within) = (if rule == 0 { "A".into() } else { format!("t{rule}") }, 1000 + rule % 50);
        format!(
            "CREATE QUERY r{rule} SELECT a.id AS id FROM e a, e b PATTERN a;b
             WHERE a.id = b.id AND a.kind = '{kind}' AND b.kind = '{kind}' WITHIN {within};\n"
        )
    };
    (0..=events / 500).map(rule).collect()
}

const fn corner(name: &'static str, input: Input, program: fn(u64) -> String) -> Corner {
    Corner { name, input, program }
}

pub const CORNERS: &[Corner] = &[
    corner("long-keys", Input::LongKeys, rising),
    corner("many-keys", Input::ManyKeys, |events| sliding("count(b.value)", "id", events)),
    corner("hot-key", Input::HotKey, |_| sliding("sum(b.value)", "id", 60_000)),
    corner("disorder", Input::Disordered, rising),
    corner("newest-first", Input::NewestFirst, rising),
    corner("large-window", Input::Plain, |events| sliding("average(b.value)", "kind", events / 2)),
    corner("tostring", Input::Plain, |_| sliding("tostring(b.kind)", "id", 60_000)),
    corner("countdistinct", Input::Plain, |events| sliding("countdistinct(b.id)", "kind", events / 5)),
    corner("batchmode", Input::Plain, |_| batched("", 60_000)),
    corner("batchmode-keyed", Input::HotKey, |_| batched("PARTITION BY id", 60_000)),
    corner("batchmode-burst", Input::RareClosing, |_| batched("", 60_000)),
    corner("early-reject", Input::Plain, |events| {
        format!(
            "SELECT a.id AS id FROM e a, e b, e c PATTERN a;b;c
             WHERE a.id = b.id AND b.id = c.id AND b.value > c.value + 99 AND a.value > b.value WITHIN {}",
            events.min(60_000)
        )
    }),
    corner("like", Input::LongKeys, |_| filter("a.id LIKE '%77_1%'")),
    corner("regex", Input::LongKeys, |_| filter("regexp_like(a.id, '0+[1-4]7+$')")),
    corner("state", Input::Plain, |_| {
        "SELECT set_state('n', coalesce(get_state('n'), 0) + 1) AS n FROM e a PARTITION BY id PATTERN a".into()
    }),
    corner("any-columns", Input::Piped, rising),
    corner("cascade", Input::Plain, cascade),
    corner("large-output", Input::Plain, |_| "SELECT * FROM e a PATTERN a".into()),
    corner("untouched-rules", Input::Plain, untouched_rules),
    corner("nested-json", Input::NestedJson, |_| filter("a.kind = 'A' AND a.reading.value > 90")),
    corner("fifty-columns", Input::FiftyColumns, |_| filter("a.value > 99")),
    corner("rfc3339", Input::Rfc3339, rising),
];

impl Input {
    fn write(self, events: u64, rng: &mut Rng, out: &mut impl Write) -> Result<()> {
        let unused =
            |cell: fn(u32) -> String| (4..50).filter(|_| self == Input::FiftyColumns).map(cell).collect::<String>();
        if self != Input::NestedJson {
            writeln!(out, "ts,id,kind,value{}", unused(|column| format!(",c{column}")))?;
        }
        let padding = unused(|column| format!(",{column}"));
        for at in 0..events {
            let time = match self {
                Input::NewestFirst => START + events - at,
                Input::Disordered if rng.u8(..20) == 0 => START + at - rng.u64(..1000),
                _ => START + at,
            };
            let id = match self {
                Input::LongKeys => format!("{:040}", rng.u32(..10_000)),
                Input::ManyKeys => format!("k{}", rng.u64(..2 * events)),
                Input::HotKey if rng.bool() => "hot".into(),
                _ => format!("k{}", rng.u32(..10_000)),
            };
            let kind = match ['A', 'B', 'C', 'D'][rng.usize(..4)] {
                'C' if self == Input::RareClosing && rng.u32(..2500) > 0 => 'D',
                kind => kind,
            };
            let value = f64::from(rng.u32(..CENTS)) / 100.0;
            match self {
                Input::NestedJson => writeln!(
                    out,
                    r#"{{"ts":{time},"id":"{id}","kind":"{kind}","reading":{{"unit":"kPa","value":{value:.2}}}}}"#
                )?,
                Input::Rfc3339 => {
                    writeln!(out, "{},{id},{kind},{value:.2}", Timestamp::from_millisecond(time as i64)?)?
                }
                _ => writeln!(out, "{time},{id},{kind},{value:.2}{padding}")?,
            }
        }
        Ok(out.flush()?)
    }
}

/// The events and rows of one run, and the seconds that the engine and the whole process took on one worker.
struct Cost {
    work: f64,
    engine: f64,
    process: f64,
}

fn measure(epl: &Epl, corner: &Corner, events: u64, seed: u64, folder: &Path) -> Result<Cost> {
    let program = folder.join("wide.epl");
    let data = folder.join(if corner.input == Input::NestedJson { "wide.jsonl" } else { "wide.csv" });
    fs::write(&program, (corner.program)(events))?;
    corner.input.write(events, &mut Rng::with_seed(seed), &mut BufWriter::new(File::create(&data)?))?;
    let command = |verb: &str| -> Result<Command> {
        let mut command = Command::new(&epl.0);
        command.arg(verb).arg(&program).args(["--workers", "1", "--input"]);
        if corner.input == Input::Piped {
            let ((reader, mut writer), mut file) = (std::io::pipe()?, File::open(&data)?);
            std::thread::spawn(move || std::io::copy(&mut file, &mut writer));
            command.arg("-").stdin(reader);
        } else {
            command.arg(&data);
        }
        Ok(command)
    };
    let engine = Throughput::printed_by(&mut command("bench")?)?;
    let began = Instant::now();
    let run = command("run")?.stdout(Stdio::null()).output()?;
    let process = began.elapsed().as_secs_f64();
    ensure!(run.status.success(), "{}", String::from_utf8_lossy(&run.stderr));
    fs::remove_file(&data)?;
    Ok(Cost { work: (events + engine.rows) as f64, engine: events as f64 / engine.events_per_second, process })
}

/// Prints a table, a row as each corner is done.
pub fn run<'a>(
    epl: &Epl,
    corners: impl Iterator<Item = &'a Corner>,
    events: u64,
    seed: u64,
    folder: &Path,
) -> Result<()> {
    fs::create_dir_all(folder)?;
    println!(
        "Millions of events plus rows a second on one worker, and the cost of {events} events over that of a tenth.\n"
    );
    println!("| corner | engine | whole process | growth | |\n|---|--:|--:|--:|---|");
    for corner in corners {
        let small = measure(epl, corner, events.div_ceil(10), seed, folder)?;
        let Cost { work, engine, process } = measure(epl, corner, events, seed, folder)?;
        let (speed, growth) = (work / engine, engine / small.engine);
        let verdict =
            [(speed < FLOOR, "slow "), (growth > GROWTH, "grows")].map(|(is_so, word)| if is_so { word } else { "" });
        let (name, verdict) = (corner.name, verdict.concat());
        println!("| {name} | {:.1} | {:.1} | {growth:.1} | {verdict} |", speed / 1e6, work / process / 1e6);
    }
    Ok(())
}
