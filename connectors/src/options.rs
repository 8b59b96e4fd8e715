//! What a user can say about how sources are read.

use std::sync::Arc;

use encoding_rs::Encoding;
use epl_compiler::plan::LATE_STREAM;
use epl_compiler::time::Micros;
use jiff::tz::TimeZone;

use crate::{Bookmark, ClockChange, DateOrder, DecimalMark, LinePattern, Meter, Taps, TimeUnit};
use epl_compiler::{Limit, Limits, Plan};

/// When the clock of a live source that is quiet follows the wall clock.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Idle {
    /// After a few seconds, unless it is a pipe.
    #[default]
    Usual,
    /// Only events move it.
    Never,
    /// After this long, and it stays this far behind.
    After(Micros),
}

/// The stream of the rows that name none, in a source that is not given one.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Unnamed {
    /// The program's only input, if it has just one. Otherwise the stream that has the name of the file.
    #[default]
    OnlyInput,
    /// This one.
    Stream(String),
    /// The stream that has the name of the file.
    FileName,
}

impl Unnamed {
    /// What this means under `plan`, in a form that means the same under the plans that follow it. Only a plan with
    /// no input opens the choice again.
    pub fn settled_by(&self, plan: &Plan) -> Self {
        let mut fed = plan
            .inputs()
            .filter(|(_, stream, _)| !stream.is_written && stream.name != LATE_STREAM && !stream.is_table());
        match (self, fed.next(), fed.next()) {
            (_, None, _) => Self::OnlyInput,
            (Self::OnlyInput, Some(only), None) => Self::Stream(only.1.name.clone()),
            (Self::OnlyInput, ..) => Self::FileName,
            (settled, ..) => settled.clone(),
        }
    }
}

/// How sources are read. Whatever is `None` is told from the data.
#[derive(Clone, Debug)]
pub struct ReadOptions {
    /// The encoding of text that has no byte order mark.
    pub encoding: Option<&'static Encoding>,
    /// How the lines of text logs are cut into fields.
    pub pattern: Option<LinePattern>,
    /// The array that holds the rows of JSON that wraps them in an object, such as `data` or `hits.hits`.
    pub records: Option<String>,
    /// Whether a backslash escapes a quote in CSV.
    pub has_backslash_escapes: bool,
    /// The field that names a row's stream, in place of `_stream_`.
    pub stream_field: Option<String>,
    /// Where the rows go that name no stream.
    pub unnamed: Unnamed,
    /// The decimal mark of CSV cells.
    pub decimal: Option<DecimalMark>,
    /// The field that holds the time, for streams that declare none.
    pub time_field: Option<String>,
    /// The field that holds the date, where the time field holds only the time of day.
    pub date_field: Option<String>,
    /// The unit of times that are numbers.
    pub time_unit: Option<TimeUnit>,
    /// The `strftime` format of times, or `excel` for a spreadsheet's count of days.
    pub time_format: Option<String>,
    /// Whether dates such as `01/02/2024` have the day or the month first.
    pub date_order: Option<DateOrder>,
    /// The year in which dates that have none begin.
    pub year: Option<i16>,
    /// The zone of dates that name none.
    pub zone: TimeZone,
    /// How to read a local time that a change of the clocks repeats or skips. If `None`, its row is rejected.
    pub clock_change: Option<ClockChange>,
    /// How much disorder to wait for on live sources, in place of the streams' `WATERMARK`.
    pub lateness: Option<Micros>,
    /// When a quiet source's clock moves on.
    pub idle: Idle,
    /// Whether files are read on as they grow.
    pub follows: bool,
    /// The live sources, which may outlive this run.
    pub taps: Taps,
    /// The most rows in a batch, if fewer than a chunk holds.
    pub batch_rows: Option<usize>,
    /// How many threads parse one source.
    pub threads: usize,
    /// The bytes of memory that putting files in order may take, before they are sorted on disk instead.
    pub memory: usize,
    /// The most bytes in a row.
    pub longest_row: usize,
    /// Set if bookmarks will be taken, to those that the run goes on from.
    pub bookmarks: Option<Arc<[Bookmark]>>,
    /// Where progress is shown.
    pub meter: Arc<Meter>,
}

impl Default for ReadOptions {
    fn default() -> Self {
        Self {
            encoding: None,
            pattern: None,
            records: None,
            has_backslash_escapes: false,
            stream_field: None,
            unnamed: Unnamed::OnlyInput,
            decimal: None,
            time_field: None,
            date_field: None,
            time_unit: None,
            time_format: None,
            date_order: None,
            year: None,
            zone: TimeZone::UTC,
            clock_change: None,
            lateness: None,
            idle: Idle::Usual,
            follows: false,
            taps: Taps::default(),
            batch_rows: None,
            threads: 1,
            memory: 256 << 20,
            longest_row: Limits::default().get(Limit::LineLength),
            bookmarks: None,
            meter: Arc::default(),
        }
    }
}
