//! Turns rows into lines, on any worker.

use epl_connectors::{Grid, GridStyle, JsonLines};
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use timely_epl::data::{Batch, Cells, Texts};
use timely_epl::plan::EVERY_FIELD;
use timely_epl::{Matches, Plan};

use super::ids::{self, ROW_ID};
use crate::args::RowFormat;

/// The form of one output's rows. It is part of the checkpoint format.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Shape {
    pub format: RowFormat,
    pub has_ids: bool,
    /// The queries' columns, if there is a header.
    pub columns: Vec<String>,
}

/// Which rows go where, and in what form.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Routing {
    /// The sink of each query.
    pub by_query: Vec<usize>,
    /// For each sink.
    pub shapes: Vec<Shape>,
    /// Whether every row is wanted as JSON too.
    pub is_watched: bool,
}

pub(crate) struct Formats {
    pub routing: Routing,
    json: JsonLines,
    /// For each sink, unless it takes JSON Lines or nothing.
    grids: Vec<Option<Grid>>,
    /// For each query, its column that is a map of all of an event's fields.
    open_columns: Vec<Option<usize>>,
}

impl Formats {
    /// The header of each sink starts with the columns that its shape has, and the shape gets any others.
    pub fn new(plan: &Plan, mut routing: Routing, zone: &TimeZone) -> Self {
        let grid = |(sink, shape): (usize, &mut Shape)| {
            let is_own = |&id: &usize| routing.by_query[id] == sink && plan.queries[id].is_printed;
            let queries: Vec<usize> = (0..plan.queries.len()).filter(is_own).collect();
            let style = match Some(shape.format).filter(|_| !queries.is_empty())? {
                RowFormat::Jsonl => return None,
                RowFormat::Csv => GridStyle::Csv,
                RowFormat::Table => GridStyle::Readable(zone.clone()),
            };
            let grid = Grid::under(std::mem::take(&mut shape.columns), plan, &queries, style);
            shape.columns = grid.names().to_vec();
            Some(grid)
        };
        let grids = routing.shapes.iter_mut().enumerate().map(grid).collect();
        let open_columns =
            plan.queries.iter().map(|query| query.columns.iter().position(|column| column.name == EVERY_FIELD));
        Self { routing, json: JsonLines::new(plan), grids, open_columns: open_columns.collect() }
    }

    /// For each sink, whether all its queries have a deadline, so that it need not wait for the rows of others.
    pub fn urgent_sinks(&self, plan: &Plan) -> Vec<bool> {
        let mut is_urgent = vec![plan.urgent_stages() > 0; self.grids.len()];
        let printed = plan.queries.iter().zip(&self.routing.by_query).filter(|(query, _)| query.is_printed);
        printed.for_each(|(query, &sink)| is_urgent[sink] &= query.deadline.is_some());
        is_urgent
    }

    /// The line of column names of a sink that has one.
    pub fn header(&self, sink: usize) -> Option<Vec<u8>> {
        let id = match &self.routing.shapes[sink] {
            Shape { has_ids: false, .. } => String::new(),
            Shape { format: RowFormat::Table, .. } => "id\t".into(),
            _ => format!("{ROW_ID},"),
        };
        Some([id.into_bytes(), self.grids[sink].as_ref()?.header()].concat())
    }

    /// Rows as [`Sinks::write`](super::Sinks::write) takes them: the line and the query of each. If any sink has ids or
    /// rows are watched, there follow a digest and the line as JSON, either of which is empty where it is not needed.
    ///
    /// The rows must all be for one sink.
    pub fn format(&self, mut matches: Matches) -> Batch {
        let sink = self.routing.by_query[matches.query(0)];
        let has_ids = self.routing.shapes[sink].has_ids;
        if let Some(column) = self.open_columns[matches.query(0)].filter(|_| has_ids) {
            matches = ids::without_earlier_ids(matches, column);
        }
        let cells = self.grids[sink].as_ref().map(|grid| grid.format(&matches));
        let needs_json = cells.is_none() || has_ids || self.routing.is_watched;
        let json = if needs_json { self.json.format(&matches) } else { Default::default() };
        let digests = has_ids.then(|| ids::digests(&matches.batch, &json));
        let queries = (0..matches.batch.len()).map(|row| matches.query(row) as i64).collect();
        let (lines, json) = match cells {
            Some(cells) => (cells, self.routing.is_watched.then(|| Cells::Text(json).into())),
            None => (json, None),
        };
        let mut columns = vec![Cells::Text(lines).into(), Cells::Int(queries).into()];
        if self.routing.is_watched || self.routing.shapes.iter().any(|shape| shape.has_ids) {
            let mut blanks = Texts::default();
            (0..matches.batch.len()).for_each(|_| blanks.push(b""));
            columns.extend([digests, json].map(|column| column.unwrap_or_else(|| Cells::Text(blanks.clone()).into())));
        }
        matches.batch.with_columns(columns)
    }
}
