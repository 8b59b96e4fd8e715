//! The XML notation of patterns: an element for each operator or event, attributes for conditions, and children for
//! operands. It is read as the SODSQL that it stands for.

use itertools::Itertools;
use roxmltree::Node;

use super::composite::{self, OPERATORS, Parameter};
use super::dialect::Segment;
use super::lexer::{Kind, Lexer, Token};
use super::parser::{Parsed, Parser};
use crate::Limit;
use crate::diagnostic::{Diagnostic, Source, Span};

/// What the value of an attribute must be, all of it.
type Grammar = fn(&mut Parser<'_>) -> Parsed<()>;

const CONDITION: Grammar = |parser| parser.expression().map(drop);
const DURATION: Grammar = |parser| parser.duration().map(drop);
const COUNT: Grammar = |parser| parser.count("a count").map(drop);
const COLUMNS: Grammar = |parser| parser.columns().map(drop);
const EXPRESSIONS: Grammar = |parser| parser.separated(",", Parser::expression).map(drop);
const FIELDS: Grammar = |parser| parser.separated(",", |parser| parser.dotted_name("a field name")).map(drop);
const THROTTLE: Grammar = |parser| parser.throttle().map(drop);
const DESTINATION: Grammar = |parser| parser.destination().map(drop);

const QUERY_ATTRIBUTES: [&str; 11] =
    ["name", "select", "partition", "group", "where", "within", "batchmode", "ties", "throttle", "deadline", "into"];

/// The text of each statement of `root`, a `rules` element in the source numbered `source`.
pub(super) fn statements(
    root: Node<'_, '_>,
    (source, sources): (usize, &mut Vec<Source>),
    deepest: usize,
    problems: &mut Vec<Diagnostic>,
) -> Vec<Source> {
    let mut reader = Reader { source, sources, deepest, problems, from: Vec::new(), conditions: Vec::new() };
    let mut texts = Vec::new();
    reader.check(root, &[]);
    for element in root.children().filter(Node::is_element) {
        let known = reader.problems.len();
        let text = match element.tag_name().name() {
            "statements" => element.children().filter(Node::is_text).filter_map(|text| text.text()).collect(),
            "query" => reader.query(element),
            other => reader.unknown(element, other, ["query", "statements"]),
        };
        let line = root.document().text_pos_at(element.range().start).row;
        let name = format!("{}, line {line} as SODSQL", reader.sources[source].name);
        texts.extend((reader.problems.len() == known).then(|| Source::new(name, text)));
    }
    texts
}

struct Reader<'a> {
    source: usize,
    sources: &'a mut Vec<Source>,
    /// The most levels of nesting.
    deepest: usize,
    problems: &'a mut Vec<Diagnostic>,
    /// The streams and aliases of the query being read, and its conditions.
    from: Vec<(String, String)>,
    conditions: Vec<String>,
}

fn quoted(text: &str, quote: &str) -> String {
    format!("{quote}{}{quote}", text.replace(quote, &quote.repeat(2)))
}

