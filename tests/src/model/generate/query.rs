//! Draws one query.

use fastrand::Rng;
use itertools::Itertools;

use super::{Draw, IDS};
use crate::model::syntax::Expr::{Aggregate, Call, Field, Literal};
use crate::model::syntax::{Alias, Count, Expr, INPUTS, Pattern, Query, TIMER, TIMER_COPY, Ties};

const COMPARISONS: [&str; 6] = ["=", "<>", "<", "<=", ">", ">="];
const TIMES: [&str; 2] = ["_start_time_", "_end_time_"];

/// What a query can read.
pub struct Setting {
    /// The streams with fields. One that is listed more often is drawn more often.
    pub streams: Vec<String>,
    /// The timer's period, and the delay of its copy.
    pub timer: Option<(i64, Option<i64>)>,
    pub scale: i64,
    /// Whether the first input is dense and the second sparse.
    pub has_long_lists: bool,
}

struct Builder<'a> {
    rng: &'a mut Rng,
    setting: &'a Setting,
    query: Query,
    /// The aliases of each kind. Only `ticks` have no fields.
    plain: Vec<Alias>,
    ticks: Vec<Alias>,
    gaps: Vec<Alias>,
    lists: Vec<Alias>,
}

/// A query that `writes` a stream selects just the fields that every stream has.
pub fn query(rng: &mut Rng, name: String, setting: &Setting, writes: bool) -> Query {
    let (within, ties) = (rng.i64(0..12) * setting.scale, rng.pick(&[Ties::Strict, Ties::Extended, Ties::Ordered]));
    let query = Query { name, within, ties, is_batchmode: rng.chance(20), ..Query::default() };
    let mut builder = Builder { rng, setting, query, plain: vec![], ticks: vec![], gaps: vec![], lists: vec![] };
    builder.pattern(writes);
    builder.conditions();
    builder.select(writes);
    let Builder { rng, mut query, ticks, lists, .. } = builder;
    query.partition = (ticks.is_empty() && rng.chance(20)).then(|| rng.pick(&["id", "id", "k", "n"]));
    // The language does not say whether a list is picked again once the row of one group has changed the state.
    let reads_state = query.conditions.iter().any(|condition| condition.to_string().contains("get_state"));
    let may_group = lists.len() == 1 || (lists.len() > 1 && !reads_state);
    query.group = (may_group && rng.chance(30)).then(|| (rng.pick(&lists), rng.pick(&["id", "k", "n"])));
    query.throttle = rng.chance(12).then(|| (rng.i64(1..7), rng.pick(&[None, None, Some("id"), Some("k")])));
    query
}

fn int(int: i64) -> Expr {
    Literal(int.into())
}

fn or_else(expr: Expr, otherwise: i64) -> Expr {
    Call("coalesce", vec![expr, int(otherwise)])
}

