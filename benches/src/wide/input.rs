//! The inputs of the wide set.

use std::io::Write;

use anyhow::Result;
use fastrand::Rng;
use jiff::Timestamp;

use crate::generate::{CENTS, START};

/// How the input differs from a CSV file with an event each millisecond, 10,000 ids and the kinds `A` to `D`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Input {
    Plain,
    /// Ids have 40 bytes.
    LongKeys,
    /// Five events in six have a new id.
    ManyKeys,
    /// One id has half of the events.
    HotKey,
    /// 5% of the events are up to a second late.
    Disordered,
    NewestFirst,
    /// Only one event in 10,000 is a `C`.
    RareClosing,
    FlatJson,
    /// The value is `reading.value`.
    NestedJson,
    FiftyColumns,
    Rfc3339,
    /// Times are written as `2023/11/14 22:13:20.000`.
    SlashedDates,
    /// Every cell is in quotes.
    Quoted,
}

impl Input {
    /// The number of events, where other inputs have `usual`. The standard size gives ten million keys.
    pub fn events(self, usual: u64) -> u64 {
        if self == Input::ManyKeys { usual * 12 / 5 } else { usual }
    }

    pub fn extension(self) -> &'static str {
        if matches!(self, Input::FlatJson | Input::NestedJson) { "jsonl" } else { "csv" }
    }

    pub fn write(self, events: u64, seed: u64, out: &mut dyn Write) -> Result<()> {
        let unused =
            |cell: fn(u32) -> String| (4..50).filter(|_| self == Input::FiftyColumns).map(cell).collect::<String>();
        if self.extension() == "csv" {
            writeln!(out, "ts,id,kind,value{}", unused(|column| format!(",c{column}")))?;
        }
        let (padding, rng) = (unused(|column| format!(",{column}")), &mut Rng::with_seed(seed));
        for at in 0..events {
            let time = match self {
                Input::NewestFirst => START + events - at,
                Input::Disordered if rng.u8(..20) == 0 => START + at - rng.u64(..1000),
                _ => START + at,
            };
            let id = match self {
                Input::LongKeys => format!("{:040}", rng.u32(..10_000)),
                Input::ManyKeys => format!("k{}", if at % 6 == 5 { rng.u64(..at - at / 6) } else { at - at / 6 }),
                Input::HotKey if rng.bool() => "hot".into(),
                _ => format!("k{}", rng.u32(..10_000)),
            };
            let kind = match ['A', 'B', 'C', 'D'][rng.usize(..4)] {
                'C' if self == Input::RareClosing && rng.u32(..2500) > 0 => 'D',
                kind => kind,
            };
            let (cents, date) = (rng.u32(..CENTS), Timestamp::from_millisecond(time as i64)?);
            let value = format_args!("{}.{:02}", cents / 100, cents % 100);
            match self {
                Input::FlatJson => writeln!(out, r#"{{"ts":{time},"id":"{id}","kind":"{kind}","value":{value}}}"#),
                Input::NestedJson => writeln!(
                    out,
                    r#"{{"ts":{time},"id":"{id}","kind":"{kind}","reading":{{"unit":"kPa","value":{value}}}}}"#
                ),
                Input::Rfc3339 => writeln!(out, "{date:.3},{id},{kind},{value}"),
                Input::SlashedDates => writeln!(out, "{},{id},{kind},{value}", date.strftime("%Y/%m/%d %H:%M:%S%.3f")),
                Input::Quoted => writeln!(out, r#""{time}","{id}","{kind}","{value}""#),
                _ => writeln!(out, "{time},{id},{kind},{value}{padding}"),
            }?;
        }
        Ok(())
    }
}
