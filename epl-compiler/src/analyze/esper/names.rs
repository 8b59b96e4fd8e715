//! What names mean inside an Esper statement: its streams, tags and variables, innermost first.

use super::super::bind::Binder;
use super::super::catalog::{follow, read_path};
use crate::diagnostic::{Diagnostic, Span};
use crate::expr::{Expr, ExprKind, Function};
use crate::limits;
use crate::plan::reactor::{Alias, Computed, Statement, Tag, Tap, Total, TotalFunction};
use crate::plan::{self, AliasId, Field, Moment, StreamId};
use crate::planner::intern;
use crate::syntax::ast::{self, Name, Operator};
use crate::syntax::esper::unsupported;
use crate::value::{Type, Value};

/// The statement being built, and what its expressions can see.
pub(in crate::analyze) struct Names {
    pub plan: Statement,
    /// The statement's own, then that of a subselect or a filter.
    pub frames: Vec<Frame>,
    /// The types of the context's key.
    pub context_key: Vec<Type>,
    pub registers: Vec<(Tap, Expr)>,
    /// In a definition of `match_recognize`, the tag and the values of `prev`.
    pub previous: Option<(Tag, Vec<(usize, Expr)>)>,
    pub tags: Tag,
}

#[derive(Default)]
pub(in crate::analyze) struct Frame {
    pub events: Vec<Visible>,
    pub aggregation: Aggregation,
    /// In `order by`, the selected columns. They hide properties of the same name, except inside an aggregate.
    pub columns: Vec<(String, Expr)>,
    /// The name given to a whole pattern, which may stand before its tags.
    pub qualifier: Option<String>,
}

/// What an aggregate function does here.
#[derive(Default)]
pub(in crate::analyze) enum Aggregation {
    #[default]
    Forbidden,
    /// It totals the tuples. The flag says whether they can leave.
    Totals(Vec<Total>, bool),
    /// It goes over the rows of one variable. The flag is set inside one, where a variable is each of its rows.
    OverTag(bool),
}

/// An event that expressions can name.
#[derive(Clone)]
pub(in crate::analyze) struct Visible {
    pub name: String,
    pub tag: Tag,
    pub fields: Fields,
    /// Whether it stands for any number of events.
    pub is_array: bool,
    /// Whether its properties can be named without it.
    pub is_implicit: bool,
    /// The view that `prev` and `prior` look back in.
    pub view: Option<usize>,
}

#[derive(Clone)]
pub(in crate::analyze) enum Fields {
    Of(StreamId),
    Computed(Vec<Field>),
}

impl Visible {
    pub fn new(name: &str, tag: Tag, stream: StreamId) -> Self {
        Self { name: name.into(), tag, fields: Fields::Of(stream), is_array: false, is_implicit: true, view: None }
    }
}

