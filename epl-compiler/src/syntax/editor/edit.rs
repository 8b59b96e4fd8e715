//! Edits of a SODSQL pattern, as changes to the program's text.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::aliases::Clauses;
use super::patch::Patch;
use super::spelling::Operand;
use super::steps::{Form, Step};
use super::words::Words;
use crate::diagnostic::Diagnostics;
use crate::plan::Cardinality;
use crate::plan::picture::symbol;
use crate::syntax::ast::{Query, Statement};
use crate::{Limits, Options, Source};

/// A change to one step of a pattern.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Edit {
    /// Puts a new alias beside it.
    Add {
        /// What the alias reads.
        stream: String,
        /// `;`, `&` or `|`. With none, it joins the box that the step is in, or else forms a sequence with it.
        operator: Option<String>,
        /// Whether it comes first.
        is_before: bool,
    },
    /// Takes it out, with its aliases and the columns and conditions that name them.
    Remove,
    /// Swaps it with the operand at this position in its box.
    Move(usize),
    /// Renames its alias, throughout the query.
    Rename(String),
    /// Changes the stream of its alias.
    Stream(String),
    /// Changes the operator of a box, or puts an alias in one.
    Operator {
        /// A [`Choice`](super::Choice). The empty one takes away a box that has one operand.
        name: String,
        /// Its counts, durations and times. Those that are left out get a usual value.
        arguments: Vec<String>,
    },
    /// Gives it `!`, `^+`, `^*`, `^3` or, if this is empty, none of them.
    Count(String),
}

/// The outcome of an [`edit()`].
#[derive(Clone, Debug, Serialize)]
pub struct Edited {
    /// The whole program.
    pub text: String,
    /// Where the step is now, or the step that was added, or the box that it has left.
    pub path: Vec<usize>,
    /// The columns and conditions that went with it.
    pub dropped: Vec<String>,
}

/// Makes `edit` in the query at position `query` of [`describe`](super::describe), at the step that `path` leads to
/// through [`Drawing::operands`](super::Drawing::operands). It fails, and says why, if the result would not parse.
pub fn edit(text: &str, options: &Options, query: usize, path: &[usize], edit: &Edit) -> Result<Edited, String> {
    crate::on_deep_stack(options, || edit_here(text, &options.limits, query, path, edit))
}

fn edit_here(text: &str, limits: &Limits, query: usize, path: &[usize], edit: &Edit) -> Result<Edited, String> {
    let ((statements, faults), words) = (parse(text, limits), Words::new(text));
    let syntax = sodsql(&statements, query).ok_or("only a SODSQL pattern outside XML can be edited in its picture")?;
    let root = Step::new(&syntax.pattern, &words);
    root.find(path).ok_or("the pattern has no such step")?;
    let tables = statements.iter().filter_map(|statement| match statement {
        Statement::Stream(stream) if !stream.key.is_empty() => Some(&*stream.name.text),
        _ => None,
    });
    let clauses = Clauses { query: syntax, root: &root, tables: tables.collect() };
    let mut editor = Editor { patch: Patch::new(&words), clauses, path: path.into(), added: None, dropped: Vec::new() };
    editor.make(edit)?;

    let Editor { patch, path, added, dropped, .. } = editor;
    let text = patch.apply();
    let (new_statements, new_faults) = parse(&text, limits);
    let is_whole = new_statements.len() == statements.len() && new_faults.len() <= faults.len();
    let Some(syntax) = sodsql(&new_statements, query).filter(|_| is_whole) else {
        let fault = new_faults.into_iter().find(|fault| !faults.contains(fault));
        return Err(fault.unwrap_or_else(|| "that would not be a pattern".into()));
    };
    let added = added.and_then(|alias| Step::new(&syntax.pattern, &Words::new(&text)).path_to(&alias));
    Ok(Edited { path: added.unwrap_or(path), text, dropped })
}

/// The statements that parse, and what is wrong with the others.
fn parse(text: &str, limits: &Limits) -> (Vec<Statement>, Vec<String>) {
    let (mut sources, mut problems) = (vec![Source::new("program", text)], Vec::new());
    let (statements, _) = crate::syntax::parse(&mut sources, limits, &mut problems);
    let remarks = Diagnostics::new(sources.into(), problems).remarks();
    (statements, remarks.into_iter().map(|remark| remark.message).collect())
}

fn sodsql(statements: &[Statement], position: usize) -> Option<&Query> {
    let mut queries =
        statements.iter().filter(|statement| matches!(statement, Statement::Query(_) | Statement::Esper(_)));
    match queries.nth(position)? {
        Statement::Query(query) if query.span.source == 0 => Some(query),
        _ => None,
    }
}

fn count(text: &str) -> Result<Option<Cardinality>, String> {
    let exact = text.strip_prefix('^').and_then(|number| number.parse().ok()).map(Cardinality::Exactly);
    let others = [Cardinality::Absent, Cardinality::AtLeastOne, Cardinality::Any];
    match exact.or(others.into_iter().find(|&count| symbol(count) == text)) {
        None if !text.is_empty() => Err(format!("expected `!`, `^+`, `^*` or `^` and a count, found `{text}`")),
        count => Ok(count),
    }
}

struct Editor<'a> {
    patch: Patch<'a>,
    clauses: Clauses<'a>,
    /// The step to edit, and then the step to show.
    path: Vec<usize>,
    added: Option<String>,
    dropped: Vec<String>,
}

