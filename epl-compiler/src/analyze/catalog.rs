//! The program's streams: what declares them, who reads and writes them, and which fields they have.

use std::collections::HashMap;

use crate::Options;
use crate::diagnostic::{Diagnostic, Span, nearest_name};
use crate::expr::Expr;
use crate::plan::{self, EVERY_FIELD, Field, Input, LATE_STREAM, ROW_FIELDS, StreamId, Ticks};
use crate::syntax::ast::{self, FieldType, Name, Statement};
use crate::time;
use crate::value::{Type, Value};

/// The fields of [`LATE_STREAM`].
const LATE_FIELDS: [(&str, Type); 6] = [
    ("stream", Type::Text),
    ("source", Type::Text),
    ("line", Type::Int),
    ("time", Type::Int),
    ("lateness", Type::Int),
    ("row", Type::Text),
];

#[derive(Default)]
pub(crate) struct Catalog {
    pub streams: Vec<plan::Stream>,
    /// For each stream, what the plan does not keep.
    pub details: Vec<Details>,
    by_name: HashMap<String, StreamId>,
}

#[derive(Default)]
pub(crate) struct Details {
    pub span: Span,
    /// For an input, where each field is declared or first used.
    pub field_spans: Vec<Span>,
    /// For an undeclared input, each use of a field as a name in double quotes with no alias. It may be meant as text.
    pub quoted_fields: Vec<(usize, Span)>,
    /// The fields after `DEDUPLICATE BY`; none for a bare `DEDUPLICATE`.
    pub deduplicate: Option<Vec<usize>>,
    pub writers: usize,
}

/// The names in one query that connect it to others.
pub(super) struct Heading {
    pub name: Option<Name>,
    pub span: Span,
    pub reads: Vec<Name>,
    pub into: Vec<ast::Into>,
}

/// One query's connections.
pub(crate) struct Wires {
    pub name: Name,
    /// The stream of each alias.
    pub reads: Vec<StreamId>,
    pub writes: Vec<(StreamId, ast::Into)>,
}

impl Catalog {
    /// The declared streams and timers.
    pub(super) fn declare(statements: &[Statement], options: &Options, problems: &mut Vec<Diagnostic>) -> Self {
        let mut catalog = Catalog::default();
        for statement in statements {
            let (name, (stream, details)) = match statement {
                Statement::Stream(stream) => (&stream.name, declared_stream(stream, problems)),
                Statement::Timer(timer) => (&timer.name, (timer_stream(timer, options, problems), Details::default())),
                _ => continue,
            };
            match catalog.by_name.get(&name.text) {
                Some(&first) => {
                    problems.push(Diagnostic::duplicate("stream", &name.text, name.span, catalog.details[first].span));
                }
                None => _ = catalog.add(name, stream, details, options),
            }
        }
        let streams =
            statements.iter().filter_map(|statement| if let Statement::Stream(s) = statement { Some(s) } else { None });
        let types = streams.flat_map(|stream| &stream.nested_types);
        problems.extend(types.filter(|name| catalog.id(&name.text).is_none()).map(crate::syntax::unknown_type));
        catalog
    }

    pub(super) fn id(&self, name: &str) -> Option<StreamId> {
        self.by_name.get(name).copied()
    }

    fn add(&mut self, name: &Name, mut stream: plan::Stream, mut details: Details, options: &Options) -> StreamId {
        stream.name.clone_from(&name.text);
        if options.lineage && super::lineage::add_field(&mut stream) {
            details.field_spans.push(name.span);
        }
        stream.intervals = stream.input.is_some()
            && options.observed.get(&name.text).map_or(options.assumes_intervals, |data| data.intervals);
        self.by_name.insert(name.text.clone(), self.streams.len());
        self.streams.push(stream);
        self.details.push(Details { span: name.span, ..details });
        self.streams.len() - 1
    }

    fn written(&mut self, name: &Name, options: &Options) -> StreamId {
        let known = self.by_name.get(&name.text).copied();
        let id = known.unwrap_or_else(|| self.add(name, plan::Stream::default(), Details::default(), options));
        self.streams[id].is_written = true;
        self.details[id].writers += 1;
        id
    }

