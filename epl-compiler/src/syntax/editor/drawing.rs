//! Patterns as trees to be drawn: an ellipse for each event, inside a box for each operator.

use itertools::Itertools;
use serde::Serialize;

use super::offsets::{Offsets, Place};
use super::steps::{Form, INFIXES, Step};
use super::words::Words;
use crate::Source;
use crate::diagnostic::Span;
use crate::plan::picture::{Figure, symbol};
use crate::syntax::ast::{Pattern, PatternKind, Query};
use crate::syntax::composite::{OPERATORS, Parameter};
use crate::syntax::esper::ast as esper;

/// How a step is drawn.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Shape {
    /// An ellipse.
    #[default]
    Event,
    /// A box whose operands follow each other.
    Row,
    /// A box whose operands have no order.
    Stack,
}

/// An operator that a step can be given.
#[derive(Clone, Debug, Serialize)]
pub struct Choice {
    /// As it is written.
    pub name: &'static str,
    /// What it matches, in a few words.
    pub meaning: &'static str,
}

/// A step of a pattern.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Drawing {
    /// How it is drawn.
    pub shape: Shape,
    /// Its alias or its operator.
    pub label: String,
    /// The stream of an event, or the meaning of an operator.
    pub caption: String,
    /// `!`, `^+`, `^*`, `^3` or nothing.
    pub count: String,
    /// The name and the text of each count, duration or time that its operator has.
    pub arguments: Vec<(&'static str, String)>,
    /// The operators that fit its operands, or itself if it is an alias.
    pub choices: Vec<Choice>,
    /// Its text.
    pub place: Option<Place>,
    /// What is inside a box.
    pub operands: Vec<Drawing>,
}

fn meaning(operator: &str) -> (&'static str, Shape) {
    use Shape::{Row, Stack};
    match operator {
        ";" | "->" => ("in order", Row),
        "&" | "And" | "and" => ("all, in any order", Stack),
        "|" | "Or" | "or" => ("either", Stack),
        "Seq" => ("in order, with none of them between", Row),
        "Not" => ("without the middle one", Row),
        "Bet" => ("with a list of the middle one", Row),
        "Any" => ("of these, in any order", Stack),
        "Cou" => ("in a row", Row),
        "Sim" => ("at about the same time", Stack),
        "Dur" => ("the first during the second", Stack),
        "Tcs" => ("in order, at a distance", Row),
        "Rel" => ("a while after", Row),
        "Per" => ("every period between", Row),
        "Tim" => ("at a time", Row),
        _ => ("", Row),
    }
}

fn boxed(label: &str, operands: Vec<Drawing>) -> Drawing {
    let (caption, shape) = meaning(label);
    Drawing { shape, label: label.into(), caption: caption.into(), operands, ..Drawing::default() }
}

fn choices(step: &Step) -> Vec<Choice> {
    let operands = if step.alias.is_some() { 1 } else { step.operands.len() };
    let names = [""].into_iter().chain(INFIXES.into_iter().rev()).chain(OPERATORS.map(|known| known.0));
    let fitting = names.filter(|name| Form::named(name, &[]).is_some_and(|form| form.takes(operands)));
    fitting.map(|name| Choice { name, meaning: meaning(name).0 }).collect()
}

pub(super) struct Pen<'a> {
    pub sources: &'a [Source],
    pub words: &'a Words<'a>,
    pub offsets: &'a Offsets,
}

