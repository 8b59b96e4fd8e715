//! The grammar of `match_recognize`.

use super::ast::{Recognize, RowPattern};
use crate::diagnostic::Diagnostic;
use crate::plan::reactor::Skip;
use crate::syntax::parser::{Parsed, Parser, fail};

impl Parser<'_> {
    pub(super) fn recognize(&mut self) -> Parsed<Recognize> {
        let span = self.peek().span;
        self.expect("(")?;
        let partition_by = self.after_by("partition", Self::expression)?;
        self.expect("measures")?;
        let measures = self.separated(",", |parser| {
            let expr = parser.expression()?;
            parser.expect("as")?;
            Ok((expr, parser.name("the measure's name")?))
        })?;
        let all_matches = self.eat("all") && self.expect("matches").map(|()| true)?;
        let skip = if self.eat("after") { self.skip()? } else { Skip::PastLastRow };
        self.expect("pattern")?;
        let pattern = self.row_group()?;
        let mut interval = None;
        if self.eat("interval") {
            interval = Some((self.argument()?, self.eat("or") && self.expect("terminated").map(|()| true)?));
        }
        let definition = |parser: &mut Self| {
            let name = parser.name("a variable")?;
            parser.expect("as")?;
            Ok((name, parser.expression()?))
        };
        let definitions = if self.eat("define") { self.separated(",", definition)? } else { Vec::new() };
        self.expect(")")?;
        Ok(Recognize { partition_by, measures, all_matches, skip, pattern, interval, definitions, span })
    }

    fn skip(&mut self) -> Parsed<Skip> {
        self.expect("match")?;
        self.expect("skip")?;
        let skip = if self.eat("past") {
            self.expect("last").map(|()| Skip::PastLastRow)?
        } else {
            self.expect("to")?;
            if self.eat("next") { Skip::ToNextRow } else { self.expect("current").map(|()| Skip::ToCurrentRow)? }
        };
        self.expect("row").map(|()| skip)
    }

    fn row_group(&mut self) -> Parsed<RowPattern> {
        self.expect("(")?;
        let sequence = |parser: &mut Self| {
            let mut steps = vec![parser.row_step()?];
            while parser.peek().is_name() || parser.peek().is("(") {
                steps.push(parser.row_step()?);
            }
            Ok(RowPattern::Sequence(steps))
        };
        let alternatives = self.nested(|parser| parser.separated("|", sequence))?;
        self.expect(")").map(|()| RowPattern::Either(alternatives))
    }

    fn row_step(&mut self) -> Parsed<RowPattern> {
        self.refuse_any(&[("match_recognize_permute", "`match_recognize_permute`")])?;
        let inner =
            if self.peek().is("(") { self.row_group()? } else { RowPattern::Variable(self.name("a variable")?) };
        let start = self.peek().span;
        let quantifiers = [("*", (0, None)), ("+", (1, None)), ("?", (0, Some(1)))];
        let (least, most) = if let Some((_, bounds)) = quantifiers.into_iter().find(|quantifier| self.eat(quantifier.0))
        {
            bounds
        } else if self.eat("{") {
            let least = if self.peek().is(",") { 0 } else { self.count("a count")?.0 };
            let most = match self.eat(",") {
                true if self.peek().is("}") => None,
                true => Some(self.count("a count")?.0),
                false => Some(least),
            };
            self.expect("}").map(|()| (least, most))?
        } else {
            return Ok(inner);
        };
        if most.is_some_and(|most| most < least) {
            return fail(Diagnostic::error(self.since(start), "the smaller count comes first"));
        }
        Ok(RowPattern::Repeat { inner: Box::new(inner), least, most, is_greedy: !self.eat("?") })
    }
}