impl Binder<'_> {
    pub fn names(&mut self) -> &mut Names {
        self.scope.esper.as_mut().expect("this is an Esper statement")
    }

    pub fn frame(&mut self) -> &mut Frame {
        self.names().frames.last_mut().expect("there is a frame")
    }

    pub fn new_tag(&mut self) -> Tag {
        self.names().tags += 1;
        self.names().tags
    }

    /// Runs `action` with `events` visible too. Returns the frame, with the totals that it has gathered.
    pub fn within<T>(&mut self, events: Vec<Visible>, action: impl FnOnce(&mut Self) -> T) -> T {
        self.names().frames.push(Frame { events, ..Frame::default() });
        let result = action(self);
        self.names().frames.pop();
        result
    }

    pub fn computed(&mut self, computed: Computed, ty: Type) -> Expr {
        Expr { kind: ExprKind::Aggregate(intern(&mut self.names().plan.computed, computed)), ty }
    }

    pub fn alias(&mut self, event: &Visible, nth: Option<usize>, span: Span) -> AliasId {
        let stream = if let Fields::Of(stream) = event.fields { Some(stream) } else { None };
        let aliases = &mut self.names().plan.aliases;
        let known = aliases.iter().position(|alias| (alias.tag, alias.nth) == (event.tag, nth));
        if known.is_none() && aliases.len() == limits::EVENTS_READ {
            self.report(Diagnostic::past(
                None,
                span,
                format!("a statement reads at most {} events", limits::EVENTS_READ),
            ));
            return 0;
        }
        let name = nth.map_or(event.name.clone(), |nth| format!("{}[{nth}]", event.name));
        known.unwrap_or_else(|| intern(aliases, Alias { name, tag: event.tag, nth, stream }))
    }

    /// A value in a row that the engine adds to each tuple under `tag`.
    pub fn computed_field(&mut self, name: &str, tag: Tag, column: usize, ty: Type, span: Span) -> Expr {
        let row = Visible { fields: Fields::Computed(Vec::new()), ..Visible::new(name, tag, 0) };
        Expr::field(self.alias(&row, None, span), column, ty)
    }

    /// Whether `event` has the property that `path` starts with, or `None` if any property is possible.
    fn has_property(&self, event: &Visible, path: &[&str]) -> Option<bool> {
        let fields = match &event.fields {
            Fields::Of(stream) if self.catalog.is_undeclared(*stream) => return None,
            Fields::Of(_) if [plan::START_TIME, plan::END_TIME].contains(&path[0]) => return Some(true),
            Fields::Of(stream) => &self.catalog.streams[*stream].fields,
            Fields::Computed(fields) => fields,
        };
        Some(read_path(fields, 0, path).is_some())
    }

    fn visible(&self) -> impl Iterator<Item = &[Visible]> {
        self.scope.esper.iter().flat_map(|names| names.frames.iter().rev()).map(|frame| &frame.events[..])
    }

    /// Whether some visible event is known to have the property `name`, or `None` if one might.
    pub fn is_property(&self, name: &str) -> Option<bool> {
        let answers: Vec<_> =
            self.visible().flatten().filter(|e| e.is_implicit).map(|e| self.has_property(e, &[name])).collect();
        if answers.contains(&Some(true)) { Some(true) } else { answers.into_iter().min().unwrap_or(Some(false)) }
    }

    /// The event that `path` is read from, and how many of its parts name that event.
    fn owner(&self, path: &[&str], span: Span) -> Result<(Visible, usize), Box<Diagnostic>> {
        if let Some(named) = self.visible().flatten().find(|event| event.name == path[0])
            && (path.len() > 1 || self.is_property(path[0]) != Some(true))
        {
            return Ok((named.clone(), 1));
        }
        for events in self.visible() {
            let having = |answer| {
                events.iter().filter(move |event| event.is_implicit && self.has_property(event, path) == answer)
            };
            let mut owners = having(Some(true)).chain(having(None).filter(|_| having(Some(true)).next().is_none()));
            match (owners.next(), owners.next()) {
                (None, _) => {}
                (Some(owner), None) => return Ok((owner.clone(), 0)),
                (Some(a), Some(b)) => {
                    let error =
                        Diagnostic::error(span, format!("`{}` could be of `{}` or of `{}`", path[0], a.name, b.name));
                    return Err(error.help(format!("write `{}.{}`", a.name, path[0])).into());
                }
            }
        }
        let known = self.visible().flatten().flat_map(|event| {
            let fields = match &event.fields {
                Fields::Of(stream) => &self.catalog.streams[*stream].fields,
                Fields::Computed(fields) => fields,
            };
            let own =
                Some(event.name.as_str()).filter(|name| !name.is_empty() && (path.len() > 1 || !event.is_implicit));
            fields.iter().filter(|_| event.is_implicit).map(|field| field.name.as_str()).chain(own)
        });
        Err(Diagnostic::error(span, format!("unknown property `{}`", path[0])).suggest(path[0], known).into())
    }

    pub fn esper_path(&mut self, path: &[Name], span: Span) -> Expr {
        let path: Vec<&str> = path.iter().map(|name| name.text.as_str()).collect();
        let frames = &self.names().frames;
        let path = match &path[..] {
            [first, rest @ ..] if !rest.is_empty() && frames.iter().any(|f| f.qualifier.as_deref() == Some(first)) => {
                rest
            }
            path => path,
        };
        if let ([name], Some(Frame { columns, aggregation: Aggregation::Totals(..), .. })) = (path, frames.last())
            && let Some((_, value)) = columns.iter().find(|column| column.0 == *name)
        {
            return value.clone();
        }
        match path {
            ["Math", "PI"] => return Expr::literal(std::f64::consts::PI),
            ["Math", "E"] => return Expr::literal(std::f64::consts::E),
            _ => {}
        }
        if let ["context", property, rest @ ..] = path
            && !self.names().context_key.is_empty()
        {
            let part = property.strip_prefix("key").and_then(|number| number.parse::<usize>().ok()?.checked_sub(1));
            return match part.and_then(|part| Some((part, *self.names().context_key.get(part)?))) {
                Some((part, ty)) => follow(self.computed(Computed::Key(part), ty), rest),
                None if part.is_some() => self.report(Diagnostic::error(span, "the context's key has fewer parts")),
                None => self.report(unsupported(span, &format!("`context.{property}`"))),
            };
        }
        match self.owner(path, span) {
            Ok((event, named)) => self.read_event(&event, &path[named..], span),
            Err(_) if !self.context.parsed_whole => Expr::NULL,
            Err(problem) => self.report(*problem),
        }
    }

    /// Reads a property of `event`, or all of it if `path` is empty.
    pub fn read_event(&mut self, event: &Visible, path: &[&str], span: Span) -> Expr {
        if !event.is_array || matches!(self.frame().aggregation, Aggregation::OverTag(true)) {
            return self.read_nth(event, None, path, span);
        } else if !path.is_empty() {
            let error = Diagnostic::error(span, format!("`{}` stands for any number of events", event.name));
            return self.report(error.help(format!("pick one, as in `{}[0].{}`", event.name, path.join("."))));
        }
        let argument = self.read_nth(event, None, &[], span);
        let all = Total {
            function: TotalFunction::Window,
            argument,
            filter: None,
            is_distinct: false,
            is_sliding: false,
            ty: Type::List,
        };
        self.computed(Computed::OverTag(event.tag, all), Type::List)
    }

    pub fn read_all(&mut self, event: &Visible, nth: Option<usize>, span: Span) -> Vec<(String, Expr)> {
        let alias = self.alias(event, nth, span);
        match &event.fields {
            Fields::Of(stream) => self.catalog.read_all(*stream, alias, span, self.context.options),
            Fields::Computed(fields) => fields
                .iter()
                .enumerate()
                .filter(|(_, f)| !f.is_lineage)
                .map(|(at, f)| (f.name.clone(), Expr::field(alias, at, f.ty)))
                .collect(),
        }
    }

    fn read_nth(&mut self, event: &Visible, nth: Option<usize>, path: &[&str], span: Span) -> Expr {
        let alias = self.alias(event, nth, span);
        match &event.fields {
            _ if path.is_empty() => {
                let (names, values) =
                    self.read_all(event, nth, span).into_iter().map(|(name, value)| (name.into(), value)).unzip();
                let object = Expr::call(Function::Object(names), values, Type::Map);
                // A tag that matched nothing is null, not an object of nulls.
                let is_there = Expr { kind: ExprKind::Time(Moment::end(alias)), ty: Type::Int }.not_null();
                let is_computed = matches!(event.fields, Fields::Computed(_));
                if is_computed {
                    object
                } else {
                    Expr::call(Function::Case, vec![is_there, object, Expr::NULL.cast(Type::Map)], Type::Map)
                }
            }
            Fields::Of(_) => self.event_field(alias, path, span),
            Fields::Computed(fields) => read_path(fields, alias, path).unwrap_or(Expr::NULL),
        }
    }

    /// Reads `r[0].x.y`, where `r` is a tag with any number of events. It parses as indexes into indexes.
    pub fn read_indexed_tag(&mut self, arguments: &[ast::Expr], span: Span) -> Option<Expr> {
        let (mut arguments, mut path) = (arguments, Vec::new());
        loop {
            match (&arguments.first()?.kind, &arguments.get(1)?.kind) {
                (ast::ExprKind::Path(tag), ast::ExprKind::Literal(Value::Int(nth))) if tag.len() == 1 => {
                    let event =
                        self.visible().flatten().find(|event| event.is_array && event.name == tag[0].text)?.clone();
                    return Some(self.read_nth(&event, Some(usize::try_from(*nth).ok()?), &path, span));
                }
                (ast::ExprKind::Apply(Operator::Call(name), inner), ast::ExprKind::Literal(Value::Text(part)))
                    if name.text == "element_at" =>
                {
                    path.insert(0, part.as_str());
                    arguments = inner;
                }
                _ => return None,
            }
        }
    }

    /// The visible event that `expr` reads first.
    pub fn first_event_of(&mut self, expr: &Expr) -> Option<Visible> {
        let tags: Vec<Tag> = expr.aliases().iter().map(|alias| self.names().plan.aliases[alias].tag).collect();
        let events: Vec<&Visible> = self.visible().flatten().filter(|event| tags.contains(&event.tag)).collect();
        events.iter().find(|event| event.is_array).or(events.first()).map(|&event| event.clone())
    }

    /// Whether `expr` reads nothing but the event that has `tag`.
    pub fn reads_only(&mut self, expr: &Expr, tag: Tag) -> bool {
        expr.aggregates().is_empty() && expr.aliases().iter().all(|alias| self.names().plan.aliases[alias].tag == tag)
    }

    /// Whether `expr` reads the event that has `tag`.
    pub fn reads(&mut self, expr: &Expr, tag: Tag) -> bool {
        expr.aliases().iter().any(|alias| self.names().plan.aliases[alias].tag == tag)
    }
}
