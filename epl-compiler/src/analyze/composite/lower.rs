//! What each operator adds to its query. Operands are lowered first.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::Lowered;
use super::draft::{Draft, Names, Operand, Piece, equal, head, path, plain};
use super::graph::{Graph, Sketch};
use crate::Limit;
use crate::diagnostic::{Diagnostic, Span};
use crate::plan::{Cardinality, Cron};
use crate::syntax::ast::{
    Alias, Clock, Composite, Delay, Expr, ExprKind, Into, Name, Operator, Pattern, PatternKind, Role, Split, Timer,
};
use crate::time::{self, Micros};
use crate::value::Value;

/// The alias of a lowered pattern that is no more than that.
fn single(pattern: &Pattern) -> Option<&Name> {
    match &pattern.kind {
        PatternKind::Plain(alias) => Some(alias),
        PatternKind::Composite(Composite::Tim(_), parts) => single(&parts[0]),
        _ => None,
    }
}

/// The operands of the `|` or `Or` that `pattern` is, or else itself.
fn alternatives(pattern: &Pattern) -> Vec<&Pattern> {
    match &pattern.kind {
        PatternKind::Either(parts) | PatternKind::Composite(Composite::Or | Composite::Any(1), parts) => {
            parts.iter().flat_map(alternatives).collect()
        }
        _ => vec![pattern],
    }
}

fn gap(alias: Name, cardinality: Cardinality, span: Span) -> Pattern {
    Pattern { kind: PatternKind::Gap(alias, cardinality), span }
}

fn many(operand: Pattern, cardinality: Cardinality) -> Pattern {
    match operand.kind {
        PatternKind::Plain(alias) => gap(alias, cardinality, operand.span),
        _ => Pattern { span: operand.span, kind: PatternKind::Composite(Composite::Many(cardinality), vec![operand]) },
    }
}

