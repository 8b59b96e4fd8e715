//! Draws programs of composite operators. Their queries have a pattern in common, so that some of it is shared.

use fastrand::Rng;

use super::Draw;
use crate::model::MS;
use crate::model::syntax::Expr::{Aggregate, Field, Literal};
use crate::model::syntax::{Alias, Count, Expr, INPUTS, Operator, Pattern, Program, Query, Ties};

/// How a match holds an alias.
#[derive(Clone, Copy, PartialEq)]
enum Use {
    Plain,
    Listed,
    /// Negated, or a list in a listed pattern.
    Hidden,
}

#[derive(Clone)]
struct Builder {
    rng: Rng,
    first_event: i64,
    within: i64,
    from: Vec<String>,
    uses: Vec<Use>,
    conditions: Vec<Expr>,
}

pub fn program(rng: &mut Rng, first_event: i64) -> Program {
    let (within, ties) = (rng.i64(3..14), rng.pick(&[Ties::Strict, Ties::Extended, Ties::Ordered]));
    let first_event = first_event.div_euclid(MS);
    let mut base = Builder { rng: rng.fork(), first_event, within, from: vec![], uses: vec![], conditions: vec![] };
    let (common, key) = (base.operator(rng.usize(1..4), Use::Plain), rng.chance(50).then(|| rng.pick(&["id", "k"])));
    let count = rng.usize(1..4);
    let query = |number| {
        let mut builder = Builder { rng: rng.fork(), ..base.clone() };
        let mut query =
            Query { name: format!("c{number}"), within, ties, is_batchmode: rng.chance(15), ..Query::default() };
        let mut pattern = common.clone();
        if rng.chance(30) {
            pattern = Pattern::Operator(Operator::Seq, vec![pattern, builder.operand(2, Use::Plain)]);
        }
        if key.is_some() || builder.from.is_empty() || rng.bool() {
            let (anchor, mut parts) = (builder.alias(Use::Plain), vec![pattern]);
            parts.insert(rng.usize(..2), Pattern::One(anchor));
            pattern = match rng.u32(..10) {
                0 | 1 => Pattern::All(parts),
                2..5 => Pattern::Operator(Operator::Seq, parts),
                5 => Pattern::Sequence([parts, vec![Pattern::Gap(builder.alias(Use::Hidden), Count::None)]].concat()),
                _ => Pattern::Sequence(parts),
            };
            query.key_anchor = (key.is_some() && !query.is_batchmode && rng.bool()).then_some(anchor);
            builder.compare_with(anchor);
        }
        let select = builder.select();
        Query {
            select,
            partition: key,
            branches: vec![pattern],
            from: builder.from,
            conditions: builder.conditions,
            ..query
        }
    };
    Program { timer: None, queries: (0..count).map(query).collect() }
}

impl Builder {
    fn alias(&mut self, role: Use) -> Alias {
        let alias = self.from.len();
        self.from.push(self.rng.pick(&INPUTS).into());
        self.uses.push(role);
        if self.rng.chance(35) {
            let limit = Literal(self.rng.i64(1..4).into());
            self.conditions.push(Field(alias, "n").binary(self.rng.pick(&["<", ">=", "<>"]), limit));
        }
        alias
    }

    /// Perhaps ties an alias to `anchor` by more than a key.
    fn compare_with(&mut self, anchor: Alias) {
        let other = self.rng.choice((0..anchor).filter(|&alias| self.uses[alias] != Use::Hidden).collect::<Vec<_>>());
        let test = other.map(|other| Field(other, "v").binary(self.rng.pick(&["<=", ">", "<>"]), Field(anchor, "v")));
        self.conditions.extend(test.filter(|_| self.rng.chance(35)));
    }

    fn operand(&mut self, size: usize, role: Use) -> Pattern {
        if size > 1 && self.from.len() < 4 && self.rng.chance(45) {
            self.operator(size - 1, role)
        } else {
            Pattern::One(self.alias(role))
        }
    }

    fn operands(&mut self, count: usize, size: usize, role: Use) -> Vec<Pattern> {
        (0..count).map(|_| self.operand(size, role)).collect()
    }

    fn time(&mut self) -> Pattern {
        Pattern::Operator(Operator::Tim((self.first_event + self.rng.i64(-2..20)).max(0)), Vec::new())
    }

    fn operator(&mut self, size: usize, role: Use) -> Pattern {
        let (few, listed) = (self.rng.pick(&[2, 2, 3]), if role == Use::Plain { Use::Listed } else { Use::Hidden });
        let (short, long) = (self.rng.i64(0..3), self.rng.i64(2..6));
        let (operator, operands) = match self.rng.u32(..17) {
            0 => (Operator::And, self.operands(2, size, role)),
            1 => (Operator::Or, self.operands(2, size, role)),
            2..5 => (Operator::Seq, self.operands(few, size, role)),
            5 => (Operator::Not, [role, Use::Hidden, role].map(|role| self.operand(size, role)).into()),
            6 => (Operator::Bet, [role, listed, role].map(|role| self.operand(size, role)).into()),
            7 => (Operator::Any(self.rng.usize(1..=few)), self.operands(few, size, role)),
            8 | 9 => (Operator::Cou(self.rng.usize(1..4)), self.operands(1, size, listed)),
            10 => (Operator::Sim(short), self.operands(few, size, role)),
            11 => (Operator::Dur, vec![self.operand(size, role), Pattern::Sequence(self.operands(2, size, role))]),
            12 => (Operator::Tcs(short, long), self.operands(2, size, role)),
            13 => (Operator::Rel(long), self.operands(1, size, role)),
            14 => {
                (Operator::Per(long.min(self.within)), [role, Use::Hidden].map(|role| self.operand(size, role)).into())
            }
            15 => {
                let mut operands = vec![self.operand(size, role)];
                operands.insert(self.rng.usize(..2), self.time());
                (self.rng.pick(&[Operator::Seq, Operator::And]), operands)
            }
            _ => {
                let event = Pattern::One(self.alias(role));
                let timeout = Pattern::Operator(Operator::Rel(long), vec![event.clone()]);
                (Operator::Not, vec![event, self.operand(size, Use::Hidden), timeout])
            }
        };
        Pattern::Operator(operator, operands)
    }

    fn select(&self) -> Vec<(String, Expr)> {
        let column = |(alias, role): (Alias, &Use)| match role {
            Use::Plain => vec![Field(alias, "v"), Field(alias, "_end_time_")],
            Use::Listed => ["count", "sum", "max"].map(|name| Aggregate(name, alias, vec![Field(alias, "n")])).into(),
            Use::Hidden => vec![Literal(0.into())],
        };
        self.uses.iter().enumerate().flat_map(column).enumerate().map(|(at, expr)| (format!("c{at}"), expr)).collect()
    }
}
