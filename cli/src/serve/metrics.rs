//! The figures in Prometheus's text format.

use std::fmt::{Display, Write};

use super::figures::{Figures, QueryFigures};
use super::service::Deployed;

pub(super) const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

type Measure = fn(&QueryFigures) -> u64;

const OF_QUERIES: [(&str, &str, Measure); 5] = [
    ("query_events_total", "Events of the input streams that the query depends on.", |query| query.flow.events),
    ("query_late_total", "Rows of those streams that came too late.", |query| query.flow.late),
    ("query_rejected_total", "Events that the query failed on.", |query| query.rejected),
    ("query_rows_total", "Rows that the query has made.", |query| query.rows),
    ("query_state_bytes", "The query's share of the last checkpoint.", |query| query.state_bytes),
];

#[derive(Default)]
struct Text(String);

impl Text {
    /// Each sample is its labels and its value.
    fn add<'a, V: Display>(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = (&'a str, V)>) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        _ = writeln!(self.0, "# HELP epl_{name} {help}\n# TYPE epl_{name} {kind}");
        samples.into_iter().for_each(|(labels, value)| _ = writeln!(self.0, "epl_{name}{labels} {value}"));
    }
}

fn escaped(value: &str) -> String {
    value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n")
}

pub(super) fn text(deployed: &Deployed, figures: &Figures, (subscribers, lost): (u64, u64), is_up: bool) -> String {
    let mut text = Text::default();
    for (name, help, value) in [
        ("up", "1 while the queries run, and 0 once one has stopped them.", is_up.into()),
        ("events_total", "Events of streams that a query reads.", figures.total.events),
        ("unread_total", "Events of other streams.", figures.unread),
        ("late_total", "Rows that came too late.", figures.total.late),
        ("rejected_total", "Rows that could not be read or sent, and events that a query failed on.", figures.rejected),
        ("changes_total", "Programs that have been deployed, replaced or dropped.", figures.changes),
        ("subscribers", "Open subscriptions.", subscribers),
        ("subscriber_lost_rows_total", "Rows that a subscriber was too slow for.", lost),
    ] {
        text.add(name, help, [("", value)]);
    }
    let labelled = |(program, query): (&str, &timely_epl::plan::Query)| {
        (format!(r#"{{program="{}",query="{}"}}"#, escaped(program), escaped(&query.name)), figures.of(&query.name))
    };
    let queries: Vec<_> = deployed.queries().map(labelled).collect();
    for (name, help, measure) in OF_QUERIES {
        text.add(name, help, queries.iter().map(|(labels, query)| (&**labels, measure(query))));
    }
    let lag = figures.lag();
    let lags = queries.iter().filter_map(|(labels, _)| Some((&**labels, lag?)));
    text.add("query_lag_seconds", "The wall clock, less the time up to which the query's rows are written.", lags);
    text.0
}
