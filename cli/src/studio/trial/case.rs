//! A run as a file for `epl test`. It holds its events, so it needs neither the sample nor the options that read it.

use std::sync::Arc;
use std::{fs, io};

use anyhow::{Result, bail, ensure};
use timely_epl::plan::{END_TIME, EVERY_FIELD, Stream};
use timely_epl::time;
use timely_epl::{Plan, Until, Value};

use super::events::{self, Event};
use super::{Message, Trial};
use crate::session::Session;
use crate::why::period;
use crate::{Status, testing};

const ROWS: &str = "\n--- rows\n";

impl Trial {
    /// Sends the test called `name`, which runs `file` or else holds `program`.
    pub(super) fn record(&mut self, program: &str, (name, file): (&str, Option<&str>), rows: usize) -> Result<()> {
        let Session { plan, inputs, until, .. } = Session::open(&self.job, &self.console)?;
        let mut whole = Plan::clone(&plan);
        whole.streams.iter_mut().filter(|stream| stream.input.is_some()).for_each(events::read_whole);
        let (events, latest) = events::read(inputs, &Arc::new(whole))?;
        let lines: Vec<String> = events.iter().map(|event| line(event, &plan.streams[event.stream])).collect();

        // The events of other streams are left out, but they may have moved the clock.
        let until = match (until, latest.filter(|&latest| events.last().is_some_and(|last| last.end < latest))) {
            (Until::LastEvent, Some(latest)) => Some(time::format_time(latest)),
            (Until::After(wait), Some(latest)) => Some(time::format_time(latest + wait)),
            _ => self.job.until.clone(),
        };
        let options = self.options(until)?;
        let head = |file: Option<&str>| -> Result<String> {
            let words = ["run"].into_iter().chain(file).map(|word| Ok(shlex::try_quote(word)?.into()));
            let words = words.chain(options.iter().cloned().map(Ok)).collect::<Result<Vec<String>>>()?;
            let run = if words.len() > 1 { words.join(" ") + "\n" } else { String::new() };
            let own = if file.is_none() { format!("--- program\n{}\n", program.trim_end()) } else { String::new() };
            Ok(format!("=== {name}\n{run}{own}"))
        };

        // The program's file may not be saved, so the rows are recorded beside this trial's copy.
        let (copy, body) = (&self.job.programs[0], format!("--- events\n{}\n", lines.join("\n")));
        let (path, draft_head) = (copy.with_extension(testing::EXTENSION), head(file.and(copy.to_str()))?);
        let report = copy.with_extension("report");
        fs::write(&path, format!("{draft_head}{body}"))?;
        let command = ["epl".as_ref(), "test".as_ref(), "--update".as_ref(), path.as_os_str()];
        if crate::main(command, Box::new(fs::File::create(&report)?), Box::new(io::sink())) != Status::Success {
            bail!("{}", fs::read_to_string(&report)?.replace(&*path.to_string_lossy(), name).trim_end());
        }
        let recorded = fs::read_to_string(&path)?;
        let found = recorded.rsplit_once(ROWS).map_or("", |(_, found)| found);
        let count = found.lines().filter(|line| line.ends_with('}')).count();
        ensure!(count == rows, "its events give {count} rows in a test, and not {rows}; declare the streams' types");
        self.send(&Message::Test(format!("{}{}{ROWS}{found}", head(file)?, body.trim_end())))
    }

    /// The options of the command line that bear on the rows, each as a test's `run` line has it.
    fn options(&self, until: Option<String>) -> Result<Vec<String>> {
        let job = &self.job;
        let limits = job.limits.iter().map(|(limit, value)| ("limit", Some(format!("{}={value}", limit.name()))));
        let only = job.only.as_ref().map(|queries| queries.join(","));
        let all =
            [("until", until), ("timezone", job.reading.timezone.clone()), ("only", only)].into_iter().chain(limits);
        let given = all.filter_map(|(option, value)| Some((option, value?)));
        given.map(|(option, value)| Ok(format!("--{option} {}", shlex::try_quote(&value)?))).collect()
    }
}

/// An event with all its fields. Those that the program reads have the values that it saw.
fn line(event: &Event, stream: &Stream) -> String {
    let mut fields: Vec<(&str, &Value)> = event.fields().collect();
    for (field, value) in stream.fields.iter().zip(&event.values).filter(|(field, _)| field.name != EVERY_FIELD) {
        // A header's names may be in another case than the program's.
        let exact = fields.iter().position(|known| known.0 == field.name);
        if let Some(at) = exact.or_else(|| fields.iter().position(|known| known.0.eq_ignore_ascii_case(&field.name))) {
            fields[at] = (&field.name, value);
        }
    }
    // The start of the line gives the time, unless the program reads it as a number, whose unit must stay.
    let time_field = stream.input.as_ref().and_then(|input| input.time_field.as_deref());
    let is_read = stream.fields.iter().any(|field| Some(&*field.name) == time_field && !field.is_timestamp);
    let has_time = event.end > -time::LIMIT && (!is_read || time_field == Some(END_TIME));
    fields.retain(|field| !has_time || time_field.is_none_or(|name| !name.eq_ignore_ascii_case(field.0)));

    let json = |(name, value): &(&str, &Value)| format!("{}: {}", serde_json::json!(name), super::json(value));
    let time = if has_time { period(event.start, event.end) } else { "-".into() };
    format!("{time} {} {{{}}}", stream.name, fields.iter().map(json).collect::<Vec<_>>().join(", "))
}