impl Reader<'_> {
    fn tag(&self, element: Node<'_, '_>) -> Span {
        let start = element.range().start;
        Span { source: self.source, start, end: start + 1 + element.tag_name().name().len() }
    }

    fn report(&mut self, element: Node<'_, '_>, message: String) -> String {
        self.problems.push(Diagnostic::error(self.tag(element), message));
        String::new()
    }

    fn unknown<'k>(&mut self, element: Node<'_, '_>, name: &str, known: impl IntoIterator<Item = &'k str>) -> String {
        self.problems
            .push(Diagnostic::error(self.tag(element), format!("unknown element `{name}`")).suggest(name, known));
        String::new()
    }

    /// Reports what `element` has that would otherwise be passed over: text, and attributes that are not `known`.
    fn check(&mut self, element: Node<'_, '_>, known: &[&str]) {
        for attribute in
            element.attributes().filter(|found| found.namespace().is_none() && !known.contains(&found.name()))
        {
            let (start, name) = (attribute.range().start, attribute.name());
            let span = Span { source: self.source, start, end: start + name.len() };
            self.problems.push(
                Diagnostic::error(span, format!("unknown attribute `{name}`")).suggest(name, known.iter().copied()),
            );
        }
        if element.children().filter(Node::is_text).any(|text| text.text().is_some_and(|text| !text.trim().is_empty()))
        {
            self.report(element, "this element cannot hold text; a condition goes in the attribute `where`".into());
        }
    }

    fn required<'n>(&mut self, element: Node<'n, '_>, name: &str) -> &'n str {
        element.attribute(name).unwrap_or_else(|| {
            self.report(element, format!("this needs the attribute `{name}`"));
            ""
        })
    }

    /// The tokens of an attribute, checked by `grammar` so that they cannot mean more than their clause.
    fn clause(&mut self, element: Node<'_, '_>, name: &str, grammar: Grammar) -> Option<String> {
        let (text, source, known) = (element.attribute(name)?, self.sources.len(), self.problems.len());
        let mut lexer = Lexer::new(source, text);
        let mut tokens = std::iter::from_fn(|| lexer.next(self.problems)).collect_vec();
        // A comment at its end would swallow the next clause.
        let kept = &text[..tokens.last().map_or(0, |token| token.span.end)];
        tokens.push(Token { kind: Kind::End, text: "", span: Span { source, start: text.len(), end: text.len() } });
        let mut parser = Parser::new(Segment { tokens, is_esper: false }, self.deepest);
        let parsed = grammar(&mut parser).and_then(|()| match parser.peek().kind {
            Kind::End => Ok(()),
            _ => parser.unexpected("the end of the attribute"),
        });
        self.problems.extend(parsed.err().flatten().map(|problem| *problem));
        if self.problems.len() > known {
            let line = element.document().text_pos_at(element.range().start).row;
            self.sources.push(Source::new(format!("{}, line {line}, `{name}`", self.sources[self.source].name), text));
        }
        Some(kept.to_owned())
    }

    fn choice<'n>(&mut self, element: Node<'n, '_>, name: &str, choices: [&'n str; 3]) -> &'n str {
        let value = element.attribute(name).unwrap_or(choices[0]);
        choices.into_iter().find(|choice| choice.eq_ignore_ascii_case(value)).unwrap_or_else(|| {
            self.report(element, format!("`{name}` is one of `{}`", choices.iter().unique().join("`, `")));
            choices[0]
        })
    }

    fn query(&mut self, element: Node<'_, '_>) -> String {
        self.check(element, &QUERY_ATTRIBUTES);
        (self.from, self.conditions) = (Vec::new(), Vec::new());
        let Ok(root) = element.children().filter(Node::is_element).exactly_one() else {
            return self.report(element, "a query holds one operator or event".into());
        };
        let pattern = self.pattern(root, 0);
        let condition = self.clause(element, "where", CONDITION);
        let conditions =
            self.conditions.iter().chain(&condition).map(|condition| format!("({condition})")).join(" AND ");
        // A pattern of times alone reads no stream.
        let from = self.from.iter().map(|(stream, alias)| format!("{stream} {alias}")).join(", ");
        let is_batchmode = self.choice(element, "batchmode", ["false", "true", "true"]) == "true";
        let ties = self.choice(element, "ties", ["strict", "extended", "ordered"]);
        let clauses = [
            ("CREATE QUERY", element.attribute("name").map(|name| quoted(name, "\""))),
            ("SELECT", self.clause(element, "select", COLUMNS).or(Some("*".into()))),
            ("FROM", Some(from).filter(|from| !from.is_empty())),
            ("PARTITION BY", self.clause(element, "partition", FIELDS)),
            ("PATTERN", Some(pattern)),
            ("GROUP BY", self.clause(element, "group", EXPRESSIONS)),
            ("WHERE", Some(conditions).filter(|conditions| !conditions.is_empty())),
            ("WITHIN", self.clause(element, "within", DURATION)),
            ("BATCHMODE", is_batchmode.then(String::new)),
            (&ties.to_uppercase(), (ties != "strict").then(String::new)),
            ("THROTTLE", self.clause(element, "throttle", THROTTLE)),
            ("DEADLINE", self.clause(element, "deadline", DURATION)),
            ("INTO", self.clause(element, "into", DESTINATION)),
        ];
        clauses.iter().filter_map(|(keyword, value)| Some(format!("{keyword} {}", value.as_ref()?))).join("\n")
    }

    fn pattern(&mut self, element: Node<'_, '_>, depth: usize) -> String {
        let (name, mut children) = (element.tag_name().name(), element.children().filter(Node::is_element));
        if depth > self.deepest {
            let message = format!("this is nested more than {} levels deep", self.deepest);
            self.problems.push(Diagnostic::past(Some(Limit::Nesting), self.tag(element), message));
            return String::new();
        }
        let condition = self.clause(element, "where", CONDITION);
        self.conditions.extend(condition);
        if name == "event" {
            self.check(element, &["stream", "as", "where"]);
            let stream = self.required(element, "stream");
            let alias = quoted(element.attribute("as").unwrap_or(stream), "\"");
            crate::planner::intern(&mut self.from, (quoted(stream, "\""), alias.clone()));
            return children.next().map_or(alias, |child| self.report(child, "an event has no operands".into()));
        }
        let Some((name, parameters)) = composite::operator(name) else {
            return self.unknown(element, name, OPERATORS.map(|known| known.0).into_iter().chain(["event"]));
        };
        let (wanted, given) =
            (parameters.iter().filter(|&&p| p == Parameter::Operand).count(), children.clone().count());
        if parameters.contains(&Parameter::Operands) && given < 2 {
            return self.report(element, format!("`{name}` needs two or more operands"));
        } else if !parameters.contains(&Parameter::Operands) && given != wanted {
            return self.report(element, format!("`{name}` has {given} operands, but takes {wanted}"));
        }
        let (mut arguments, mut attributes) = (Vec::new(), vec!["where"]);
        for &parameter in parameters {
            match parameter {
                Parameter::Operand => arguments.extend(children.next().map(|child| self.pattern(child, depth + 1))),
                Parameter::Operands => arguments.extend(children.by_ref().map(|child| self.pattern(child, depth + 1))),
                Parameter::Count(name) | Parameter::Duration(name) | Parameter::Time(name) => {
                    attributes.push(name);
                    let value = self.required(element, name);
                    arguments.extend(match parameter {
                        Parameter::Time(_) => {
                            Some(value.parse::<u64>().map_or_else(|_| quoted(value, "'"), |n| n.to_string()))
                        }
                        Parameter::Count(_) => self.clause(element, name, COUNT),
                        _ => self.clause(element, name, DURATION),
                    });
                }
            }
        }
        self.check(element, &attributes);
        format!("{name}({})", arguments.join(", "))
    }
}