impl Builder<'_> {
    fn alias(&mut self, stream: &str) -> Alias {
        self.query.from.push(stream.into());
        self.query.from.len() - 1
    }

    fn alias_with_fields(&mut self, for_long_lists: &str) -> Alias {
        let stream = self.rng.pick(&self.setting.streams);
        self.alias(if self.setting.has_long_lists { for_long_lists } else { &stream })
    }

    fn tick(&mut self, timer: &str) -> Pattern {
        let alias = self.alias(timer);
        self.ticks.push(alias);
        Pattern::One(alias)
    }

    fn one(&mut self) -> Pattern {
        if self.setting.timer.is_some() && self.rng.chance(15) {
            return self.tick(TIMER);
        }
        let alias = self.alias_with_fields(INPUTS[1]);
        self.plain.push(alias);
        Pattern::One(alias)
    }

    fn gaps(&mut self) -> Vec<Pattern> {
        let count = self.rng.pick(&[1, 1, 1, 2]);
        let gap = |_| {
            let (alias, exactly) = (self.alias_with_fields(INPUTS[0]), Count::Exactly(self.rng.usize(1..4)));
            let counts = [Count::Any, Count::Any, Count::AtLeastOne, Count::None, Count::None, exactly];
            let count = self.rng.pick(&counts[..if self.setting.has_long_lists { 4 } else { 6 }]);
            self.gaps.push(alias);
            self.lists.extend((count != Count::None).then_some(alias));
            Pattern::Gap(alias, count)
        };
        (0..count).map(gap).collect()
    }

    /// The steps of a sequence with `size` plain aliases.
    fn steps(&mut self, mut size: usize) -> Vec<Pattern> {
        let mut steps = Vec::new();
        while size > 0 {
            if !steps.is_empty() && self.rng.chance(50) {
                steps.extend(self.gaps());
            }
            let part = if self.rng.chance(75) { 1 } else { self.rng.usize(1..=size) };
            steps.push(self.closed(part));
            size -= part;
        }
        steps
    }

    fn closed(&mut self, size: usize) -> Pattern {
        match self.rng.u32(..10) {
            0 if self.query.from.len() < 4 => Pattern::Either(vec![self.closed(size), self.closed(1)]),
            _ if size == 1 => self.one(),
            0..8 => {
                let left = self.rng.usize(1..size);
                Pattern::All(vec![self.closed(left), self.closed(size - left)])
            }
            _ => Pattern::Sequence(self.steps(size)),
        }
    }

    fn pattern(&mut self, writes: bool) {
        if let Some((period, copy)) = self.setting.timer.filter(|_| self.rng.chance(60)) {
            let (opening, gaps) = (self.tick(TIMER), self.gaps());
            let closing = self.tick(if copy.is_some() { TIMER_COPY } else { TIMER });
            self.query.within = period * self.rng.i64(0..4) + copy.unwrap_or(period);
            if self.rng.chance(75) {
                let [from, to] = [0, 1].map(|at| Field(self.ticks[at], self.rng.pick(&TIMES)));
                self.query.conditions.push(to.binary("-", from).binary("=", int(self.query.within)));
            }
            let steps = [opening].into_iter().chain(gaps).chain([closing]).collect();
            return self.query.branches.push(Pattern::Sequence(steps));
        }
        for _ in 0..self.rng.pick(&[1, 1, 1, 1, 2]) {
            let shared = self.plain.first().copied().filter(|_| self.rng.bool());
            let size = self.rng.pick::<usize>(if writes { &[1, 1, 1, 2, 2, 3] } else { &[1, 2, 2, 2, 3, 3, 4] });
            let mut steps = self.steps(size);
            steps.splice(..0, shared.filter(|_| size < 3).map(Pattern::One));
            match self.rng.u32(..10) {
                0 | 1 => steps.extend(self.gaps()),
                2 => steps = self.gaps().into_iter().chain(steps).collect(),
                _ => {}
            }
            self.query.branches.push(if steps.len() == 1 { steps.remove(0) } else { Pattern::Sequence(steps) });
        }
    }

    fn number(&mut self, alias: Alias) -> Expr {
        Field(alias, self.rng.pick(&["n", "v", "n", "v", "k"]))
    }

    /// A test that names `alias`, and perhaps a plain alias.
    fn test(&mut self, alias: Alias) -> Expr {
        let (comparison, other) = (self.rng.pick(&COMPARISONS), self.rng.choice(self.plain.clone()));
        match (self.rng.u32(..12), other.filter(|&other| other != alias)) {
            (0 | 1, Some(other)) => self.number(alias).binary(comparison, self.number(other)),
            (2, Some(other)) => self.number(other).binary(comparison, self.number(alias).binary("+", int(1))),
            (3 | 4, Some(other)) => self.time_test(alias, other),
            (5, _) => self.test(alias).binary("OR", self.test(other.unwrap_or(alias))),
            (6, _) => Expr::Not(Box::new(self.test(alias).binary("AND", self.test(other.unwrap_or(alias))))),
            (7, _) => Expr::Not(Box::new(Expr::IsNull(Box::new(self.number(alias))))),
            (8, _) => Field(alias, "id").binary(comparison, Literal(self.rng.pick(&IDS).into())),
            (9, _) => Field(alias, "n").binary("%", int(2)).binary("=", int(0)),
            _ => self.number(alias).binary(comparison, int(self.rng.i64(1..3))),
        }
    }

    fn time_test(&mut self, a: Alias, b: Alias) -> Expr {
        let [a, b] = [a, b].map(|alias| Field(alias, self.rng.pick(&TIMES)));
        let (comparison, millis) = (self.rng.pick(&COMPARISONS), int(self.rng.i64(-4..5) * self.setting.scale));
        match self.rng.u32(..5) {
            0 => a.binary(comparison, b),
            1 => b.binary(comparison, a.binary("+", millis)),
            _ => a.binary("-", b).binary(comparison, millis),
        }
    }

    fn conditions(&mut self) {
        let mut with_fields = [&self.plain[..], &self.gaps].concat();
        for _ in 0..self.rng.pick(&[0, 0, 1, 1, 1, 2]) {
            self.rng.shuffle(&mut with_fields);
            let fields = self.rng.pick::<&[&str]>(&[&["id"], &["id"], &["k"], &["n"], &["k", "n", "v"]]);
            let percent = self.rng.pick(&[100, 100, 60]);
            let mut keyed: Vec<Expr> = Vec::new();
            // Two `!` or `^` aliases cannot be compared, so each is joined to a plain one.
            for &alias in with_fields.iter().sorted_by_key(|alias| self.gaps.contains(alias)) {
                let field = Field(alias, self.rng.pick(fields));
                if self.rng.chance(percent) {
                    let other = self.rng.choice(keyed.clone());
                    self.query.conditions.extend(other.map(|other| other.binary("=", field.clone())));
                    if self.plain.contains(&alias) {
                        keyed.push(field);
                    } else if self.rng.chance(15) && !self.plain.is_empty() {
                        let plain = Field(self.rng.pick(&self.plain), self.rng.pick(fields));
                        self.query.conditions.push(field.binary("=", plain));
                    }
                }
            }
        }
        for alias in with_fields {
            let test = self.rng.chance(35).then(|| self.test(alias));
            self.query.conditions.extend(test);
        }
        if !self.ticks.is_empty() && self.rng.chance(20) {
            let (tick, other) = (self.rng.pick(&self.ticks), self.rng.usize(..self.query.from.len()));
            let test = self.time_test(other, tick);
            self.query.conditions.push(test);
        }
        if let Some(list) = self.rng.choice(self.lists.clone()).filter(|_| self.rng.chance(25)) {
            let total = Aggregate(self.rng.pick(&["count", "sum", "max", "average"]), list, vec![self.number(list)]);
            let bound =
                self.rng.choice(self.plain.clone()).filter(|_| self.rng.bool()).map_or(int(2), |a| Field(a, "n"));
            let test = total.binary(self.rng.pick(&COMPARISONS), bound);
            let by_count = Aggregate("count", list, vec![Field(list, "id")]).binary(self.rng.pick(&["=", ">"]), int(0));
            self.query.conditions.push(match self.rng.u32(..5) {
                0 => test.binary("OR", by_count),
                1 => Expr::Not(Box::new(test.binary(self.rng.pick(&["AND", "OR"]), by_count))),
                _ => test,
            });
        }
        self.rng.shuffle(&mut self.query.conditions);
    }

    fn aggregate(&mut self, list: Alias) -> Expr {
        let (number, any) = (self.number(list), Field(list, self.rng.pick(&["id", "k", "n", "v"])));
        let plain = self.rng.choice(self.plain.clone());
        let (names, arguments): (&[&str], _) = match (self.rng.u32(..10), plain) {
            (0, Some(plain)) => (&["sum", "max"], vec![number.binary("*", Field(plain, "n"))]),
            (0 | 1, _) => (&["argmin", "argmax"], vec![any, number]),
            (2..5, _) => (&["sum", "average", "stddev"], vec![number]),
            _ => {
                (&["count", "countdistinct", "tostring", "tostringdistinct", "min", "max", "first", "last"], vec![any])
            }
        };
        Aggregate(self.rng.pick(names), list, arguments)
    }

    fn select(&mut self, writes: bool) {
        let readable = [&self.plain[..], &self.lists].concat();
        let mut columns = Vec::new();
        for (name, constant) in [("id", "p".into()), ("k", 1.into()), ("n", 2.into()), ("v", 0.5.into())] {
            let mut expr = self.rng.choice(&readable).map_or(Literal(constant), |&alias| Field(alias, name));
            if name == "n" && writes {
                // It may be a delay, which cannot be null.
                let list = self.rng.choice(&self.lists);
                expr = list.map_or(or_else(expr, 1), |&list| Aggregate("count", list, vec![Field(list, "v")]));
            }
            columns.push((name.to_owned(), expr));
        }
        let mut more = Vec::new();
        for list in self.lists.clone() {
            more.extend((0..3).map(|_| self.aggregate(list)));
        }
        more.extend(self.plain.iter().chain(&self.ticks).map(|&alias| Field(alias, self.rng.pick(&TIMES))));
        more.extend(self.rng.choice(&readable).map(|&alias| Field(alias, "v").binary("/", Field(alias, "n"))));
        if self.rng.chance(12) {
            let key = Literal("seen".into());
            let seen = or_else(Call("get_state", vec![key.clone()]), 0);
            let step = self.rng.choice(&readable).map_or(int(1), |&alias| or_else(Field(alias, "n"), 1));
            self.query.conditions.extend(self.rng.bool().then(|| step.clone().binary("<>", seen.clone())));
            let next = seen.binary("*", int(3)).binary("+", step).binary("%", int(7));
            columns[2].1 = Call("set_state", vec![key, next]);
        }
        columns.extend(more.into_iter().enumerate().filter(|_| !writes).map(|(at, expr)| (format!("c{at}"), expr)));
        self.query.select = columns;
    }
}
