//! Patterns as Graphviz pictures: an ellipse for each event, inside a box for each operator.

use std::fmt::{self, Display, Formatter};

use super::Plan;
use super::dot::label;
use crate::plan::Cardinality;
use crate::syntax::ast::{Composite, Pattern, PatternKind};
use crate::time::format_duration;

/// A pattern as it is written: an event, or an operator around its operands.
#[derive(Clone, Debug)]
pub struct Figure {
    pub(crate) text: String,
    pub(super) is_event: bool,
    pub(super) operands: Vec<Figure>,
}

pub(crate) fn symbol(cardinality: Cardinality) -> String {
    match cardinality {
        Cardinality::Absent => "!".into(),
        Cardinality::AtLeastOne => "^+".into(),
        Cardinality::Any => "^*".into(),
        Cardinality::Exactly(count) => format!("^{count}"),
    }
}

impl Figure {
    pub(crate) fn of(pattern: &Pattern) -> Self {
        let event = |text: String| Self { text, is_event: true, operands: Vec::new() };
        let text = match &pattern.kind {
            PatternKind::Plain(alias) => return event(alias.text.clone()),
            PatternKind::Gap(alias, cardinality) => {
                return Self { text: symbol(*cardinality), is_event: false, operands: vec![event(alias.text.clone())] };
            }
            PatternKind::Sequence(_) => ";".into(),
            PatternKind::All(_) => "&".into(),
            PatternKind::Either(_) => "|".into(),
            PatternKind::Composite(operator, _) => match operator {
                Composite::Tim(time) => return event(format!("Tim {}", time.to_text())),
                Composite::Many(cardinality) => symbol(*cardinality),
                Composite::Any(count) => format!("Any {count}"),
                Composite::Cou(count) => format!("Cou {count}"),
                Composite::Sim(tolerance) => format!("Sim {}", format_duration(*tolerance)),
                Composite::Tcs(least, most) => format!("Tcs {} to {}", format_duration(*least), format_duration(*most)),
                Composite::Rel(delay) => format!("Rel {}", format_duration(*delay)),
                Composite::Per(period) => format!("Per {}", format_duration(*period)),
                plain => format!("{plain:?}"),
            },
        };
        Self { text, is_event: false, operands: pattern.parts().iter().map(Self::of).collect() }
    }

    /// `events` are the numbers of the ellipses so far, and `next` is the first number that is free.
    fn write(&self, f: &mut Formatter<'_>, next: &mut usize, events: &mut Vec<usize>) -> fmt::Result {
        *next += 1;
        if self.is_event {
            events.push(*next);
            return writeln!(f, "  event{next} [{}, shape=ellipse];", label(&self.text));
        }
        writeln!(f, "  subgraph cluster{next} {{ {}; style=solid;", label(&self.text))?;
        self.operands.iter().try_for_each(|operand| operand.write(f, next, events))?;
        writeln!(f, "  }}")
    }
}

impl Plan {
    /// The pattern of each printed SODSQL query, in the DOT language.
    pub fn picture(&self) -> impl Display + '_ {
        fmt::from_fn(|f| {
            let mut next = 0;
            writeln!(f, "digraph patterns {{\n  rankdir=LR; edge [style=invis];")?;
            for query in self.queries.iter().filter(|query| query.is_printed) {
                let (Some(figure), mut events) = (&query.figure, Vec::new()) else { continue };
                next += 1;
                writeln!(f, "  subgraph cluster{next} {{ {}; style=dotted;", label(&query.name))?;
                figure.write(f, &mut next, &mut events)?;
                // Unseen edges keep the operands in the order of the text.
                events.windows(2).try_for_each(|pair| writeln!(f, "  event{} -> event{};", pair[0], pair[1]))?;
                writeln!(f, "  }}")?;
            }
            writeln!(f, "}}")
        })
    }
}