impl Pen<'_> {
    pub fn place(&self, span: Span) -> Option<Place> {
        (span.source == 0).then(|| self.offsets.place(span.start..span.end))
    }

    fn event(&self, label: &str, caption: &str, span: Span) -> Drawing {
        let caption = caption.split_whitespace().join(" ");
        Drawing { label: label.into(), caption, place: self.place(span), ..Drawing::default() }
    }

    pub fn sodsql(&self, query: &Query) -> Drawing {
        match self.words.statement_at(query.span) {
            Some(_) => self.step(&Step::new(&query.pattern, self.words), query),
            None => in_model(&query.pattern, query),
        }
    }

    fn step(&self, step: &Step, query: &Query) -> Drawing {
        let operands = step.operands.iter().map(|operand| self.step(operand, query)).collect();
        let drawing = match (&step.form, &step.alias) {
            (_, Some(alias)) => alias_of(alias, query),
            (Form::Bare, None) => boxed("", operands),
            (Form::Infix(symbol), None) => boxed(symbol, operands),
            (Form::Call(name, texts), None) => {
                let names = Form::parameters(name).iter().filter_map(|parameter| match parameter {
                    Parameter::Count(name) | Parameter::Duration(name) | Parameter::Time(name) => Some(*name),
                    Parameter::Operand | Parameter::Operands => None,
                });
                Drawing { arguments: names.zip(texts.clone()).collect(), ..boxed(name, operands) }
            }
        };
        let place = Some(self.offsets.place(self.words.bytes(step.outer.clone())));
        Drawing { count: step.count.map(symbol).unwrap_or_default(), choices: choices(step), place, ..drawing }
    }

    pub fn esper(&self, select: &esper::Select) -> Drawing {
        if let Some(recognize) = &select.recognize {
            return self.row_pattern(&recognize.pattern, recognize);
        }
        let source = |from: &esper::From| match &from.source {
            esper::Source::Pattern(pattern) => self.event_pattern(pattern),
            esper::Source::Stream(filtered) => self.event(
                &from.alias.as_ref().unwrap_or(&filtered.stream).text,
                from.span.text(self.sources),
                from.span,
            ),
        };
        match &select.from[..] {
            [only] => source(only),
            several => Drawing { shape: Shape::Stack, ..boxed("join", several.iter().map(source).collect()) },
        }
    }

    fn event_pattern(&self, pattern: &esper::Pattern) -> Drawing {
        let (span, children) = (pattern.span, &pattern.children);
        if let esper::PatternKind::Event(tag, filtered) = &pattern.kind {
            let filter = Span { start: filtered.stream.span.start, ..span }.text(self.sources);
            return self.event(&tag.as_ref().unwrap_or(&filtered.stream).text, filter, span);
        }
        // An operator is called by the words around its operands.
        let starts = [span.start].into_iter().chain(children.iter().map(|child| child.span.end));
        let ends = children.iter().map(|child| child.span.start).chain([span.end]);
        let words = starts.zip(ends).map(|(start, end)| {
            let text = Span { start, end, ..span }.text(self.sources).split_whitespace().join(" ");
            text.trim_start_matches([')', ' ']).trim_end_matches(['(', ' ']).to_owned()
        });
        let label = match pattern.kind {
            esper::PatternKind::FollowedBy => "->".into(),
            esper::PatternKind::And => "and".into(),
            esper::PatternKind::Or => "or".into(),
            _ => words.filter(|words| !words.is_empty()).join(" "),
        };
        let operands = children.iter().map(|child| self.event_pattern(child)).collect();
        Drawing { place: self.place(span), ..boxed(&label, operands) }
    }

    fn row_pattern(&self, pattern: &esper::RowPattern, recognize: &esper::Recognize) -> Drawing {
        let all = |parts: &[esper::RowPattern]| parts.iter().map(|part| self.row_pattern(part, recognize)).collect();
        match pattern {
            esper::RowPattern::Variable(name) => {
                let definition = recognize.definitions.iter().find(|definition| definition.0.text == name.text);
                self.event(&name.text, definition.map_or("any row", |found| found.1.span.text(self.sources)), name.span)
            }
            esper::RowPattern::Sequence(parts) => Drawing { caption: "adjacent rows".into(), ..boxed("", all(parts)) },
            esper::RowPattern::Either(parts) => boxed("|", all(parts)),
            esper::RowPattern::Repeat { inner, least, most, is_greedy } => {
                let (most, reluctant) = (most.map(|most| most.to_string()), if *is_greedy { "" } else { "?" });
                let label = format!("{{{least},{}}}{reluctant}", most.unwrap_or_default());
                boxed(&label, vec![self.row_pattern(inner, recognize)])
            }
        }
    }
}

fn alias_of(alias: &str, query: &Query) -> Drawing {
    let stream = query.from.iter().find(|declared| declared.name.text == alias).map(|declared| &*declared.stream.text);
    Drawing { label: alias.into(), caption: stream.unwrap_or_default().into(), ..Drawing::default() }
}

/// A pattern of a model in XML, which may have no text of its own.
fn in_model(pattern: &Pattern, query: &Query) -> Drawing {
    match &pattern.kind {
        PatternKind::Plain(alias) => alias_of(&alias.text, query),
        PatternKind::Gap(alias, count) => Drawing { count: symbol(*count), ..alias_of(&alias.text, query) },
        _ => {
            let operands = pattern.parts().iter().map(|part| in_model(part, query)).collect();
            boxed(&Figure::of(pattern).text, operands)
        }
    }
}