impl Draft<'_> {
    pub fn lower(mut self, graph: &mut Graph) -> Lowered<Self> {
        let pattern = self.query.pattern.clone();
        self.query.pattern = self.pattern(pattern, graph)?;
        let mut reused = None;
        self.query.pattern.rewrite_aliases(&mut |name| {
            reused = reused.take().or(self.moved.contains(&name.text).then(|| name.clone()));
        });
        reused.map_or(Ok(self), |name| Err(listed_twice(&name).into()))
    }

    fn pattern(&mut self, pattern: Pattern, graph: &mut Graph) -> Lowered<Pattern> {
        let span = pattern.span;
        let steps = self.steps(pattern, graph)?.into_iter().exactly_one();
        Ok(steps.unwrap_or_else(|steps| Pattern { kind: PatternKind::Sequence(steps.collect()), span }))
    }

    /// The lowered pattern. A negated `Or` becomes a step for each alternative.
    fn steps(&mut self, mut pattern: Pattern, graph: &mut Graph) -> Lowered<Vec<Pattern>> {
        let span = pattern.span;
        let operator =
            if let PatternKind::Composite(operator, _) = &pattern.kind { Some(operator.clone()) } else { None };
        let is_sequence = matches!(pattern.kind, PatternKind::Sequence(_)) || operator == Some(Composite::Seq);
        let Some(parts) = pattern.parts_mut() else { return Ok(vec![pattern]) };
        for (at, part) in std::mem::take(parts).into_iter().enumerate() {
            parts.extend(match (&operator, at) {
                (Some(Composite::Not | Composite::Per(_)), 1) => self.steps(many(part, Cardinality::Absent), graph)?,
                (Some(Composite::Bet), 1) => self.steps(many(part, Cardinality::AtLeastOne), graph)?,
                _ if is_sequence => self.steps(part, graph)?,
                _ => vec![self.pattern(part, graph)?],
            });
        }
        match operator {
            Some(Composite::Many(Cardinality::Absent)) => {
                let negate = |part| Ok(gap(self.list(part, graph)?, Cardinality::Absent, span));
                return alternatives(&parts[0]).into_iter().map(negate).collect();
            }
            Some(Composite::Many(cardinality)) => {
                return Ok(vec![gap(self.list(&parts[0], graph)?, cardinality, span)]);
            }
            Some(Composite::Any(count)) if (2..parts.len()).contains(&count) => self.bridge(parts)?,
            Some(Composite::Seq) => *parts = self.guarded(std::mem::take(parts), graph)?,
            Some(Composite::Cou(count)) => *parts = self.run(&parts[0], count, graph)?,
            Some(Composite::Rel(delay)) => {
                let delayed = |stream| Into { delay: Some(Delay::Fixed(delay)), ..Into::new(stream) };
                parts.push(self.moment(&parts[0], delayed, graph)?);
            }
            Some(Composite::Per(period)) => {
                let field = Name { text: String::new(), span };
                let split = Some(Split { count: (self.repeats(period, span)?, span), field, only: false });
                let repeated = |stream| Into { delay: Some(Delay::Periods(period)), split, ..Into::new(stream) };
                parts.push(self.moment(&parts[0], repeated, graph)?);
            }
            Some(Composite::Tim(time)) => parts.push(self.time(&time, span, graph)?),
            _ => {}
        }
        Ok(vec![pattern])
    }

    /// Adds the equalities that hold through each of `operands`, for the matches that lack it.
    fn bridge(&mut self, operands: &[Pattern]) -> Lowered<()> {
        let operands: Vec<Operand> = operands.iter().map(|operand| self.operand(operand)).try_collect()?;
        let plain: Names = operands.iter().flat_map(|operand| &operand.plain).cloned().collect();
        let sides = |draft: &Self, piece: &Piece| Some(BTreeSet::from(draft.equality(piece)?.map(Expr::canonical)));
        let mut known: BTreeSet<_> = self.pieces.iter().map(|piece| sides(self, piece)).collect();
        for operand in &operands {
            let mut implied = self.implied(|alias| operand.plain.contains(alias), &plain);
            implied.retain(|piece| known.insert(sides(self, piece)));
            self.pieces.extend(implied);
        }
        Ok(())
    }

    /// The alias whose events are the matches of `pattern`, for `!`, `^` or `Cou`.
    fn list(&mut self, pattern: &Pattern, graph: &mut Graph) -> Lowered<Name> {
        if let Some(alias) = single(pattern) {
            return Ok(alias.clone());
        }
        let operand = self.operand(pattern)?;
        if let Some(alias) = operand.aliases.intersection(&self.moved).next() {
            return Err(listed_twice(&Name { text: alias.clone(), span: pattern.span }).into());
        }
        let reaching = self.pieces.iter().find(|piece| piece.copy_for.is_none() && self.reaches_out(piece, &operand));
        let mut outputs = self.query.select.iter().flatten().map(|item| &item.0).chain(&self.query.group_by);
        let nested = outputs.find(|expr| !self.named(expr).is_disjoint(&operand.lists));
        if let Some(expr) = reaching.map(|piece| &piece.expr).or(nested) {
            let error =
                Diagnostic::error(expr.span, "this reaches a `!` or `^` alias inside a negated or listed pattern");
            let help = "match that pattern in a query of its own, and use that query as a stream";
            return Err(error.related(pattern.span, "this pattern is matched by itself").help(help).into());
        }
        let carrier = self.substitute(&operand, graph)?;
        for (expr, _) in self.query.select.iter_mut().flatten() {
            // A whole event of a listed pattern is a list of those.
            if expr.as_path().is_some_and(|path| path[0].text == carrier.text && !path[1].text.contains('.')) {
                let name = Name { text: "tolist".into(), span: expr.span };
                *expr = Expr::apply(Operator::Call(name), vec![expr.clone()], expr.span);
            }
        }
        Ok(carrier)
    }

    /// Moves `operand` and its conditions to a part, and has the rest of the query read them from a carrier.
    pub fn substitute(&mut self, operand: &Operand, graph: &mut Graph) -> Lowered<Name> {
        let sketch = Sketch::of_matches(self, operand);
        let carrier = self.add_carrier(&sketch, Role::Carrier, operand.pattern.span, graph)?;
        let mut pieces = Vec::new();
        for piece in self.pieces.iter().filter(|piece| !self.is_own(piece, operand)) {
            let is_inner_copy = piece.copy_for.as_ref().is_some_and(|alias| operand.aliases.contains(alias));
            let inner: Names = self.named(&piece.expr).intersection(&operand.aliases).cloned().collect();
            if inner.is_subset(&operand.plain) && (!is_inner_copy || self.equality(piece).is_some()) {
                let expr = self.carried_test(&piece.expr, operand, (&sketch, &carrier.text), graph);
                let copy_for = piece.copy_for.clone().filter(|_| !is_inner_copy);
                pieces.extend(expr.map(|expr| Piece { expr, copy_for }));
            }
        }
        self.pieces = pieces;

        self.spell_out_star(operand);
        self.query.name_columns(self.context.sources);
        let mut query = self.query.clone();
        query.expressions().for_each(|expr| *expr = self.carried(expr, operand, (&sketch, &carrier.text), graph));
        let is_column =
            |key: &Name| query.select.iter().flatten().flat_map(|item| &item.1).any(|name| name.text == key.text);
        for key in query.throttle.iter_mut().flat_map(|throttle| &mut throttle.by).filter(|key| !is_column(key)) {
            let field = path(&key.text.split('.').collect_vec(), key.span);
            key.text = self.carried(&field, operand, (&sketch, &carrier.text), graph).canonical();
        }
        query.partition_by.iter_mut().for_each(|key| key.text = key.partition_path(&self.query.from).join("."));
        self.query = query;
        self.moved.extend(operand.aliases.iter().cloned());
        Ok(carrier)
    }

    /// Replaces `SELECT *` by the aliases that it shows, since those of `operand` are about to leave `FROM`.
    fn spell_out_star(&mut self, operand: &Operand) {
        let negated = self.query.pattern.negated();
        let is_shown = |alias: &&Alias| alias.role == Role::Declared && !negated.contains(&alias.name.text);
        let is_listed = !operand.plain.is_disjoint(&self.query.pattern.listed());
        let is_nested = |alias: &&Alias| is_listed && operand.lists.contains(&alias.name.text);
        let shown = self.query.from.iter().filter(is_shown).filter(|alias| !is_nested(alias));
        let items = shown.map(|alias| (path(&[&alias.name.text], self.query.span), None)).collect();
        self.query.select.get_or_insert(items);
    }

    fn add_carrier(&mut self, sketch: &Sketch, role: Role, span: Span, graph: &mut Graph) -> Lowered<Name> {
        graph.add(sketch);
        let name = Name { text: if role == Role::Carrier { "part" } else { "other part" }.into(), span };
        let clock = sketch.is_of_clocks().then_some(Clock::Moment);
        self.add_alias(Alias { name, stream: sketch.stream().clone(), role, clock })
    }

    /// `expr`, with what it reads of `operand` read from a carrier instead.
    fn carried(&self, expr: &Expr, operand: &Operand, (sketch, carrier): (&Sketch, &str), graph: &mut Graph) -> Expr {
        let is_inner_aggregate = self.is_aggregate(expr) && !self.named(expr).is_disjoint(&operand.lists);
        match &expr.kind {
            _ if is_inner_aggregate || operand.aliases.contains(head(expr)) => graph.carry(sketch, carrier, expr),
            ExprKind::Apply(operator, arguments) => {
                let arguments = arguments.iter().map(|inner| self.carried(inner, operand, (sketch, carrier), graph));
                Expr::apply(operator.clone(), arguments.collect(), expr.span)
            }
            _ => expr.clone(),
        }
    }

    /// As [`Self::carried`], for a piece of `WHERE`. Each alternative of `operand` leaves out the tests that name an
    /// alias that it lacks.
    fn carried_test(&self, test: &Expr, operand: &Operand, to: (&Sketch, &str), graph: &mut Graph) -> Option<Expr> {
        let (span, named): (_, Names) = (test.span, self.named(test).intersection(&operand.aliases).cloned().collect());
        let absences = operand.alternatives.iter().map(|aliases| named.difference(aliases).cloned().collect::<Names>());
        let absences = absences.unique().sorted_by_key(|absent| std::cmp::Reverse(absent.len())).collect_vec();
        if let [absent] = &absences[..] {
            return Some(self.carried(&self.pruned(test, absent)?, operand, to, graph));
        }
        let (mut arms, holds) = (Vec::new(), Expr::leaf(ExprKind::Literal(true.into()), span));
        for (at, absent) in absences.iter().enumerate() {
            if at + 1 < absences.len() {
                let lacking = absent.iter().map(|alias| graph.lacks(to.0, to.1, alias, span));
                arms.push(Expr::apply(Operator::And, lacking.collect(), span));
            }
            arms.push(self.pruned(test, absent).map_or(holds.clone(), |test| self.carried(&test, operand, to, graph)));
        }
        Some(Expr::apply(Operator::Case, arms, span))
    }

    /// Adds an alias that reads what `original` does, and copies for it each of `tests` that names that.
    fn add_twin(&mut self, original: &Name, prefix: &str, role: Role, tests: &[Piece]) -> Lowered<Name> {
        let known = crate::analyze::branches::find_alias(original, &self.query.from)?;
        let name = Name { text: format!("{prefix} {}", original.text), span: original.span };
        let twin = self.add_alias(Alias { name, role, ..self.query.from[known].clone() })?;
        for test in tests.iter().filter(|test| self.named(&test.expr).contains(&original.text)).collect_vec() {
            let mut expr = test.expr.clone();
            expr.rewrite_paths(&mut |path| {
                if path[0].text == original.text {
                    path[0].text.clone_from(&twin.text);
                }
            });
            self.pieces.push(Piece { expr, copy_for: Some(twin.text.clone()) });
        }
        Ok(twin)
    }

    /// The tests that another instance of an operand must pass, in its place, to qualify.
    fn qualifying_tests(&self) -> Vec<Piece> {
        let is_test = |piece: &&Piece| match &piece.copy_for {
            None => self.is_simple(&piece.expr),
            Some(alias) => !self.is_guard(alias) && self.equality(piece).is_some(),
        };
        let (negated, listed) = (self.query.pattern.negated(), self.query.pattern.listed());
        let is_gap = |alias: &str| negated.contains(alias) || listed.contains(alias);
        let classes = self.linked_fields(is_gap);
        let fields = classes.iter().map(|class| class.iter().filter(|field| !self.is_guard(head(field))));
        let implied = fields.flat_map(|fields| fields.combinations(2)).map(|pair| equal(pair[0], pair[1]));
        self.pieces.iter().filter(is_test).cloned().chain(implied.map(|expr| Piece { expr, copy_for: None })).collect()
    }

    /// The steps of a `Seq`, with guards against other instances of its operands between each two.
    fn guarded(&mut self, steps: Vec<Pattern>, graph: &mut Graph) -> Lowered<Vec<Pattern>> {
        let is_operand = |step: &&Pattern| !matches!(step.kind, PatternKind::Gap(..));
        let (tests, mut guards) = (self.qualifying_tests(), Vec::new());
        for pattern in steps.iter().filter(is_operand).flat_map(alternatives) {
            let guard = match single(pattern) {
                Some(alias) => self.add_twin(alias, "other", Role::Guard { is_strict: false }, &tests)?,
                None => self.add_guard_of_part(&self.operand(pattern)?, &tests, graph)?,
            };
            guards.push(gap(guard, Cardinality::Absent, pattern.span));
        }
        let mut all: Vec<Pattern> = Vec::new();
        for step in &steps {
            if is_operand(&step) && all.iter().any(|earlier| is_operand(&earlier)) {
                all.extend(guards.iter().cloned());
            }
            all.push(step.clone());
        }
        Ok(all)
    }

    fn add_guard_of_part(&mut self, operand: &Operand, tests: &[Piece], graph: &mut Graph) -> Lowered<Name> {
        let sketch = Sketch::of_matches(self, operand);
        // Under `EXTENDED` the match's own instance could lie between itself and its neighbour.
        let guard = self.add_carrier(&sketch, Role::Guard { is_strict: true }, operand.pattern.span, graph)?;
        for test in tests {
            let named = self.named(&test.expr);
            let inner: Names = named.intersection(&operand.aliases).cloned().collect();
            if !inner.is_empty() && inner.len() < named.len() && inner.is_subset(&operand.plain) {
                let expr = self.carried_test(&test.expr, operand, (&sketch, &guard.text), graph);
                self.pieces.extend(expr.map(|expr| Piece { expr, copy_for: Some(guard.text.clone()) }));
            }
        }
        Ok(guard)
    }

    /// The operands of a lowered `Cou`: its list, its first event, and its last if that is another.
    fn run(&mut self, pattern: &Pattern, count: u64, graph: &mut Graph) -> Lowered<Vec<Pattern>> {
        let list = self.list(pattern, graph)?;
        if let Some(key) = self.query.group_by.iter().find(|key| self.named(key).contains(&list.text)) {
            let error = Diagnostic::error(key.span, "GROUP BY cannot split the list of a `Cou`");
            return Err(error.help("to count each key by itself, use PARTITION BY").into());
        }
        let is_test = |piece: &&Piece| piece.copy_for.is_none() && self.is_simple(&piece.expr);
        let tests: Vec<Piece> = self.pieces.iter().filter(is_test).cloned().collect();
        let mut parts = vec![gap(list.clone(), Cardinality::Exactly(count), pattern.span)];
        for prefix in ["first", "last"].into_iter().take(count as usize) {
            parts.push(plain(self.add_twin(&list, prefix, Role::End, &tests)?));
        }
        Ok(parts)
    }

    /// An alias of a stream that has one event at each time to which `into` delays an end of `pattern`.
    fn moment(&mut self, pattern: &Pattern, into: impl FnOnce(Name) -> Into, graph: &mut Graph) -> Lowered<Pattern> {
        let once = |stream| Into { exactly_once: true, ..into(stream) };
        let sketch = Sketch::of_last_events(self, &self.operand(pattern)?, once);
        graph.add(&sketch);
        let (name, stream) = (Name { text: "moment".into(), span: pattern.span }, sketch.stream().clone());
        Ok(plain(self.add_alias(Alias { name, stream, role: Role::Clock, clock: Some(Clock::Moment) })?))
    }

    /// How many periods of a `Per` fit in `WITHIN`.
    fn repeats(&self, period: Micros, span: Span) -> Lowered<u64> {
        let most = self.context.limit(Limit::Split) as u64;
        let (message, help) = match self.query.within.map(|within| (within.0 / period) as u64) {
            Some(count) if (1..=most).contains(&count) => return Ok(count),
            None => ("this pattern needs a WITHIN", "it says for how long `Per` repeats at most"),
            Some(0) => ("this period is longer than WITHIN", "`Per` repeats for at most WITHIN"),
            Some(_) => {
                let error = Diagnostic::past(Some(Limit::Split), span, format!("this repeats more than {most} times"));
                return Err(error.help("shorten WITHIN, or lengthen the period").into());
            }
        };
        Err(Diagnostic::error(span, message).help(help).into())
    }

    /// An alias of a timer that ticks at `value`: once, or at each time that a cron expression could name.
    fn time(&mut self, value: &Value, span: Span, graph: &mut Graph) -> Lowered<Pattern> {
        let zone = self.context.options.timezone.as_deref().unwrap_or("UTC");
        let text = value.as_text().filter(|text| text.split_whitespace().count() >= 5);
        let cron =
            text.map(|text| Cron::parse(text, zone)).transpose().map_err(|cause| Diagnostic::error(span, cause))?;
        let (name, period, start) = match &cron {
            Some(cron) => (format!("every {}", time::format_duration(cron.grain())), cron.grain(), None),
            None => (format!("at {}", value.to_text()), Timer::ONCE, Some((value.clone(), span))),
        };
        let stream = Name { text: format!("clock#{name}"), span };
        graph.add_timer(Timer { name: stream.clone(), period: (period, span), start });
        let name = Name { text: "time".into(), span };
        Ok(plain(self.add_alias(Alias { name, stream, role: Role::Clock, clock: Some(Clock::Time(cron)) })?))
    }
}

fn listed_twice(alias: &Name) -> Diagnostic {
    Diagnostic::error(alias.span, format!("`{}` is in a negated or listed pattern, and elsewhere too", alias.text))
        .help("give the stream a second alias in FROM")
}
