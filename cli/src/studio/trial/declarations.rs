//! The `CREATE STREAM` statements that a program lacks for its sample.

use std::collections::BTreeSet;

use anyhow::Result;
use epl_connectors::{SourceSpec, infer_schema};

use super::{Message, Trial, events, position};

impl Trial {
    pub(super) fn send_declarations(&mut self, text: &str) -> Result<()> {
        let (plan, inputs) = self.open_whole(self.draft(text))?;
        let mut fed = vec![BTreeSet::new(); self.inputs.len()];
        for event in events::read(inputs, &plan)?.0 {
            fed[position(event.id).source()].insert(&plan.streams[event.stream].name);
        }
        let declared = plan.inputs().filter(|input| input.2.is_declared).map(|input| input.1.name.clone());
        let (mut declared, mut statements): (BTreeSet<_>, _) = (declared.collect(), String::new());
        for (input, streams) in self.job.inputs.iter().zip(fed).filter(|(_, streams)| !streams.is_empty()) {
            // Left to itself, a file's stream would be called after the file, and not as the program calls it.
            let stream = streams.first().filter(|_| streams.len() == 1).map(|&name| name.clone());
            let schema = infer_schema(&SourceSpec { stream, ..input.clone() }, &self.read_options()?)?;
            for statement in schema.split("\n\n") {
                if self.draft(statement).streams.first().is_some_and(|stream| declared.insert(stream.name.clone())) {
                    statements += &format!("{}\n\n", statement.trim_end());
                }
            }
        }
        self.send(&Message::Declarations(statements))
    }
}
