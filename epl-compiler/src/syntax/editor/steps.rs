//! A SODSQL pattern with the tokens of each part, down to the parentheses that the syntax tree leaves out.

use super::words::{Tokens, Words};
use crate::plan::Cardinality;
use crate::syntax::ast::{Composite, Pattern, PatternKind};
use crate::syntax::composite::{Parameter, operator};

/// The operators that stand between their operands, loosest first.
pub(super) const INFIXES: [&str; 3] = ["|", "&", ";"];

/// What joins the operands of a step.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Form {
    /// Nothing: it is an alias, or has one operand with a `!` or `^` of its own.
    Bare,
    /// One of [`INFIXES`].
    Infix(&'static str),
    /// A composite operator, with the text of its counts, durations and times.
    Call(&'static str, Vec<String>),
}

impl Form {
    pub fn infix(name: &str) -> Option<Self> {
        INFIXES.into_iter().find(|&symbol| symbol == name).map(Self::Infix)
    }

    /// The operator called `name`, with usual values where `given` has none.
    pub fn named(name: &str, given: &[String]) -> Option<Self> {
        let Some((name, parameters)) = operator(name) else {
            return Self::infix(name).or(name.is_empty().then_some(Self::Bare));
        };
        let usual = parameters.iter().filter_map(|parameter| match parameter {
            Parameter::Operand | Parameter::Operands => None,
            Parameter::Count(_) => Some("2"),
            Parameter::Duration("min") | Parameter::Time(_) => Some("0"),
            Parameter::Duration(_) => Some("1 sec"),
        });
        let argument = |(at, usual): (usize, &str)| given.get(at).map_or(usual, |text| text.trim()).to_owned();
        Some(Self::Call(name, usual.enumerate().map(argument).collect()))
    }

    pub fn parameters(name: &str) -> &'static [Parameter] {
        operator(name).map_or(&[], |known| known.1)
    }

    /// Whether it takes any number of operands from two up.
    pub fn is_open(&self) -> bool {
        match self {
            Form::Bare => false,
            Form::Infix(_) => true,
            Form::Call(name, _) => Self::parameters(name).contains(&Parameter::Operands),
        }
    }

    pub fn takes(&self, operands: usize) -> bool {
        match self {
            _ if self.is_open() => operands >= 2,
            Form::Call(name, _) => {
                Self::parameters(name).iter().filter(|&&p| p == Parameter::Operand).count() == operands
            }
            _ => operands == 1,
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Step {
    /// All of it.
    pub outer: Tokens,
    /// Without its `!` or `^` and the parentheses around it.
    pub body: Tokens,
    pub count: Option<Cardinality>,
    pub form: Form,
    pub alias: Option<String>,
    pub operands: Vec<Step>,
}

impl Step {
    pub fn new(pattern: &Pattern, words: &Words<'_>) -> Self {
        Self::at(pattern, words.of(pattern.span), words)
    }

    fn at(pattern: &Pattern, outer: Tokens, words: &Words<'_>) -> Self {
        let body = words.peeled(outer.clone());
        let step = Self { outer, body: body.clone(), count: None, form: Form::Bare, alias: None, operands: Vec::new() };
        let operands = || pattern.parts().iter().map(|part| Self::new(part, words)).collect::<Vec<_>>();
        let infix = |symbol| Self { form: Form::Infix(symbol), operands: operands(), ..step.clone() };
        match &pattern.kind {
            PatternKind::Plain(alias) => Self { alias: Some(alias.text.clone()), ..step },
            PatternKind::Gap(alias, count) => {
                Self { alias: Some(alias.text.clone()), body: words.of(alias.span), count: Some(*count), ..step }
            }
            PatternKind::Sequence(_) => infix(";"),
            PatternKind::All(_) => infix("&"),
            PatternKind::Either(_) => infix("|"),
            PatternKind::Composite(Composite::Many(count), parts) => {
                let is_negated = *count == Cardinality::Absent;
                let body = words.peeled(if is_negated { body.start + 1..body.end } else { body.start..body.end - 2 });
                match Self::at(&parts[0], body.clone(), words) {
                    inner @ Self { count: None, .. } => Self { outer: step.outer, count: Some(*count), ..inner },
                    inner => Self { body, count: Some(*count), operands: vec![inner], ..step },
                }
            }
            PatternKind::Composite(..) => {
                let (name, operands) =
                    (operator(words.tokens[body.start].text).map_or("", |known| known.0), operands());
                let is_own = |at: &usize| !operands.iter().any(|operand| operand.outer.contains(at));
                let own: Vec<usize> = (body.start + 2..body.end - 1).filter(is_own).collect();
                let arguments = own.split(|&at| words.tokens[at].is(",")).filter(|tokens| !tokens.is_empty());
                let text = |tokens: &[usize]| words.text[words.bytes(tokens[0]..tokens[tokens.len() - 1] + 1)].into();
                Self { form: Form::Call(name, arguments.map(text).collect()), operands, ..step }
            }
        }
    }

    pub fn find(&self, path: &[usize]) -> Option<&Step> {
        path.iter().try_fold(self, |step, &index| step.operands.get(index))
    }

    /// The path to the first mention of `alias`.
    pub fn path_to(&self, alias: &str) -> Option<Vec<usize>> {
        let below = |(index, operand): (usize, &Step)| Some([vec![index], operand.path_to(alias)?].concat());
        (self.alias.as_deref() == Some(alias))
            .then(Vec::new)
            .or_else(|| self.operands.iter().enumerate().find_map(below))
    }

    /// Each step that is an alias, in the order of the text.
    pub fn events(&self) -> Vec<&Step> {
        self.alias.iter().map(|_| self).chain(self.operands.iter().flat_map(Step::events)).collect()
    }
}
