//! SODBASE model files: query texts and adaptors in XML, read as the statements that they stand for.

use roxmltree::{Document, Node};

use super::ast::{Delay, Into, Name, Query, Split, Statement, Timer};
use super::{Reading, rules, statement};
use crate::diagnostic::{Diagnostic, Source, Span};
use crate::time::{self, Micros};
use crate::value::Value;

const INPUT_PACKAGE: &str = "com.sodbase.inputadaptor.";
const OUTPUT_PACKAGE: &str = "com.sodbase.outputadaptor.";

#[derive(Clone, Copy)]
enum Class {
    Stub,
    Timer,
    SocketIn,
    Print,
    Cascade,
    ExactlyOnce,
    FixedDelay,
    ColumnDelay,
    Split,
    SocketOut,
}

/// Each class with its name and its parameters; those in brackets are optional.
type Classes = [(Class, &'static str, &'static [&'static str])];

const INPUT_CLASSES: &Classes = &[
    (Class::Stub, "StubInputAdaptor", &["stream"]),
    (Class::Timer, "TimerInputAdaptor", &["stream", "[start]", "period"]),
    (Class::Timer, "timer.TimerInputAdaptor", &["stream", "[start]", "period"]),
    (Class::SocketIn, "SocketInputAdaptor", &["stream", "port"]),
];

const OUTPUT_CLASSES: &Classes = &[
    (Class::Print, "PrintEventOutputAdaptor", &[]),
    (Class::Cascade, "connection.ConnectToSodInputOutputAdaptor", &["stream", "[watermark]"]),
    (Class::ExactlyOnce, "ConnectToSodInputOutputAdaptor", &["stream", "[watermark]"]),
    (Class::FixedDelay, "timer.FixedDelayTimerOutputAdaptor", &["stream", "milliseconds"]),
    (Class::ColumnDelay, "timer.DelayTimerOutputAdaptor", &["stream", "column"]),
    (Class::Split, "eventsplit.EventSplitOutputAdaptor", &["stream", "count", "field", "keep fields"]),
    (Class::SocketOut, "socket.AddressVarySocketOutputAdaptor", &["address", "retries"]),
];

/// A socket adaptor of a model. The compiler opens none.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Socket {
    /// A port on which the events of a stream come.
    In { stream: String, port: u16 },
    /// The `HOST:PORT` that a query's rows go to, where `?{field}` may stand for either.
    Out { query: String, address: String, retries: u32 },
}

type Read<T> = Result<T, Box<Diagnostic>>;

/// Reads the model in `sources[index]`. Each query text becomes a source, so that its errors show it unescaped.
pub(super) fn parse(
    index: usize,
    sources: &mut Vec<Source>,
    reading: &mut Reading<'_>,
    problems: &mut Vec<Diagnostic>,
) -> Vec<Statement> {
    let Source { name, text } = sources[index].clone();
    // XML allows no space before its declaration, but people paste it so. Renamed, it is an instruction that may follow
    // space, and every offset stays.
    let is_indented = text.starts_with(char::is_whitespace) && text.trim_start().starts_with("<?xml");
    let text = if is_indented { text.replacen("<?xml", "<?xm_", 1) } else { text };
    let document = match Document::parse(&text) {
        Ok(document) => document,
        Err(error) => {
            let line: usize = text.split_inclusive('\n').take(error.pos().row as usize - 1).map(str::len).sum();
            let start = text[line..].char_indices().nth(error.pos().col as usize - 1).map_or(line, |at| line + at.0);
            let span = Span { source: index, start, end: start };
            problems.push(Diagnostic::error(span, format!("this model is not well-formed XML: {error}")));
            return Vec::new();
        }
    };
    let root = Element { source: index, node: document.root_element() };
    if root.node.has_tag_name("rules") {
        let mut statements = Vec::new();
        for source in
            rules::statements(root.node, (index, sources), reading.limits.get(crate::Limit::Nesting), problems)
        {
            statements.extend(statement::parse(sources.len(), &source.text, reading, problems));
            sources.push(source);
        }
        return statements;
    } else if !root.node.has_tag_name("GraphModelData") {
        problems
            .push(Diagnostic::error(root.tag(), "expected the root `rules`, or `GraphModelData` for a SODBASE model"));
        return Vec::new();
    }
    let mut model = Model { statements: Vec::new(), sockets: Vec::new(), problems };
    let known_problems = model.problems.len();
    for (number, element) in root.children("SODSQLs").enumerate() {
        let query = element.text().text;
        model.statements.extend(statement::parse(sources.len(), &query, reading, model.problems));
        sources.push(Source::new(format!("{name}, SODSQLs {}", number + 1), query));
    }
    // An adaptor of a query that did not parse would only add a false error.
    let outputs = model.problems.len() == known_problems;
    for element in root.children("inputAdaptors") {
        let read = model.input_adaptor(element);
        model.problems.extend(read.err().map(|problem| *problem));
    }
    for element in root.children("outputAdaptors").filter(|_| outputs) {
        let read = model.output_adaptor(element, root);
        model.problems.extend(read.err().map(|problem| *problem));
    }
    reading.outlines.sockets.extend(model.sockets);
    model.statements
}

#[derive(Clone, Copy)]
struct Element<'a> {
    source: usize,
    node: Node<'a, 'a>,
}

impl<'a> Element<'a> {
    fn span(self) -> Span {
        Span { source: self.source, start: self.node.range().start, end: self.node.range().end }
    }

    fn tag(self) -> Span {
        Span { end: self.span().start + 1, ..self.span() }
    }

    fn children(self, name: &'static str) -> impl Iterator<Item = Element<'a>> {
        self.node.children().filter(move |node| node.has_tag_name(name)).map(move |node| Element { node, ..self })
    }

    fn text(self) -> Name {
        let text: String = self.node.children().filter(Node::is_text).filter_map(|node| node.text()).collect();
        Name { text: text.trim().to_owned(), span: self.span() }
    }

    fn optional(self, name: &'static str) -> Option<Name> {
        self.children(name).next().map(Element::text)
    }

    fn required(self, name: &'static str) -> Read<Name> {
        self.optional(name).ok_or_else(|| Diagnostic::error(self.tag(), format!("this adaptor has no `{name}`")).into())
    }

    /// The adaptor's class and parameters, which are checked to be as many as the class takes.
    fn adaptor(self, tag: &'static str, package: &str, classes: &Classes) -> Read<(Class, Vec<Name>)> {
        let name = self.required(tag)?;
        let short = name.text.strip_prefix(package).unwrap_or(&name.text);
        let Some((class, _, wanted)) = classes.iter().find(|class| class.1 == short) else {
            let error = Diagnostic::error(name.span, format!("unknown adaptor class `{}`", name.text));
            return Err(error.suggest(short, classes.iter().map(|class| class.1)).into());
        };
        let given: Vec<Name> =
            self.children("adaptorParams").map(Element::text).filter(|p| !p.text.is_empty()).collect();
        let least = wanted.iter().filter(|parameter| !parameter.starts_with('[')).count();
        if !wanted.is_empty() && !(least..=wanted.len()).contains(&given.len()) {
            let message = format!("`{short}` takes the parameters {}, but has {}", wanted.join(", "), given.len());
            return Err(Diagnostic::error(name.span, message).into());
        }
        Ok((*class, given))
    }

    /// Whether the adaptor wants the query's SELECT columns, rather than the whole match.
    fn wants_selection(self) -> Read<bool> {
        self.optional("isOutputAsSelection").as_ref().map_or(Ok(true), boolean)
    }
}

struct Model<'a> {
    statements: Vec<Statement>,
    sockets: Vec<Socket>,
    problems: &'a mut Vec<Diagnostic>,
}

impl Model<'_> {
    fn input_adaptor(&mut self, element: Element<'_>) -> Read<()> {
        let (class, parameters) = element.adaptor("inputAdaptorClassName", INPUT_PACKAGE, INPUT_CLASSES)?;
        match (class, &parameters[..]) {
            (Class::Timer, [name, start @ .., period]) => {
                let value = |start: &Name| start.text.parse().map_or_else(|_| start.text.as_str().into(), Value::Int);
                let start = start.first().map(|start| (value(start), start.span));
                self.add_timer(Timer { name: name.clone(), period: (duration(period)?, period.span), start });
            }
            (Class::SocketIn, [stream, port]) => {
                self.add_socket(Socket::In { stream: stream.text.clone(), port: number(port, "a port")? });
            }
            _ => {}
        }
        Ok(())
    }

    /// A model repeats a timer's adaptor for each query that reads it.
    fn add_timer(&mut self, timer: Timer) {
        let identity = |t: &Timer| (t.name.text.clone(), t.period.0, t.start.as_ref().map(|start| start.0.clone()));
        if !self.statements.iter().any(|known| matches!(known, Statement::Timer(t) if identity(t) == identity(&timer)))
        {
            self.statements.push(Statement::Timer(timer));
        }
    }

    fn add_socket(&mut self, socket: Socket) {
        self.sockets.extend(Some(socket).filter(|socket| !self.sockets.contains(socket)));
    }

    fn output_adaptor(&mut self, element: Element<'_>, root: Element<'_>) -> Read<()> {
        let (class, parameters) = element.adaptor("outputAdaptorClassName", OUTPUT_PACKAGE, OUTPUT_CLASSES)?;
        let name = element.required("queryName")?;
        let mut siblings = root
            .children("outputAdaptors")
            .filter(|other| other.optional("queryName").is_some_and(|n| n.text == name.text));
        let selection_is_wanted = siblings.any(|other| other.wants_selection().unwrap_or(true));
        let whole_match = !element.wants_selection()?;
        let into = |stream: &Name| Into::new(stream.clone());
        let into = match (class, &parameters[..]) {
            (Class::Cascade, [stream, ..]) => Some(into(stream)),
            (Class::ExactlyOnce, [stream, ..]) => Some(Into { exactly_once: true, ..into(stream) }),
            (Class::FixedDelay, [stream, delay]) => {
                Some(Into { delay: Some(Delay::Fixed(duration(delay)?)), ..into(stream) })
            }
            (Class::ColumnDelay, [stream, column]) => {
                Some(Into { delay: Some(Delay::Column(column.clone())), ..into(stream) })
            }
            (Class::Split, [stream, count, field, keep]) => {
                let split = Split {
                    count: (number(count, "a count")?, count.span),
                    field: field.clone(),
                    only: !boolean(keep)?,
                };
                Some(Into { split: Some(split), ..into(stream) })
            }
            (Class::SocketOut, [address, retries]) => {
                let query = if whole_match && selection_is_wanted { twin_name(&name) } else { name.text.clone() };
                self.add_socket(Socket::Out {
                    query,
                    address: address.text.clone(),
                    retries: number(retries, "a count")?,
                });
                None
            }
            _ => None,
        };
        let query = if whole_match && selection_is_wanted { self.whole_match_twin(&name)? } else { self.query(&name)? };
        if whole_match {
            query.select = None;
        }
        query.into.extend(into);
        Ok(())
    }

    fn query(&mut self, name: &Name) -> Read<&mut Query> {
        let queries = self.statements.iter_mut().filter_map(|statement| match statement {
            Statement::Query(query) => Some((query.name.clone()?.text, query)),
            _ => None,
        });
        let (mut wanted, others): (Vec<_>, Vec<_>) = queries.partition(|query| query.0 == name.text);
        wanted.pop().map(|query| &mut **query.1).ok_or_else(|| {
            let error = Diagnostic::error(name.span, format!("the model has no query `{}`", name.text));
            error.suggest(&name.text, others.iter().map(|query| query.0.as_str())).into()
        })
    }

    /// Where adaptors want both the selection and the whole match, a copy of the query gives the second.
    fn whole_match_twin(&mut self, name: &Name) -> Read<&mut Query> {
        let twin = Name { text: twin_name(name), span: name.span };
        if self.query(&twin).is_err() {
            let copy = Query { name: Some(twin.clone()), into: Vec::new(), ..self.query(name)?.clone() };
            self.statements.push(Statement::Query(Box::new(copy)));
        }
        self.query(&twin)
    }
}

fn twin_name(query: &Name) -> String {
    format!("{}.match", query.text)
}

fn number<T: std::str::FromStr>(parameter: &Name, what: &str) -> Read<T> {
    parameter.text.parse().map_err(|_| Diagnostic::error(parameter.span, format!("expected {what}")).into())
}

fn duration(parameter: &Name) -> Read<Micros> {
    time::parse_duration(&parameter.text).map_err(|message| Diagnostic::error(parameter.span, message).into())
}

fn boolean(parameter: &Name) -> Read<bool> {
    let parsed = parameter.text.to_lowercase().parse();
    parsed.map_err(|_| Diagnostic::error(parameter.span, "expected `true` or `false`").into())
}
