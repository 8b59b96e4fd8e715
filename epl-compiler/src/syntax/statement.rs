//! The grammar of statements, and recovery from one that does not parse.

use super::Reading;
use super::ast::{
    Alias, Delay, Expr, Function, Into, Name, Query, Rate, Split, Statement, Stream, Throttle, Ties, Timer,
};
use super::dialect::segments;
use super::lexer::Kind;
use super::parser::{Parsed, Parser, fail};
use crate::Limit;
use crate::diagnostic::{Diagnostic, Span};
use crate::time::{self, Micros};
use crate::value::Value;

/// A query's optional clauses, in the order in which they are written.
const CLAUSES: [&str; 10] =
    ["PARTITION", "GROUP", "WHERE", "WITHIN", "BATCHMODE", "EXTENDED", "ORDERED", "THROTTLE", "DEADLINE", "INTO"];

/// Parses the statements of one source. After an error it goes on at the next statement.
pub(super) fn parse(
    source: usize,
    text: &str,
    reading: &mut Reading<'_>,
    problems: &mut Vec<Diagnostic>,
) -> Vec<Statement> {
    let mut statements = Vec::new();
    for segment in segments(source, text, problems).into_iter().filter(|segment| !segment.tokens[0].is(";")) {
        reading.outlines.add(&segment.tokens);
        let mut parser = Parser::new(segment, reading.limits.get(Limit::Nesting));
        match parser.whole_statement() {
            Ok(statement) => statements.push(statement),
            Err(problem) => problems.extend(problem.map(|problem| *problem)),
        }
    }
    statements
}

