//! The grammar of Esper's statements. Valid Esper that is not supported is refused by name.

pub(crate) mod ast;
mod expression;
mod pattern;
mod recognize;

use self::ast::{Argument, Context, Every, Filtered, From, Insert, Item, Select, Source};
use super::ast::{Expr, ExprKind, FieldType, Name, Statement, Stream};
use super::lexer::Kind;
use super::parser::{Parsed, Parser, fail};
use crate::diagnostic::{Diagnostic, Span};
use crate::plan::reactor::{Emit, JoinKind, Selector};
use crate::time;
use crate::value::Type;

/// Words that can follow a stream or a column, and so are not a name for it.
const FOLLOWERS: [&str; 23] = [
    "from",
    "where",
    "group",
    "having",
    "output",
    "order",
    "limit",
    "on",
    "inner",
    "left",
    "right",
    "full",
    "outer",
    "join",
    "unidirectional",
    "match_recognize",
    "create",
    "select",
    "insert",
    "context",
    "for",
    "retain",
    "pattern",
];

pub(crate) fn unsupported(span: Span, construct: &str) -> Diagnostic {
    Diagnostic::error(span, format!("{construct} is valid Esper, but is not supported"))
}

impl Parser<'_> {
    fn refuse<T>(&self, construct: &str) -> Parsed<T> {
        fail(unsupported(self.peek().span, construct))
    }

    /// Refuses any of these constructs, each given with the word that starts it.
    fn refuse_any(&self, constructs: &[(&str, &str)]) -> Parsed<()> {
        constructs.iter().find(|construct| self.peek().is(construct.0)).map_or(Ok(()), |found| self.refuse(found.1))
    }

    pub(super) fn esper_statement(&mut self) -> Parsed<Statement> {
        let name = self.annotations()?;
        let context = if self.eat("context") { Some(self.name("a context")?) } else { None };
        self.refuse_any(&[
            ("on", "an `on` statement"),
            ("update", "`update`"),
            ("into", "`into table`"),
            ("expression", "a declared expression"),
            ("inlined_class", "an inlined class"),
            ("module", "`module`"),
            ("uses", "`uses`"),
            ("import", "`import`"),
        ])?;
        if self.eat("create") {
            return self.esper_definition();
        }
        let insert = if self.eat("insert") { Some(self.insert()?) } else { None };
        let select = self.select()?;
        self.refuse_any(&[("for", "a `for` clause")])?;
        let reads = std::mem::take(&mut self.reads);
        Ok(Statement::Esper(Box::new(ast::Statement { name, context, insert, select, reads })))
    }

    /// Returns the `@name`. Annotations that would change the result are refused, and the others mean nothing here.
    fn annotations(&mut self) -> Parsed<Option<Name>> {
        let mut name = None;
        while self.eat("@") {
            self.refuse_any(&[("priority", "`@Priority`"), ("drop", "`@Drop`"), ("hook", "`@Hook`")])?;
            let is_name = self.dotted_name("an annotation")?.text.eq_ignore_ascii_case("name");
            let mut depth = usize::from(self.eat("("));
            while depth > 0 {
                let token = self.peek();
                match token.kind {
                    Kind::End | Kind::Invalid => return self.unexpected("`)`"),
                    Kind::Text if is_name => name = Some(Name { text: self.text(token), span: token.span }),
                    Kind::Text
                        if ["reclaim_group", "max_engine_states"]
                            .iter()
                            .any(|hint| token.text.to_lowercase().contains(hint)) =>
                    {
                        return self.refuse("this hint");
                    }
                    _ => depth = depth + usize::from(token.is("(")) - usize::from(token.is(")")),
                }
                self.advance();
            }
        }
        Ok(name)
    }

    fn esper_definition(&mut self) -> Parsed<Statement> {
        self.refuse_any(&[
            ("window", "a named window"),
            ("table", "a table"),
            ("variable", "a variable"),
            ("constant", "a variable"),
            ("index", "an index"),
            ("unique", "an index"),
            ("expression", "a declared expression"),
            ("dataflow", "a dataflow"),
            ("variant", "a variant schema"),
            ("inlined_class", "an inlined class"),
        ])?;
        if self.eat("context") {
            return self.context_definition();
        }
        _ = ["map", "objectarray", "json", "avro"].iter().any(|format| self.eat(format));
        self.expect("schema")?;
        let name = self.name("the schema's name")?;
        self.eat("as");
        if self.peek().is_name() {
            return self.refuse("a schema that is a Java class");
        }
        let fields = self.parenthesised(|parser| Ok((parser.dotted_name("a property")?, parser.property_type()?)))?;
        self.refuse_any(&[
            ("inherits", "`inherits`"),
            ("copyfrom", "`copyfrom`"),
            ("starttimestamp", "`starttimestamp`"),
            ("endtimestamp", "`endtimestamp`"),
        ])?;
        let nested_types = std::mem::take(&mut self.nested_types);
        Ok(Statement::Stream(Stream {
            rates: Vec::new(),
            name,
            fields,
            time: None,
            watermark: None,
            deduplicate: None,
            nested_types,
            key: Vec::new(),
        }))
    }

    /// A simple type, an array, or the name of another schema, whose events are maps.
    fn property_type(&mut self) -> Parsed<FieldType> {
        let name = self.dotted_name("a type")?;
        let mut ty = FieldType::named(name.text.rsplit('.').next().unwrap_or_default()).unwrap_or_else(|| {
            self.nested_types.push(name.clone());
            FieldType::Plain(Type::Map)
        });
        if self.eat("<") {
            self.separated(",", |parser| parser.nested(Self::property_type))?;
            self.expect(">")?;
        }
        while self.eat("[") {
            self.eat("primitive");
            self.expect("]")?;
            ty = FieldType::Plain(Type::List);
        }
        Ok(ty)
    }

    fn context_definition(&mut self) -> Parsed<Statement> {
        let name = self.name("the context's name")?;
        self.eat("as");
        self.refuse_any(&[
            ("start", "a context with `start`"),
            ("initiated", "a context with `initiated`"),
            ("group", "a category context"),
            ("coalesce", "a hash context"),
            ("context", "a nested context"),
        ])?;
        self.expect("partition")?;
        self.eat("by");
        let parts = self.separated(",", |parser| {
            let mut keys = vec![parser.sum()?];
            while parser.eat("and") || parser.eat(",") {
                keys.push(parser.sum()?);
            }
            parser.expect("from")?;
            Ok((keys, parser.filtered()?))
        })?;
        self.refuse_any(&[
            ("initiated", "`initiated by`"),
            ("terminated", "`terminated by`"),
            ("as", "a name for a context's event"),
        ])?;
        Ok(Statement::Context(Context { name, parts }))
    }

    fn selector(&mut self) -> Selector {
        let selectors = [("istream", Selector::New), ("rstream", Selector::Old), ("irstream", Selector::Both)];
        let is_call = self.ahead(1).is("(") && self.ahead(2).is(")");
        selectors
            .into_iter()
            .find(|selector| !is_call && self.eat(selector.0))
            .map_or(Selector::New, |selector| selector.1)
    }

    fn insert(&mut self) -> Parsed<Insert> {
        let selector = self.selector();
        self.expect("into")?;
        let stream = self.name("a stream")?;
        let columns =
            if self.peek().is("(") { self.parenthesised(|parser| parser.dotted_name("a column"))? } else { Vec::new() };
        self.refuse_any(&[("event", "`event-precedence`")])?;
        Ok(Insert { stream, selector, columns })
    }

    /// A name after `as`, or one that is not a keyword.
    fn optional_name(&mut self, what: &str) -> Parsed<Option<Name>> {
        let is_named = self.eat("as") || (self.peek().is_name() && !self.peek().is_any(&FOLLOWERS));
        if is_named { self.dotted_name(what).map(Some) } else { Ok(None) }
    }

    /// `alias.*`, if that comes next.
    fn all_of_stream(&mut self) -> Parsed<Option<(Name, Span)>> {
        if !(self.ahead(1).is(".") && self.ahead(2).is("*")) {
            return Ok(None);
        }
        let alias = self.name("a stream")?;
        self.at += 2;
        let span = self.since(alias.span);
        Ok(Some((alias, span)))
    }

    fn item(&mut self) -> Parsed<Item> {
        let start = self.peek().span;
        if self.eat("*") {
            return Ok(Item::Wildcard(None, start));
        }
        let Some((alias, span)) = self.all_of_stream()? else {
            return Ok(Item::Column(self.value()?, self.optional_name("a column name")?));
        };
        Ok(match self.optional_name("a column name")? {
            None => Item::Wildcard(Some(alias), span),
            name => Item::Column(Expr::leaf(ExprKind::Path(vec![alias]), span), name),
        })
    }

    fn after_by<T>(&mut self, keyword: &'static str, item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        if !self.eat(keyword) {
            return Ok(Vec::new());
        }
        self.expect("by")?;
        self.separated(",", item)
    }

    fn after(&mut self, keyword: &'static str) -> Parsed<Option<Expr>> {
        if self.eat(keyword) { self.value().map(Some) } else { Ok(None) }
    }

    fn select(&mut self) -> Parsed<Select> {
        let span = self.peek().span;
        self.expect("select")?;
        let (selector, is_distinct) = (self.selector(), self.eat("distinct"));
        let items = self.separated(",", Self::item)?;
        self.expect("from")?;
        let mut from = vec![self.stream_clause()?];
        let mut join = (JoinKind::Inner, None);
        if let Some(kind) = self.join_kind()? {
            from.push(self.stream_clause()?);
            join = (kind, self.after("on")?);
            if self.join_kind()?.is_some() {
                // SODSQL's FROM lists are long, and its PATTERN clause is easily forgotten.
                let error = unsupported(self.peek().span, "a join of more than two streams");
                return fail(error.help("if this is meant to be SODSQL, it lacks a PATTERN clause"));
            }
        }
        let recognize = if self.eat("match_recognize") { Some(self.recognize()?) } else { None };
        let condition = self.after("where")?;
        let group_by = self.after_by("group", |parser| {
            let is_rollup =
                parser.peek().is_any(&["rollup", "cube", "grouping"]) && !parser.ahead(1).is_any(&[",", ".", ";"]);
            if is_rollup { parser.refuse("`rollup`, `cube` or `grouping sets`") } else { parser.expression() }
        })?;
        let having = self.after("having")?;
        let output = if self.eat("output") { Some(self.output()?) } else { None };
        if output.is_some() && self.ahead(1).is("when") {
            return self.refuse("`and when terminated`");
        }
        let order_by =
            self.after_by("order", |parser| Ok((parser.expression()?, !parser.eat("asc") && parser.eat("desc"))))?;
        let limit = if self.eat("limit") { Some(self.limit()?) } else { None };
        Ok(Select {
            span,
            selector,
            is_distinct,
            items,
            from,
            join,
            recognize,
            condition,
            group_by,
            having,
            output,
            order_by,
            limit,
        })
    }

    fn join_kind(&mut self) -> Parsed<Option<JoinKind>> {
        if self.eat(",") || self.eat("join") {
            return Ok(Some(JoinKind::Inner));
        }
        let kinds = [
            ("inner", JoinKind::Inner),
            ("left", JoinKind::Left),
            ("right", JoinKind::Right),
            ("full", JoinKind::Full),
        ];
        let Some((_, kind)) = kinds.into_iter().find(|kind| self.eat(kind.0)) else { return Ok(None) };
        self.eat("outer");
        self.expect("join").map(|()| Some(kind))
    }

    fn filtered(&mut self) -> Parsed<Filtered> {
        let stream = self.name("a stream")?;
        self.reads.push(stream.clone());
        let conditions = if self.peek().is("(") { self.parenthesised(Self::value)? } else { Vec::new() };
        Ok(Filtered { stream, conditions })
    }

    fn stream_clause(&mut self) -> Parsed<From> {
        let start = self.peek().span;
        if self.ahead(1).is(":") {
            self.refuse_any(&[("sql", "a database join"), ("method", "a method join")])?;
        }
        let source = if self.ahead(1).is_any(&["[", "@"]) && self.eat("pattern") {
            self.refuse_any(&[("@", "an annotation on a pattern")])?;
            self.expect("[")?;
            let pattern = self.event_pattern()?;
            self.expect("]")?;
            Source::Pattern(pattern)
        } else if self.peek().is("pattern") && self.ahead(1).is("(") {
            return fail(Diagnostic::error(self.ahead(1).span, "a pattern goes in square brackets"));
        } else {
            Source::Stream(self.filtered()?)
        };
        self.refuse_any(&[("[", "contained-event selection")])?;
        let mut windows = Vec::new();
        while self.eat("#") || self.eat(".") {
            let mut name = self.name("a window")?;
            if ["win", "std", "ext", "stat"].contains(&name.text.to_lowercase().as_str()) && self.eat(":") {
                name = self.name("a window")?;
            }
            windows.push((name, if self.peek().is("(") { self.parenthesised(Self::argument)? } else { Vec::new() }));
        }
        let (alias, is_unidirectional) = (self.optional_name("a name for the stream")?, self.eat("unidirectional"));
        self.refuse_any(&[("retain", "`retain-union` or `retain-intersection`")])?;
        Ok(From { source, windows, alias, is_unidirectional, span: self.since(start) })
    }

    fn argument(&mut self) -> Parsed<Argument> {
        let (start, mut parts) = (self.peek().span, Vec::new());
        loop {
            let amount = self.expression()?;
            if self.peek().is_any(&["month", "months", "year", "years"]) {
                return self.refuse("a period of months or years");
            } else if self.peek().is_any(&["asc", "desc"]) {
                return self.refuse("a sorted window");
            }
            let unit = time::unit(self.peek().text);
            self.at += usize::from(unit.is_some());
            parts.push((amount, unit));
            if unit.is_none() || self.peek().kind != Kind::Number {
                return Ok(Argument { parts, span: self.since(start) });
            }
        }
    }

    fn output(&mut self) -> Parsed<(Emit, Every)> {
        let emits = [("all", Emit::All), ("first", Emit::First), ("last", Emit::Last), ("snapshot", Emit::Snapshot)];
        let emit = emits.into_iter().find(|emit| self.eat(emit.0)).map_or(Emit::Each, |emit| emit.1);
        self.refuse_any(&[("after", "`output after`"), ("at", "`output at`"), ("when", "`output when`")])?;
        self.expect("every")?;
        if !self.ahead(1).is("events") {
            return Ok((emit, Every::Period(self.argument()?)));
        }
        let (count, span) = self.count("a number of events")?;
        if count == 0 {
            return fail(Diagnostic::error(span, "expected a number of events, from 1 up"));
        }
        self.advance();
        Ok((emit, Every::Events(count)))
    }

    fn limit(&mut self) -> Parsed<(u64, u64)> {
        let first = self.count("a number of rows")?.0;
        Ok(match () {
            () if self.eat(",") => (first, self.count("a number of rows")?.0),
            () if self.eat("offset") => (self.count("a number of rows")?.0, first),
            () => (0, first),
        })
    }
}