    /// Names the queries, and finds the stream behind each name that they read or write.
    pub(super) fn wire(
        &mut self,
        queries: &[Heading],
        options: &Options,
        problems: &mut Vec<Diagnostic>,
    ) -> Vec<Wires> {
        let mut wiring: Vec<Wires> = Vec::new();
        let mut by_name: HashMap<String, usize> = HashMap::new();
        for (index, query) in queries.iter().enumerate() {
            let implied = query.into.first().map(|into| &into.stream).filter(|name| !by_name.contains_key(&name.text));
            let numbered = || Name { text: format!("q{}", index + 1), span: query.span };
            let name = query.name.as_ref().or(implied).cloned().unwrap_or_else(numbered);
            if let Some(first) = by_name.insert(name.text.clone(), index) {
                problems.push(Diagnostic::duplicate("query", &name.text, name.span, wiring[first].name.span));
            }
            let mut writes = Vec::new();
            for into in &query.into {
                let stream = self.written(&into.stream, options);
                if self.streams[stream].ticks.is_some() || into.stream.text == LATE_STREAM {
                    let message = format!("a query cannot write to `{}`", into.stream.text);
                    problems.push(Diagnostic::error(into.stream.span, message).label("the engine makes its events"));
                }
                writes.push((stream, into.clone()));
            }
            wiring.push(Wires { name, reads: Vec::new(), writes });
        }
        let known: Vec<String> = self.streams.iter().map(|stream| stream.name.clone()).collect();
        for (index, query) in queries.iter().enumerate() {
            for name in &query.reads {
                // A query is a stream too, unless it is named after the stream that it reads.
                let reads_itself = |writer: &usize| queries[*writer].reads.iter().any(|read| read.text == name.text);
                let stream = if let Some(&stream) = self.by_name.get(&name.text) {
                    stream
                } else if let Some(&writer) = by_name.get(&name.text).filter(|writer| !reads_itself(writer)) {
                    let stream = self.written(name, options);
                    let into = ast::Into::new(name.clone());
                    wiring[writer].writes.push((stream, into));
                    stream
                } else {
                    if let Some(near) = nearest_name(&name.text, known.iter().map(String::as_str))
                        && !options.observed.contains_key(&name.text)
                    {
                        let message = format!("`{}` is not declared, so it is taken to be an input", name.text);
                        problems.push(Diagnostic::warning(name.span, message).help(format!("did you mean `{near}`?")));
                    }
                    self.add(name, undeclared_stream(&name.text), Details::default(), options)
                };
                wiring[index].reads.push(stream);
            }
        }
        wiring
    }

    pub(super) fn is_undeclared(&self, stream: StreamId) -> bool {
        self.streams[stream].input.as_ref().is_some_and(|input| !input.is_declared)
    }

    /// The column called `name`. An undeclared input has every field that the program asks for.
    fn column(&mut self, stream: StreamId, name: &str, used_at: Span, options: &Options) -> Option<usize> {
        let known = self.streams[stream].fields.iter().position(|field| field.name == name);
        if known.is_some() || !self.is_undeclared(stream) {
            return known;
        }
        let observed = options.observed.get(&self.streams[stream].name).and_then(|data| data.types.get(name));
        let ty = if name == EVERY_FIELD { Type::Map } else { observed.copied().unwrap_or(Type::Any) };
        self.streams[stream].fields.push(Field::new(name, ty));
        self.details[stream].field_spans.push(used_at);
        Some(self.streams[stream].fields.len() - 1)
    }

    /// Reads `path` from an event of `stream` that is bound to `alias`.
    pub(super) fn read(
        &mut self,
        stream: StreamId,
        alias: plan::AliasId,
        path: &[&str],
        span: Span,
        options: &Options,
    ) -> Result<Expr, Box<Diagnostic>> {
        if let Some(column) = self.column(stream, &path.join("."), span, options) {
            return Ok(Expr::field(alias, column, self.streams[stream].fields[column].ty));
        }
        let stream = &self.streams[stream];
        read_path(&stream.fields, alias, path).ok_or_else(|| {
            let (name, known) = (path.join("."), stream.fields.iter().map(|field| field.name.as_str()));
            let error = Diagnostic::error(span, format!("stream `{}` has no field `{name}`", stream.name));
            error.suggest(&name, known.chain([plan::START_TIME, plan::END_TIME])).into()
        })
    }

    /// Every field of an event, for `SELECT *`.
    pub(super) fn read_all(
        &mut self,
        stream: StreamId,
        alias: plan::AliasId,
        span: Span,
        options: &Options,
    ) -> Vec<(String, Expr)> {
        let names = match options.observed.get(&self.streams[stream].name).filter(|data| data.has_header) {
            _ if !self.is_undeclared(stream) => self.streams[stream].fields.iter().map(|f| f.name.clone()).collect(),
            Some(data) => data.names.clone().unwrap_or_default(),
            None => vec![EVERY_FIELD.to_owned()],
        };
        let names = names.into_iter().filter(|name| !ROW_FIELDS.contains(&name.as_str()) && name != plan::STREAM_NAME);
        let names = names.filter(|name| !options.lineage || name != plan::LINEAGE);
        names.filter_map(|name| Some((name.clone(), self.read(stream, alias, &[&name], span, options).ok()?))).collect()
    }
}

