//! Writes a step anew around its operands, which stay as they are, with just the parentheses that it needs.

use super::patch::Patch;
use super::steps::{Form, INFIXES, Step};
use super::words::Tokens;
use crate::plan::Cardinality;
use crate::plan::picture::symbol;
use crate::syntax::composite::Parameter;

/// How tightly something binds: the [`INFIXES`] from 1 up, then `!` and `^`, then all else.
type Level = usize;
const COUNTED: Level = INFIXES.len() + 1;
const TIGHTEST: Level = COUNTED + 1;

impl Form {
    fn level(&self) -> Level {
        let is_own = |symbol: &&'static str| *self == Form::Infix(symbol);
        INFIXES.iter().position(is_own).map_or(TIGHTEST, |position| position + 1)
    }
}

impl Step {
    /// What an operand of this step must bind more tightly than.
    pub fn hold(&self) -> Level {
        match self.form {
            Form::Bare => COUNTED,
            Form::Infix(_) => self.form.level(),
            Form::Call(..) => 0,
        }
    }
}

pub(super) enum Operand {
    Written(Tokens, Level),
    New(String),
}

impl Operand {
    pub fn whole(step: &Step) -> Self {
        if step.count.is_some() { Self::Written(step.outer.clone(), COUNTED) } else { Self::body(step) }
    }

    pub fn body(step: &Step) -> Self {
        let level = if step.form == Form::Bare && step.alias.is_none() { COUNTED } else { step.form.level() };
        Self::Written(step.body.clone(), level)
    }

    fn level(&self) -> Level {
        if let Self::Written(_, level) = self { *level } else { TIGHTEST }
    }
}

/// The text before, between and after so many operands.
fn punctuation(form: &Form, operands: usize) -> Vec<String> {
    let (name, mut arguments) = match form {
        Form::Bare => return vec![String::new(); 2],
        Form::Infix(symbol) => {
            let between = if *symbol == ";" { "; ".into() } else { format!(" {symbol} ") };
            return [vec![String::new()], vec![between; operands - 1], vec![String::new()]].concat();
        }
        Form::Call(name, arguments) => (name, arguments.iter()),
    };
    let items = Form::parameters(name).iter().flat_map(|parameter| match parameter {
        Parameter::Operand => vec![None],
        Parameter::Operands => vec![None; operands],
        _ => vec![arguments.next()],
    });
    let (mut pieces, mut piece) = (Vec::new(), format!("{name}("));
    for (at, item) in items.enumerate() {
        piece.push_str(if at == 0 { "" } else { ", " });
        match item {
            Some(argument) => piece.push_str(argument),
            None => pieces.push(std::mem::take(&mut piece)),
        }
    }
    pieces.push(piece + ")");
    pieces
}

impl Patch<'_> {
    /// Writes `form` and `count` over `region`, in a place where a step must bind more tightly than `hold`.
    pub fn spell(
        &mut self,
        (region, hold): (Tokens, Level),
        (form, count): (&Form, Option<Cardinality>),
        operands: &[Operand],
    ) {
        let mut pieces = punctuation(form, operands.len());
        let mut enclose = |first: usize, last: usize, is_outside: bool| {
            let opening = if is_outside { 0 } else { pieces[first].len() };
            pieces[first].insert(opening, '(');
            let closing = if is_outside { pieces[last].len() } else { 0 };
            pieces[last].insert(closing, ')');
        };
        for (at, operand) in operands.iter().enumerate() {
            if matches!(form, Form::Infix(_)) && operand.level() <= form.level() {
                enclose(at, at + 1, false);
            }
        }
        let level = if *form == Form::Bare { operands[0].level() } else { form.level() };
        if count.is_some() && level <= COUNTED {
            enclose(0, operands.len(), true);
        }
        let last = operands.len();
        match count {
            Some(Cardinality::Absent) => pieces[0].insert(0, '!'),
            Some(count) => pieces[last].push_str(&symbol(count)),
            None => {}
        }
        if count.map_or(level, |_| COUNTED) <= hold {
            pieces[0].insert(0, '(');
            pieces[last].push(')');
        }

        let (region, mut pending) = (self.words.bytes(region), String::new());
        let mut from = region.start;
        for (piece, operand) in pieces.iter().zip(operands) {
            pending.push_str(piece);
            match operand {
                Operand::New(text) => pending.push_str(text),
                Operand::Written(tokens, _) => {
                    let bytes = self.words.bytes(tokens.clone());
                    self.respell(from..bytes.start, &std::mem::take(&mut pending));
                    from = bytes.end;
                }
            }
        }
        self.respell(from..region.end, &(pending + &pieces[last]));
    }
}
