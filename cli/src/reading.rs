//! The options that say how files are written, for what their contents leave open.

use anyhow::Result;
use bytesize::ByteSize;
use clap::Args;
use epl_compiler::time;
use epl_connectors::{ClockChange, DateOrder, DecimalMark, Encoding, LinePattern, ReadOptions, TimeUnit, Unnamed};

use crate::{Console, UsageError};

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Reading files")]
pub(crate) struct Reading {
    /// The field that holds the time, for streams that declare none
    #[arg(long, value_name = "FIELD")]
    time: Option<String>,

    /// The field that holds the date, where the time field holds only the time of day [default: date]
    #[arg(long, value_name = "FIELD")]
    date: Option<String>,

    /// The unit of times that are numbers: s, ms, us or ns [default: told by their size]
    #[arg(long, value_name = "UNIT")]
    time_unit: Option<TimeUnit>,

    /// How times are written, such as '%d.%m.%y %H:%M', or a count: excel (days), dotnet (ticks) or filetime
    #[arg(long, value_name = "FORMAT", value_parser = time_format)]
    time_format: Option<String>,

    /// The zone of dates that name none, such as Europe/Paris or +08:00 [default: UTC]
    #[arg(long, value_name = "ZONE", allow_hyphen_values = true, value_parser = zone)]
    pub timezone: Option<String>,

    /// What comes first in dates such as 01/02/2024: dmy or mdy [default: what the other rows show]
    #[arg(long, value_name = "ORDER")]
    date_order: Option<DateOrder>,

    /// The year in which a log begins, if its dates have none [default: 1970]
    #[arg(long, value_parser = clap::value_parser!(i16).range(1000..=9000))]
    year: Option<i16>,

    /// Which instant is meant by a local time that a change of the clocks repeats or skips: earlier or later
    #[arg(long, value_name = "WHICH")]
    dst: Option<ClockChange>,

    /// The decimal mark of CSV cells: point or comma [default: what the numbers show]
    #[arg(long, value_name = "MARK")]
    decimal: Option<DecimalMark>,

    /// The encoding of the inputs, such as gbk or windows-1252 [default: told from the text]
    #[arg(long, value_name = "NAME", value_parser = encoding)]
    encoding: Option<&'static Encoding>,

    /// Read text logs with this regular expression, whose named groups are the fields: (?<ts>\S+) (?<message>.*)
    #[arg(long, value_name = "REGEX", allow_hyphen_values = true)]
    pattern: Option<LinePattern>,

    /// The array that holds the rows, in JSON that wraps them in an object, such as data or hits.hits
    #[arg(long, value_name = "FIELD")]
    records: Option<String>,

    /// Read \" in a quoted CSV cell as a quote, as Spark and MySQL write it
    #[arg(long)]
    backslash_escapes: bool,

    /// The field that names each row's stream [default: _stream_]
    #[arg(long, value_name = "FIELD")]
    pub stream_field: Option<String>,

    /// The memory for putting files in order. One that needs more is sorted on disk, under TMPDIR
    #[arg(long, value_name = "SIZE", default_value = "256MiB", value_parser = memory)]
    memory: usize,

    #[arg(skip)]
    pub unnamed: Unnamed,
}

impl Reading {
    pub fn options(&self, console: &Console) -> Result<ReadOptions> {
        Ok(ReadOptions {
            encoding: self.encoding,
            pattern: self.pattern.clone(),
            records: self.records.clone(),
            has_backslash_escapes: self.backslash_escapes,
            stream_field: self.stream_field.clone(),
            unnamed: self.unnamed.clone(),
            decimal: self.decimal,
            time_field: self.time.clone(),
            date_field: self.date.clone(),
            time_unit: self.time_unit,
            time_format: self.time_format.clone(),
            date_order: self.date_order,
            year: self.year,
            zone: time::parse_zone(self.timezone.as_deref().unwrap_or("UTC")).map_err(UsageError)?,
            clock_change: self.dst,
            memory: self.memory,
            meter: console.meter.clone(),
            ..ReadOptions::default()
        })
    }
}

fn zone(name: &str) -> Result<String, String> {
    time::parse_zone(name).map(|_| name.to_owned())
}

fn time_format(format: &str) -> Result<String, &'static str> {
    let expected = "expected a strftime format, such as '%Y-%m-%d %H:%M:%S', or excel, dotnet or filetime";
    epl_connectors::is_time_format(format).then(|| format.to_owned()).ok_or(expected)
}

fn encoding(name: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(name.as_bytes()).ok_or("expected a name such as utf-8, gbk or windows-1252")
}

fn memory(size: &str) -> Result<usize, &'static str> {
    let bytes = size.parse::<ByteSize>().ok().filter(|size| (ByteSize::mb(1)..=ByteSize::gib(16)).contains(size));
    bytes.and_then(|size| size.as_u64().try_into().ok()).ok_or("expected a size from 1MB to 16GiB")
}
