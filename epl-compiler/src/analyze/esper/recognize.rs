//! Binds `match_recognize`, and compiles its row pattern to a flat automaton.

use super::super::bind::Binder;
use super::names::{Aggregation, Fields, Visible};
use crate::Limit;
use crate::diagnostic::Diagnostic;
use crate::plan::Field;
use crate::plan::reactor::{Computed, Instruction, Recognize, Variable, Window};
use crate::syntax::esper::ast::{self, RowPattern};
use crate::syntax::esper::unsupported;

/// Appends the instructions of `pattern`, unless the program grows past its limit.
fn compile(
    pattern: &RowPattern,
    variables: &[Visible],
    most_states: usize,
    program: &mut Vec<Instruction>,
) -> Option<()> {
    let reserve = |program: &mut Vec<Instruction>| {
        program.push(Instruction::Accept);
        (program.len() <= most_states).then(|| program.len() - 1)
    };
    match pattern {
        RowPattern::Variable(name) => {
            let at = reserve(program)?;
            program[at] = Instruction::Take(variables.iter().position(|variable| variable.name == name.text)?);
        }
        RowPattern::Sequence(steps) => {
            steps.iter().try_for_each(|step| compile(step, variables, most_states, program))?
        }
        RowPattern::Either(alternatives) => {
            let (last, others) = alternatives.split_last()?;
            let mut exits = Vec::new();
            for alternative in others {
                let fork = reserve(program)?;
                compile(alternative, variables, most_states, program)?;
                exits.push(reserve(program)?);
                program[fork] = Instruction::Fork(fork + 1, program.len());
            }
            compile(last, variables, most_states, program)?;
            let end = program.len();
            exits.into_iter().for_each(|exit| program[exit] = Instruction::Jump(end));
        }
        RowPattern::Repeat { inner, least, most, is_greedy } => {
            for _ in 0..*least {
                // Even a pattern that compiles to nothing must count against the limit.
                let at = reserve(program)?;
                program[at] = Instruction::Jump(at + 1);
                compile(inner, variables, most_states, program)?;
            }
            let mut forks = Vec::new();
            for _ in 0..most.map_or(1, |most| most.saturating_sub(*least)) {
                forks.push(reserve(program)?);
                compile(inner, variables, most_states, program)?;
            }
            program.extend(most.is_none().then(|| Instruction::Jump(forks[0])));
            let end = program.len();
            for fork in forks {
                program[fork] =
                    if *is_greedy { Instruction::Fork(fork + 1, end) } else { Instruction::Fork(end, fork + 1) };
            }
        }
    }
    Some(())
}

impl Binder<'_> {
    /// Lists the variables of `pattern`. One that can take several rows is an array.
    fn variables(&mut self, pattern: &RowPattern, row: &Visible, is_repeated: bool, variables: &mut Vec<Visible>) {
        match pattern {
            RowPattern::Variable(name) => match variables.iter_mut().find(|known| known.name == name.text) {
                Some(known) => known.is_array = true,
                None => variables.push(Visible {
                    name: name.text.clone(),
                    tag: self.new_tag(),
                    is_array: is_repeated,
                    is_implicit: false,
                    view: None,
                    fields: row.fields.clone(),
                }),
            },
            RowPattern::Sequence(parts) | RowPattern::Either(parts) => {
                parts.iter().for_each(|part| self.variables(part, row, is_repeated, variables));
            }
            RowPattern::Repeat { inner, most, .. } => {
                self.variables(inner, row, is_repeated || *most != Some(1), variables)
            }
        }
    }

    /// Afterwards the measures are the only visible properties.
    pub fn recognize(&mut self, syntax: &ast::Recognize) -> Recognize {
        let row = Visible { view: None, ..self.frame().events[0].clone() };
        let view = &self.names().plan.views[0];
        if !matches!(
            view.window,
            Window::Unbounded | Window::KeepAll | Window::Length(_) | Window::Time(_) | Window::ExternallyTimed(..)
        ) || !view.group_by.is_empty()
        {
            self.report(unsupported(syntax.span, "`match_recognize` over a batch, unique or grouped window"));
        }
        let partition_by = syntax.partition_by.iter().map(|key| self.bind(key)).collect();
        let (mut visible, mut program) = (Vec::new(), Vec::new());
        self.variables(&syntax.pattern, &row, false, &mut visible);
        let most_states = self.context.limit(Limit::RowPattern);
        if compile(&syntax.pattern, &visible, most_states, &mut program).is_none() {
            self.report(Diagnostic::past(
                Some(Limit::RowPattern),
                syntax.span,
                format!("this row pattern has more than {most_states} states"),
            ));
        }
        program.push(Instruction::Accept);

        let variable =
            |v: &Visible| Variable { name: v.name.clone(), tag: v.tag, definition: None, is_remembered: false };
        let mut variables: Vec<Variable> = visible.iter().map(variable).collect();
        self.names().previous = Some((self.new_tag(), Vec::new()));
        for (name, definition) in &syntax.definitions {
            let Some(index) = visible.iter().position(|variable| variable.name == name.text) else {
                let error = Diagnostic::error(name.span, format!("`{}` is not in the pattern", name.text));
                self.report(error.suggest(&name.text, visible.iter().map(|variable| variable.name.as_str())));
                continue;
            };
            let own = Visible { name: name.text.clone(), ..row.clone() };
            let bound = self.within([vec![own], visible.clone()].concat(), |binder| {
                binder.frame().aggregation = Aggregation::OverTag(false);
                binder.bind_condition(definition)
            });
            for variable in &mut variables {
                let over = |slot: &usize| matches!(self.names().plan.computed[*slot], Computed::OverTag(tag, _) if tag == variable.tag);
                variable.is_remembered |= bound.aggregates().iter().any(over) || self.reads(&bound, variable.tag);
            }
            if variables[index].definition.replace(bound).is_some() {
                self.report(Diagnostic::error(name.span, format!("`{}` is defined twice", name.text)));
            }
        }
        let previous = self.names().previous.take().expect("it was just set");
        if !previous.1.iter().all(|(_, value)| self.reads_only(value, row.tag)) {
            self.report(Diagnostic::error(
                syntax.span,
                "in a definition, `prev` reads the variable that is being defined",
            ));
        }

        self.frame().events = visible;
        self.frame().aggregation = Aggregation::OverTag(false);
        let mut measures: Vec<_> = syntax.measures.iter().map(|measure| self.bind(&measure.0)).collect();
        let mut fields: Vec<_> =
            syntax.measures.iter().zip(&measures).map(|((_, name), value)| Field::new(&name.text, value.ty)).collect();
        if self.context.options.lineage {
            measures.push(self.tuple_lineage(syntax.span));
            fields.push(crate::analyze::lineage::field());
        }
        let tag = self.new_tag();
        self.frame().events = vec![Visible { tag, fields: Fields::Computed(fields), ..row }];
        self.frame().aggregation = Aggregation::Forbidden;
        let interval =
            syntax.interval.as_ref().map(|(period, or_terminated)| (self.constant_period(period), *or_terminated));
        let (all_matches, skip) = (syntax.all_matches, syntax.skip);
        Recognize { partition_by, program, variables, previous, measures: (tag, measures), all_matches, skip, interval }
    }
}