/// Finds the column with the longest name that `path` starts with, and follows the rest of the path into it.
pub(super) fn read_path(fields: &[Field], alias: plan::AliasId, path: &[&str]) -> Option<Expr> {
    (0..=path.len()).rev().find_map(|length| {
        let name = if length == 0 { EVERY_FIELD.to_owned() } else { path[..length].join(".") };
        let column = fields.iter().position(|field| field.name == name)?;
        let can_follow = length == path.len() || fields[column].ty.fits(Type::Map);
        can_follow.then(|| follow(Expr::field(alias, column, fields[column].ty), &path[length..]))
    })
}

/// Follows `path` into nested maps.
pub(super) fn follow(map: Expr, path: &[&str]) -> Expr {
    path.iter().fold(map, |map, name| Expr::builtin("element_at", vec![map, Expr::literal(*name)], Type::Any))
}

fn undeclared_stream(name: &str) -> plan::Stream {
    let is_declared = name == LATE_STREAM;
    let fields = LATE_FIELDS.iter().filter(|_| is_declared).map(|&(name, ty)| Field::new(name, ty)).collect();
    plan::Stream { fields, input: Some(Input { is_declared, ..Input::default() }), ..plan::Stream::default() }
}

fn declared_stream(syntax: &ast::Stream, problems: &mut Vec<Diagnostic>) -> (plan::Stream, Details) {
    let (mut fields, mut details) = (Vec::<Field>::new(), Details::default());
    for (name, ty) in &syntax.fields {
        if let Some(first) = fields.iter().position(|field| field.name == name.text) {
            problems.push(Diagnostic::duplicate("field", &name.text, name.span, details.field_spans[first]));
            continue;
        }
        fields.push(match *ty {
            FieldType::Plain(ty) => Field::new(&name.text, ty),
            FieldType::Timestamp => Field { is_timestamp: true, ..Field::new(&name.text, Type::Int) },
        });
        details.field_spans.push(name.span);
    }
    let mut find = |name: &Name| {
        let column = fields.iter().position(|field| field.name == name.text);
        if column.is_none() {
            let error =
                Diagnostic::error(name.span, format!("stream `{}` has no field `{}`", syntax.name.text, name.text));
            problems.push(error.suggest(&name.text, fields.iter().map(|field| field.name.as_str())));
        }
        column
    };
    syntax.time.iter().filter(|name| name.text != plan::END_TIME).for_each(|name| _ = find(name));
    let key = syntax.key.iter().filter(|name| find(name).is_some()).map(|name| name.text.clone()).collect();
    syntax.rates.iter().flat_map(|rate| &rate.key).for_each(|name| _ = find(name));
    details.deduplicate = syntax.deduplicate.as_ref().map(|names| names.iter().filter_map(find).collect());
    let time_field = syntax.time.as_ref().map(|name| name.text.clone());
    let declared_fields = fields.iter().map(|field| field.name.clone()).collect();
    let input = Input {
        is_declared: true,
        declared_fields,
        time_field,
        watermark: syntax.watermark,
        rates: rates(&syntax.rates),
        key,
        compared_with: Vec::new(),
    };
    (plan::Stream { fields, input: Some(input), ..plan::Stream::default() }, details)
}

/// Where no rate is for the whole stream, the `BURST` of one with a key also limits how many keys can burst at once.
fn rates(written: &[ast::Rate]) -> Vec<plan::Rate> {
    let rate = |&ast::Rate { count, period, ref key, burst }| {
        let key = key.as_ref().map(|name| name.text.clone());
        plan::Rate { count, period, burst: burst.unwrap_or(count), key, is_implied: false }
    };
    let at_once =
        written.iter().filter_map(|rate| rate.burst).max().filter(|_| written.iter().all(|rate| rate.key.is_some()));
    let implied = at_once.map(|burst| plan::Rate { count: burst, period: 1, burst, key: None, is_implied: true });
    written.iter().map(rate).chain(implied).collect()
}

fn timer_stream(timer: &ast::Timer, options: &Options, problems: &mut Vec<Diagnostic>) -> plan::Stream {
    if timer.period.0 == 0 {
        problems.push(Diagnostic::error(timer.period.1, "a timer's period must be more than zero"));
    }
    let start = timer.start.as_ref().map_or(0, |(value, span)| {
        let zone = time::parse_zone(options.timezone.as_deref().unwrap_or("UTC"));
        let start = match value {
            Value::Int(millis) => millis.checked_mul(time::MILLISECOND).filter(|start| start.abs() <= time::LIMIT),
            text => zone.ok().and_then(|zone| time::parse_date_time(text.to_text().as_bytes(), &zone)),
        };
        start.unwrap_or_else(|| {
            problems.push(Diagnostic::error(*span, "expected milliseconds, or a date such as '2024-01-31 12:00:00'"));
            0
        })
    });
    let ticks = Ticks { period: timer.period.0.max(1), start, delay: 0, values: Vec::new() };
    plan::Stream { ticks: Some(ticks), ..plan::Stream::default() }
}
