//! An analysis as text and as JSON.

use std::fmt::{self, Display, Formatter};

use serde::Serializer;
use serde::ser::SerializeMap;

use super::{Analysis, Bound, QueryBounds};
use crate::time::{format_duration, format_elapsed};

pub(super) fn number_or_cause<S: Serializer>(bound: &Bound, serializer: S) -> Result<S::Ok, S::Error> {
    match bound {
        Ok(number) if number.fract() == 0.0 && *number < 1e18 => serializer.serialize_u64(*number as u64),
        Ok(number) => serializer.serialize_f64(*number),
        Err(cause) => {
            let mut object = serializer.serialize_map(Some(1))?;
            object.serialize_entry("unbounded", &**cause)?;
            object.end()
        }
    }
}

fn count(number: f64) -> String {
    if number < 1e15 { format!("{:.0}", number.ceil()) } else { format!("{number:.2e}") }
}

fn bytes(number: f64) -> String {
    let units = ["B", "KiB", "MiB", "GiB", "TiB"];
    let power = (number.max(1.0).log2() as usize / 10).min(units.len() - 1);
    format!("{} {}", count(number / 1024f64.powi(power as i32)), units[power])
}

fn shown(bound: &Bound, show: impl Fn(f64) -> String) -> String {
    bound.as_ref().map_or_else(|cause| format!("unbounded: {cause}"), |&number| show(number))
}

impl Display for QueryBounds {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let response = |micros| match self.wait_micros {
            0 => format_elapsed(micros),
            wait => format!("{}, of which {} is the wait for disorder", format_elapsed(micros), format_duration(wait)),
        };
        writeln!(f, "query {}", self.query)?;
        writeln!(f, "  buffered events   {}", shown(&self.buffered_events, count))?;
        writeln!(f, "  memory            {}", shown(&self.memory_bytes, bytes))?;
        writeln!(f, "  rows for an event {}", shown(&self.rows_per_event, count))?;
        writeln!(f, "  work for a burst  {}", shown(&self.burst_work, |steps| format!("{} steps", count(steps))))?;
        writeln!(f, "  response time     {}", shown(&self.response_micros, response))?;
        let Some(deadline) = self.deadline_micros else { return Ok(()) };
        let merged = shown(&self.merged_response_micros, format_elapsed);
        if self.response_micros.is_ok() && merged != shown(&self.response_micros, format_elapsed) {
            writeln!(f, "    with no --output of its own: {merged}")?;
        }
        let verdict = if self.can_miss { "CAN BE MISSED" } else { "is met" };
        writeln!(f, "  deadline          {} {verdict}", format_duration(deadline))?;
        self.advice.iter().try_for_each(|advice| writeln!(f, "    {advice}"))
    }
}

impl Display for Analysis {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.queries.iter().try_for_each(|query| writeln!(f, "{query}"))?;
        match &self.load {
            Ok(load) => {
                writeln!(f, "at the declared rates, the program takes at most {:.1}% of one core", 100.0 * load)
            }
            Err(cause) => writeln!(f, "whether one core keeps up is not known: {cause}"),
        }
    }
}