impl Parser<'_> {
    fn whole_statement(&mut self) -> Parsed<Statement> {
        let statement = if self.is_esper { self.esper_statement()? } else { self.statement()? };
        while self.eat(";") {}
        if self.peek().kind == Kind::End { Ok(statement) } else { self.unexpected("the end of the statement") }
    }

    fn statement(&mut self) -> Parsed<Statement> {
        let statement = if self.peek().is("SELECT") {
            self.query(None)?
        } else if !self.eat("CREATE") {
            self.eat("SELECT");
            return self.unexpected("a statement that starts with `CREATE` or `SELECT`");
        } else if self.eat("QUERY") {
            if self.peek().is("SELECT") && !self.ahead(1).is("SELECT") {
                return self.unexpected("the query's name");
            }
            let name = self.dotted_name("the query's name")?;
            self.eat("AS");
            self.query(Some(name))?
        } else if self.eat("STREAM") {
            self.stream(false)?
        } else if self.eat("TABLE") {
            self.stream(true)?
        } else if self.eat("TIMER") {
            self.timer()?
        } else if self.eat("FUNCTION") {
            self.function_definition()?
        } else {
            return self.unexpected("`QUERY`, `STREAM`, `TABLE`, `TIMER` or `FUNCTION`");
        };
        Ok(statement)
    }

    /// The names after `BY`, or none if there is no `BY`.
    fn by_list(&mut self, what: &str) -> Parsed<Vec<Name>> {
        if self.eat("BY") { self.separated(",", |parser| parser.dotted_name(what)) } else { Ok(Vec::new()) }
    }

    fn stream(&mut self, is_table: bool) -> Parsed<Statement> {
        let name = self.dotted_name("the stream's name")?;
        let fields = self.parenthesised(|parser| Ok((parser.dotted_name("a field name")?, parser.field_type()?)))?;
        let (nested_types, key, rates) = (Vec::new(), Vec::new(), Vec::new());
        let mut stream =
            Stream { name, fields, time: None, watermark: None, deduplicate: None, nested_types, key, rates };
        if is_table {
            if self.peek().is(";") || self.peek().kind == Kind::End {
                let help = "name its key, as in `CREATE TABLE t (id STRING) KEY id`; Esper's tables are not supported";
                return fail(
                    Diagnostic::error(stream.name.span, "a table without a `KEY` is not supported").help(help),
                );
            }
            self.expect("KEY")?;
            stream.key = self.separated(",", |parser| parser.dotted_name("a field name"))?;
        }
        loop {
            if stream.time.is_none() && self.eat("TIME") {
                stream.time = Some(self.dotted_name("the field that holds the time")?);
            } else if stream.watermark.is_none() && self.eat("WATERMARK") {
                stream.watermark = Some(self.duration()?.0);
            } else if !is_table && stream.deduplicate.is_none() && self.eat("DEDUPLICATE") {
                stream.deduplicate = Some(self.by_list("a field name")?);
            } else if self.eat("RATE") {
                stream.rates.push(self.rate()?);
            } else {
                return Ok(Statement::Stream(stream));
            }
        }
    }

    fn events(&mut self) -> Parsed<u64> {
        const MOST: u64 = 1_000_000_000_000;
        match self.count("a number of events")? {
            (count @ 1..=MOST, _) => Ok(count),
            (_, span) => fail(Diagnostic::error(span, "a number of events is from 1 to 10^12")),
        }
    }

    /// A duration above zero, for `clause`. A unit alone is one of it.
    fn period(&mut self, clause: &str) -> Parsed<Micros> {
        if let Some(unit) = time::unit(self.peek().text).filter(|_| clause == "RATE") {
            self.advance();
            return Ok(unit);
        }
        match self.duration()? {
            (0, span) => fail(Diagnostic::error(span, format!("{clause} needs a duration above zero"))),
            (duration, _) => Ok(duration),
        }
    }

    fn rate(&mut self) -> Parsed<Rate> {
        let count = self.events()?;
        self.expect("PER")?;
        let period = self.period("RATE")?;
        let key = if self.eat("PER") { Some(self.dotted_name("a field name")?) } else { None };
        Ok(Rate { count, period, key, burst: if self.eat("BURST") { Some(self.events()?) } else { None } })
    }

    /// `DEADLINE`, if it comes next and the query has none yet.
    fn deadline(&mut self, query: &mut Query) -> Parsed<()> {
        if query.deadline.is_none() && self.eat("DEADLINE") {
            query.deadline = Some(self.period("DEADLINE")?);
        }
        Ok(())
    }

    fn timer(&mut self) -> Parsed<Statement> {
        let name = self.dotted_name("the timer's name")?;
        self.expect("EVERY")?;
        let period = self.duration()?;
        let start = if self.eat("START") { Some(self.time_literal()?) } else { None };
        Ok(Statement::Timer(Timer { name, period, start }))
    }

    /// Milliseconds, or text.
    pub fn time_literal(&mut self) -> Parsed<(Value, Span)> {
        let token = self.peek();
        let value = match token.text.parse() {
            Ok(millis) => Value::Int(millis),
            Err(_) if token.kind == Kind::Text => token.unquoted().into(),
            Err(_) => return self.unexpected("milliseconds, or a date such as '2024-01-31 12:00:00'"),
        };
        Ok((value, self.advance().span))
    }

    fn function_definition(&mut self) -> Parsed<Statement> {
        let name = self.name("the function's name")?;
        let parameters = self.parenthesised(|parser| parser.name("a parameter name"))?;
        self.expect("AS")?;
        Ok(Statement::Function(Function { name, parameters, body: self.expression()? }))
    }

    /// What follows `SELECT`. `None` is `*`.
    #[expect(clippy::type_complexity, reason = "it is that of `Query::select`")]
    pub fn columns(&mut self) -> Parsed<Option<Vec<(Expr, Option<Name>)>>> {
        let column = |parser: &mut Self| {
            let expr = parser.expression()?;
            Ok((expr, if parser.eat("AS") { Some(parser.dotted_name("a column name")?) } else { None }))
        };
        Ok(if self.eat("*") { None } else { Some(self.separated(",", column)?) })
    }

    pub fn throttle(&mut self) -> Parsed<Throttle> {
        Ok(Throttle { period: self.duration()?.0, by: self.by_list("a column name")? })
    }

    fn query(&mut self, name: Option<Name>) -> Parsed<Statement> {
        let span = self.peek().span;
        self.expect("SELECT")?;
        let select = self.columns()?;
        // A pattern of times alone reads no stream.
        let has_from = self.eat("FROM");
        let starts_operator = self.peek().is("PATTERN") && self.ahead(2).is("(");
        if !has_from && !starts_operator {
            return self.unexpected(if select.is_some() { "`,`, `AS` or `FROM`" } else { "`FROM`" });
        }
        let from = if has_from { self.separated(",", Self::alias)? } else { Vec::new() };
        let mut partition_by = Vec::new();
        if self.eat("PARTITION") {
            self.expect("BY")?;
            partition_by = self.separated(",", |parser| parser.dotted_name("a field name"))?;
        }
        self.expect("PATTERN")?;
        let pattern = self.pattern(&from)?;
        let mut group_by = Vec::new();
        if self.eat("GROUP") {
            self.expect("BY")?;
            group_by = self.separated(",", Self::expression)?;
        }
        let condition = if self.eat("WHERE") { Some(self.expression()?) } else { None };
        let within = if self.eat("WITHIN") { Some(self.duration()?) } else { None };
        let mut query =
            Query { name, select, partition_by, group_by, condition, within, ..Query::new(span, from, pattern) };
        // It says nothing of the rows, so it may stand before or after any of the last clauses.
        self.deadline(&mut query)?;
        self.modes(&mut query)?;
        self.deadline(&mut query)?;
        if self.eat("THROTTLE") {
            query.throttle = Some(self.throttle()?);
        }
        self.deadline(&mut query)?;
        while self.eat("INTO") {
            query.into.push(self.destination()?);
            self.deadline(&mut query)?;
        }
        if self.peek().is_any(&CLAUSES) {
            let error = Diagnostic::error(self.peek().span, format!("`{}` is out of place", self.peek().text));
            return fail(error.help(
                "the order is SELECT, FROM, PARTITION BY, PATTERN, GROUP BY, WHERE, WITHIN, BATCHMODE, \
                 EXTENDED or ORDERED, THROTTLE, DEADLINE, INTO",
            ));
        }
        Ok(Statement::Query(Box::new(query)))
    }

    fn alias(&mut self) -> Parsed<Alias> {
        let first = self.dotted_name("a stream")?;
        if self.eat(":") {
            return Ok(Alias::new(first, self.dotted_name("a stream")?));
        }
        let next = self.peek();
        let named = self.eat("AS") || (next.is_name() && !next.is_any(&["PATTERN", "PARTITION", "WHERE", "CREATE"]));
        Ok(Alias::new(if named { self.name("an alias")? } else { first.clone() }, first))
    }

    fn modes(&mut self, query: &mut Query) -> Parsed<()> {
        loop {
            let span = self.peek().span;
            let ties = if self.eat("BATCHMODE") {
                query.batchmode = Some(span);
                continue;
            } else if self.eat("EXTENDED") {
                Ties::Extended
            } else if self.eat("ORDERED") {
                Ties::Ordered
            } else {
                return Ok(());
            };
            if query.ties != Ties::Strict {
                return fail(Diagnostic::error(span, "a query takes one of EXTENDED and ORDERED"));
            }
            query.ties = ties;
        }
    }

    pub fn destination(&mut self) -> Parsed<Into> {
        let stream = self.dotted_name("a stream")?;
        let mut into = Into::new(stream);
        if self.eat("DELAY") {
            into.delay = Some(match self.peek().kind {
                Kind::Number => Delay::Fixed(self.duration()?.0),
                _ => Delay::Column(self.dotted_name("a duration or a column")?),
            });
        }
        if self.eat("SPLIT") {
            let count = self.count("the number of events to make")?;
            self.expect("AS")?;
            into.split = Some(Split { count, field: self.dotted_name("a field name")?, only: self.eat("ONLY") });
        }
        if self.eat("WATERMARK") {
            // The duration is the disorder allowed across a socket. Inside a dataflow, progress is exact.
            self.duration()?;
            into.exactly_once = true;
        }
        Ok(into)
    }
}
