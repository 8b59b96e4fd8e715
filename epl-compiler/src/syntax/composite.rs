//! The grammar of the composite operators, such as `Seq(a, b)`.

use super::ast::{Alias, Composite, Pattern, PatternKind};
use super::lexer::Kind;
use super::parser::{Parsed, Parser, fail};
use crate::diagnostic::Diagnostic;
use crate::time::Micros;

/// One of the things between an operator's parentheses.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Parameter {
    Operand,
    /// Two or more operands.
    Operands,
    /// Each of these has the name of its attribute in XML.
    Count(&'static str),
    Duration(&'static str),
    Time(&'static str),
}

use Parameter::{Count, Duration, Operand, Operands, Time};

pub(super) const OPERATORS: [(&str, &[Parameter]); 13] = [
    ("And", &[Operands]),
    ("Or", &[Operands]),
    ("Seq", &[Operands]),
    ("Not", &[Operand, Operand, Operand]),
    ("Bet", &[Operand, Operand, Operand]),
    ("Any", &[Count("count"), Operands]),
    ("Cou", &[Operand, Count("count")]),
    ("Sim", &[Duration("tolerance"), Operands]),
    ("Dur", &[Operand, Operand]),
    ("Tcs", &[Operand, Operand, Duration("min"), Duration("max")]),
    ("Rel", &[Operand, Duration("delay")]),
    ("Per", &[Operand, Duration("period"), Operand]),
    ("Tim", &[Time("time")]),
];

/// The operator called `name`, in any case.
pub(super) fn operator(name: &str) -> Option<(&'static str, &'static [Parameter])> {
    OPERATORS.into_iter().find(|known| known.0.eq_ignore_ascii_case(name))
}

fn usage(name: &str, parameters: &[Parameter]) -> String {
    let words = parameters.iter().map(|parameter| match parameter {
        Operand => "pattern",
        Operands => "pattern, pattern, ...",
        Count(word) | Duration(word) | Time(word) => word,
    });
    format!("it is written {name}({})", words.collect::<Vec<_>>().join(", "))
}

impl Parser<'_> {
    /// A name, and its arguments in parentheses.
    pub fn composite(&mut self, aliases: &[Alias]) -> Parsed<PatternKind> {
        let word = self.advance();
        let Some((name, parameters)) = operator(word.text) else {
            let error = Diagnostic::error(word.span, format!("unknown operator `{}`", word.text));
            return fail(error.help(format!("the operators are {}", OPERATORS.map(|known| known.0).join(", "))));
        };
        let (mut operands, mut numbers, mut time) = (Vec::new(), Vec::<Micros>::new(), None);
        for (at, parameter) in parameters.iter().enumerate() {
            self.punctuation(if at == 0 { "(" } else { "," }, name, parameters)?;
            match parameter {
                Operand => operands.push(self.operand_of_composite(aliases)?),
                Operands => operands = self.separated(",", |parser| parser.operand_of_composite(aliases))?,
                Count(_) => numbers.push(self.count("a count")?.0.min(u32::MAX.into()) as Micros),
                Duration(_) => numbers.push(self.duration()?.0),
                Time(_) => time = Some(self.time_literal()?),
            }
        }
        self.punctuation(")", name, parameters)?;
        let refuse = |message: &str| fail(Diagnostic::error(self.since(word.span), message));
        let operator = match (name, &numbers[..], time) {
            _ if parameters.contains(&Operands) && operands.len() < 2 => {
                return refuse(&format!("`{name}` needs two or more operands"));
            }
            ("Any", &[count], _) if !(1..=operands.len()).contains(&(count as usize)) => {
                return refuse(&format!("this count must be from 1 to the number of operands, {}", operands.len()));
            }
            ("Cou", [0], _) => return refuse("`Cou` needs a count of 1 or more"),
            ("Tcs", [least, most], _) if least > most => return refuse("the least distance is above the greatest"),
            ("Rel" | "Per", [0], _) => return refuse(&format!("`{name}` needs a duration above zero")),
            ("And", ..) => Composite::And,
            ("Or", ..) => Composite::Or,
            ("Seq", ..) => Composite::Seq,
            ("Not", ..) => Composite::Not,
            ("Bet", ..) => Composite::Bet,
            ("Dur", ..) => Composite::Dur,
            ("Any", &[count], _) => Composite::Any(count as usize),
            ("Cou", &[count], _) => Composite::Cou(count as u64),
            ("Sim", &[tolerance], _) => Composite::Sim(tolerance),
            ("Tcs", &[least, most], _) => Composite::Tcs(least, most),
            ("Rel", &[delay], _) => Composite::Rel(delay),
            ("Per", &[period], _) => Composite::Per(period),
            (_, _, time) => Composite::Tim(time.expect("only `Tim` is left").0),
        };
        Ok(PatternKind::Composite(operator, operands))
    }

    fn operand_of_composite(&mut self, aliases: &[Alias]) -> Parsed<Pattern> {
        self.nested(|parser| parser.pattern(aliases))
    }

    fn punctuation(&mut self, symbol: &'static str, name: &str, parameters: &[Parameter]) -> Parsed<()> {
        self.expect(symbol).map_err(|error| error.map(|error| Box::new(error.help(usage(name, parameters)))))
    }

    pub fn starts_composite(&self) -> bool {
        self.peek().kind == Kind::Word && self.ahead(1).is("(")
    }
}
