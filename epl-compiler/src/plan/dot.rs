//! A plan as a Graphviz graph: streams and printed queries around a box for each stage.

use std::fmt::{self, Display, Formatter};

use super::{Output, Plan, Route};

impl Plan {
    /// The plan in the DOT language. Like its text, this depends on nothing but the program.
    pub fn dot(&self) -> impl Display + '_ {
        Dot(self)
    }
}

impl Route {
    pub(super) fn label(&self) -> &'static str {
        match self {
            Route::Stay => "local",
            Route::Key(_) => "by key",
            Route::Spread => "shared out",
            Route::Everywhere => "to all",
            Route::Single(_) => "to one",
        }
    }
}

struct Dot<'a>(&'a Plan);

/// A label that shows `text` as it is. Graphviz reads backslash escapes and HTML entities in one.
pub(super) fn label(text: &str) -> String {
    format!("label=\"{}\"", text.replace('&', "&amp;").replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}

impl Display for Dot<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let plan = self.0;
        writeln!(f, "digraph plan {{\n  rankdir=LR;")?;
        for (id, stream) in plan.streams.iter().enumerate().filter(|(_, stream)| !stream.readers.is_empty()) {
            let shape = if stream.is_table() { "cylinder" } else { "ellipse" };
            writeln!(f, "  stream{id} [{}, shape={shape}];", label(&stream.name))?;
        }
        for (id, query) in plan.queries.iter().enumerate().filter(|(_, query)| query.is_printed) {
            writeln!(f, "  rows{id} [{}, shape=note];", label(&query.name))?;
        }
        for (index, stage) in plan.stages.iter().enumerate() {
            writeln!(f, "  subgraph cluster_stage{0} {{\n    label=\"stage {0}\";", index + 1)?;
            for &id in stage.groups.iter().flatten() {
                writeln!(f, "    node{id} [{}, shape=box];", label(&plan.nodes[id].name))?;
            }
            writeln!(f, "  }}")?;
        }
        for feed in &plan.feeds {
            writeln!(f, "  stream{} -> node{} [{}];", feed.stream, feed.node, label(feed.route.label()))?;
        }
        for (id, node) in plan.nodes.iter().enumerate() {
            node.outputs.iter().try_for_each(|output| match output {
                Output::Print(query) => writeln!(f, "  node{id} -> rows{query};"),
                Output::Insert(insert) => writeln!(f, "  node{id} -> stream{};", insert.stream),
            })?;
        }
        writeln!(f, "}}")
    }
}