impl<'a> Editor<'a> {
    fn step(&self) -> &'a Step {
        self.clauses.root.find(&self.path).expect("the path was checked")
    }

    /// The box around the step, and the step's position in it.
    fn parent(&self) -> Option<(&'a Step, usize)> {
        let (&position, path) = self.path.split_last()?;
        Some((self.clauses.root.find(path)?, position))
    }

    fn spell(&mut self, form: &Form, count: Option<Cardinality>, operands: &[Operand]) {
        let place = (self.step().outer.clone(), self.parent().map_or(0, |(parent, _)| parent.hold()));
        self.patch.spell(place, (form, count), operands);
    }

    fn make(&mut self, edit: &Edit) -> Result<(), String> {
        let step = self.step();
        let alias = || step.alias.as_deref().ok_or("this step is not an alias");
        match edit {
            Edit::Add { stream, operator, is_before } => self.add(stream, operator.as_deref(), *is_before)?,
            Edit::Remove => self.remove()?,
            Edit::Move(to) => self.swap(*to)?,
            Edit::Rename(name) => self.clauses.rename(&mut self.patch, alias()?, name.trim())?,
            Edit::Stream(name) => self.clauses.set_stream(&mut self.patch, alias()?, name.trim())?,
            Edit::Operator { name, arguments } => self.set_operator(name, arguments)?,
            Edit::Count(text) => self.spell(&Form::Bare, count(text)?, &[Operand::body(step)]),
        }
        Ok(())
    }

    fn add(&mut self, stream: &str, operator: Option<&str>, is_before: bool) -> Result<(), String> {
        let asked =
            operator.map(|name| Form::infix(name).ok_or("a new step is joined by `;`, `&` or `|`")).transpose()?;
        let alias = self.clauses.declare(&mut self.patch, stream.trim())?;
        let step = self.step();
        let fits = |around: &Step| asked.as_ref().map_or(around.form.is_open(), |form| around.form == *form);
        let joined = asked.clone().unwrap_or(Form::Infix(";"));
        let (form, count, mut operands, position): (_, _, Vec<_>, _) = match self.parent() {
            Some((parent, position)) if fits(parent) => {
                self.path.pop();
                let operands = parent.operands.iter().map(Operand::whole).collect();
                (&parent.form, parent.count, operands, position + usize::from(!is_before))
            }
            _ if step.form == joined && step.count.is_none() => {
                let operands = step.operands.iter().map(Operand::whole).collect();
                (&joined, None, operands, if is_before { 0 } else { step.operands.len() })
            }
            _ => (&joined, None, vec![Operand::whole(step)], usize::from(!is_before)),
        };
        operands.insert(position, Operand::New(alias.clone()));
        self.spell(form, count, &operands);
        self.ensure_within(form);
        self.added = Some(alias);
        Ok(())
    }

    /// Only alternatives of single events can do without a `WITHIN`.
    fn ensure_within(&mut self, form: &Form) {
        if !matches!(form, Form::Bare | Form::Infix("|") | Form::Call("Or" | "Tim", _)) {
            self.clauses.ensure_within(&mut self.patch);
        }
    }

    fn remove(&mut self) -> Result<(), String> {
        // A box goes with its only operand.
        while self.parent().is_some_and(|(parent, _)| parent.operands.len() == 1) {
            self.path.pop();
        }
        let (step, (parent, position)) = (self.step(), self.parent().ok_or("a pattern needs at least one step")?);
        let (inside, outside): (Vec<_>, Vec<_>) =
            self.clauses.root.events().into_iter().partition(|event| step.outer.contains(&event.body.start));
        let aliases = |events: Vec<&'a Step>| events.into_iter().filter_map(|event| event.alias.as_deref());
        let gone = &aliases(inside).collect::<BTreeSet<_>>() - &aliases(outside).collect();
        self.dropped = self.clauses.forget(&mut self.patch, &gone);

        let mut operands: Vec<Operand> = parent.operands.iter().map(Operand::whole).collect();
        operands.remove(position);
        let mut forms = [parent.form.clone(), Form::Bare].into_iter();
        let form = forms.find(|form| form.takes(operands.len())).unwrap_or(Form::Infix(";"));
        self.path.pop();
        self.spell(&form, parent.count, &operands);
        Ok(())
    }

    fn swap(&mut self, to: usize) -> Result<(), String> {
        let other = self.parent().and_then(|(parent, from)| parent.operands.get(to).filter(|_| to != from));
        let steps = [self.step(), other.ok_or("this step cannot move there")?];
        let words = self.patch.words;
        let [own, other] = steps.map(|step| words.bytes(step.outer.clone()));
        self.patch.replace(own.clone(), &words.text[other.clone()]);
        self.patch.replace(other, &words.text[own]);
        self.path.pop();
        self.path.push(to);
        Ok(())
    }

    fn set_operator(&mut self, name: &str, arguments: &[String]) -> Result<(), String> {
        let (step, form) =
            (self.step(), Form::named(name, arguments).ok_or_else(|| format!("unknown operator `{name}`"))?);
        let operands: Vec<Operand> = if step.alias.is_some() {
            vec![Operand::body(step)]
        } else {
            step.operands.iter().map(Operand::whole).collect()
        };
        if !form.takes(operands.len()) {
            return Err(format!("`{name}` does not take {} operands", operands.len()));
        }
        self.spell(&form, step.count, &operands);
        self.ensure_within(&form);
        Ok(())
    }
}
