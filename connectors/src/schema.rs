//! The `CREATE STREAM` statements that fit a source.

use std::collections::BTreeMap;
use std::fmt::Write;

use epl_compiler::Type;
use epl_compiler::plan::{END_TIME, ROW_FIELDS, STREAM_NAME};
use foldhash::HashMap;

use crate::cell::Cell;
use crate::dates::Calendar;
use crate::format::{Expected, Record, json};
use crate::kinds::Kinds;
use crate::layout::{LIKELY_TIME_NAMES, TIME_NAMES, time_names};
use crate::numbers::DecimalMark;
use crate::source::{SourceInfo, SourceSpec};
use crate::times::Written;
use crate::{Error, ReadOptions};

/// The most fields, over all the streams of a source.
const MOST_FIELDS: usize = 100_000;

#[derive(Default)]
struct Stream {
    /// In the order in which they first appear.
    fields: Vec<Field>,
    by_name: HashMap<String, usize>,
}

#[derive(Default)]
struct Field {
    name: String,
    kinds: Kinds,
    has_dates: bool,
    has_other_values: bool,
}

/// Reads all of a source, and declares each of its streams with the types that a run would find.
pub fn infer_schema(spec: &SourceSpec, options: &ReadOptions) -> Result<String, Error> {
    let (names, calendar) = (time_names(options).map(|name| name.to_lowercase()).collect(), Calendar::new(options));
    let expected = Expected { names, declared: None, calendar };
    options.meter.begin("surveying", spec.size().unwrap_or(0));
    let (source, mut chunker) = SourceInfo::open((0, spec), &expected, options, Default::default())?;
    let (mut reader, stream_field) = (source.format.reader(), options.stream_field.as_deref().unwrap_or(STREAM_NAME));
    let stream_slot = reader.slot(stream_field).map_err(|cause| source.error(cause))?.filter(|_| spec.stream.is_none());
    let default_name = spec
        .stream
        .clone()
        .unwrap_or_else(|| if spec.is_stdin() { "events".into() } else { spec.stem_and_extension().0 });

    let (mut streams, mut fields, mut first_fault) = (BTreeMap::<String, Stream>::new(), 0, None);
    while let Some(chunk) = chunker.next_chunk().map_err(|error| source.error(error))? {
        reader.for_each(&chunk, None, |record| {
            if let Some(fault) = record.fault {
                first_fault.get_or_insert_with(|| format!("; line {}: {fault}", record.line));
            } else if fields <= MOST_FIELDS {
                let named = stream_slot.map(|slot| record.cell(slot)).filter(|cell| !cell.is_null());
                let name = named.and_then(|cell| Some(String::from_utf8_lossy(&cell.text().ok()?).into_owned()));
                let stream = streams.entry(name.unwrap_or_else(|| default_name.clone())).or_default();
                fields += stream.add(record, &source, &expected.calendar);
            }
        });
        if fields > MOST_FIELDS {
            return Err(source.error(format!("it has more than {MOST_FIELDS} fields")));
        }
    }
    if fields == 0 {
        return Err(source.error(format!("no row can be read{}", first_fault.unwrap_or_default())));
    }
    Ok(streams.iter().map(|(name, stream)| stream.declare(name, options)).collect::<Vec<_>>().join("\n"))
}

impl Stream {
    /// Gives the number of new fields.
    fn add(&mut self, record: &Record<'_>, source: &SourceInfo, calendar: &Calendar) -> usize {
        let known = self.fields.len();
        let mut add = |name: &str, cell: Cell<'_>| {
            let index = self.by_name.get(name).copied().unwrap_or_else(|| {
                self.fields.push(Field { name: name.into(), ..Field::default() });
                *self.by_name.entry(name.into()).or_insert(self.fields.len() - 1)
            });
            let field = &mut self.fields[index];
            field.kinds.add(Kinds::of(cell, source.format.expects_commas()));
            if !field.has_other_values && !cell.is_null() {
                let is_date = matches!(Written::read(cell, calendar), Ok(Written::Date(..)));
                (field.has_dates, field.has_other_values) = (is_date, !is_date);
            }
        };
        match source.format.header() {
            Some(names) => names.iter().enumerate().for_each(|(slot, name)| add(name, record.cell(slot))),
            None => (json::entries(record.text).unwrap_or_default().iter())
                .for_each(|(name, value)| add(name, Cell { bytes: value.as_bytes(), is_json: true })),
        }
        self.fields.len() - known
    }

    fn time_field(&self, options: &ReadOptions) -> Option<&str> {
        let only = |is_it: &dyn Fn(&Field) -> bool| {
            let mut found = self.fields.iter().filter(|field| is_it(field));
            found.next().filter(|_| found.next().is_none()).map(|field| field.name.as_str())
        };
        let named = |names: &[&str]| only(&|field| names.iter().any(|name| name.eq_ignore_ascii_case(&field.name)));
        match &options.time_field {
            Some(name) => named(&[name]),
            None => [&[END_TIME][..], &TIME_NAMES, &LIKELY_TIME_NAMES]
                .into_iter()
                .find_map(named)
                .or(only(&|field| field.has_dates)),
        }
    }

    fn declare(&self, name: &str, options: &ReadOptions) -> String {
        let mut in_file = Kinds::default();
        self.fields
            .iter()
            .filter(|field| field.kinds.resolve(None).is_number())
            .for_each(|field| in_file.add(field.kinds));
        let shown = if in_file.needed_marks() == (false, true) { DecimalMark::Comma } else { DecimalMark::Point };
        let is_field = |name: &str| !name.is_empty() && name != STREAM_NAME && !ROW_FIELDS.contains(&name);
        let line = |field: &Field| {
            let ty: Type = field.kinds.with_mark(options.decimal.unwrap_or(shown)).resolve(None);
            format!(
                "    {} {}",
                identifier(&field.name),
                if field.has_dates { "TIMESTAMP".into() } else { ty.to_string() }
            )
        };
        let lines: Vec<String> = self.fields.iter().filter(|field| is_field(&field.name)).map(line).collect();
        let mut text = format!("CREATE STREAM {} (\n{}\n)", identifier(name), lines.join(",\n"));
        _ = match self.time_field(options) {
            Some(END_TIME) => writeln!(text, ";"),
            Some(time) => writeln!(text, " TIME {};", identifier(time)),
            None => {
                writeln!(text, "; -- No one field looks like the time: put TIME and its name before the semicolon.")
            }
        };
        text
    }
}

fn identifier(name: &str) -> String {
    let is_plain = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        && !name.eq_ignore_ascii_case("create");
    if is_plain { name.into() } else { format!("\"{}\"", name.replace('"', "\"\"")) }
}
