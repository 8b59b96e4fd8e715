//! Binds an Esper pattern. An operand sees the tags of the operands before it in a `->`.

use super::super::bind::Binder;
use super::names::Visible;
use super::sources::conjunction;
use crate::diagnostic::{Diagnostic, Span};
use crate::plan::Cron;
use crate::plan::reactor::{EventFilter, PatternNode, PatternOperator};
use crate::syntax::ast::Name;
use crate::syntax::esper::ast::{Argument, CronTerm, Filtered, Pattern, PatternKind};
use crate::time;
use crate::value::{Type, Value};

#[derive(Default)]
struct Builder {
    nodes: Vec<PatternNode>,
    /// Every tag so far, with where it is first given.
    tags: Vec<(Visible, Span)>,
}

/// Whether the node matches as it starts, through a timer of no length.
fn takes_no_time(nodes: &[PatternNode], at: usize) -> bool {
    let PatternNode { operator, children, .. } = &nodes[at];
    let is_instant = |&child: &usize| takes_no_time(nodes, child);
    let mut awaited =
        children.iter().filter(|&&child| !matches!(nodes[child].operator, PatternOperator::Not)).peekable();
    match operator {
        PatternOperator::Interval(period) => period.as_literal().and_then(Value::as_double).is_some_and(|p| p < 1.0),
        PatternOperator::And | PatternOperator::FollowedBy => awaited.peek().is_some() && awaited.all(is_instant),
        PatternOperator::Or => children.iter().any(is_instant),
        PatternOperator::Repeat(..) | PatternOperator::Within(..) => children.last().is_some_and(is_instant),
        _ => false,
    }
}

impl Binder<'_> {
    /// The nodes of `pattern`, root first, and its tags.
    pub fn event_pattern(&mut self, pattern: &Pattern) -> (Vec<PatternNode>, Vec<Visible>) {
        let mut builder = Builder::default();
        let tags = self.pattern_node(pattern, 0, &[], &mut builder);
        (builder.nodes, tags)
    }

    /// Adds the nodes of `pattern`, which can read the tags `earlier`. Returns the tags that it gives.
    fn pattern_node(
        &mut self,
        pattern: &Pattern,
        position: usize,
        earlier: &[Visible],
        builder: &mut Builder,
    ) -> Vec<Visible> {
        let index = builder.nodes.len();
        builder.nodes.push(PatternNode { operator: PatternOperator::Not, children: Vec::new(), position });
        let mut given: Vec<Visible> = Vec::new();
        for (position, child) in pattern.children.iter().enumerate() {
            let child_index = builder.nodes.len();
            builder.nodes[index].children.push(child_index);
            // The operands of `and` and `or` may name each other's tags, which are then null.
            let is_terminator = matches!(pattern.kind, PatternKind::Repeat { .. });
            let visible = [if is_terminator { &[][..] } else { &given }, earlier].concat();
            for tag in self.pattern_node(child, position, &visible, builder) {
                let is_repeated = matches!(pattern.kind, PatternKind::Repeat { .. }) && position == 0;
                given.retain(|known| known.tag != tag.tag);
                given.push(Visible { is_array: tag.is_array || is_repeated, ..tag });
            }
        }
        let all = [&given, earlier].concat();
        builder.nodes[index].operator = match &pattern.kind {
            PatternKind::Event(name, filtered) => {
                let tag = name.as_ref().map(|name| self.tag_named(name, filtered, builder));
                let filter = self.within(earlier.to_vec(), |binder| binder.event_filter(tag.as_ref(), filtered));
                given.extend(tag);
                PatternOperator::Event(filter)
            }
            PatternKind::Interval(period) => {
                PatternOperator::Interval(self.within(all, |binder| binder.period(period)))
            }
            PatternKind::At(fields, zone) => PatternOperator::At(self.cron(fields, zone.as_ref(), pattern.span)),
            PatternKind::Every(keys) if keys.is_empty() => PatternOperator::Every,
            PatternKind::Every(keys) => self.within(all, |binder| binder.every_distinct(keys)),
            PatternKind::Not => PatternOperator::Not,
            PatternKind::And => PatternOperator::And,
            PatternKind::Or => PatternOperator::Or,
            PatternKind::FollowedBy => PatternOperator::FollowedBy,
            PatternKind::Repeat { least, most } => {
                let [least, most] =
                    [least, most].map(|bound| bound.as_ref().map(|bound| self.constant_count(bound, u32::MAX.into())));
                let is_exact = least.is_some() && least == most;
                if most.is_some_and(|most| most < least.unwrap_or(1).max(1))
                    || (pattern.children.len() == 1 && !is_exact)
                {
                    self.report(Diagnostic::error(
                        pattern.span,
                        "expected a count such as `[3]`, or a rising range with `until`",
                    ));
                }
                PatternOperator::Repeat(least.unwrap_or(0), most)
            }
            PatternKind::Within(period, most) => {
                let most = most.as_ref().map(|most| self.constant_count(&most.parts[0].0, u32::MAX.into()));
                PatternOperator::Within(self.within(earlier.to_vec(), |binder| binder.period(period)), most)
            }
            PatternKind::While(condition) => {
                PatternOperator::While(self.within(all, |binder| binder.bind_condition(condition)))
            }
        };
        let restarts = matches!(
            (&pattern.kind, pattern.children.len()),
            (PatternKind::Every(_), _) | (PatternKind::Repeat { .. }, 2)
        );
        if restarts && takes_no_time(&builder.nodes, index + 1) {
            let error = Diagnostic::error(pattern.span, "this would match again and again, with no time passing");
            self.report(error.help("give `timer:interval` a period that is more than zero"));
        }
        given
    }

    /// A tag may be given twice, as in `a=A or a=A(...)`, if both are of one stream.
    fn tag_named(&mut self, name: &Name, filtered: &Filtered, builder: &mut Builder) -> Visible {
        let stream = self.stream_named(&filtered.stream);
        if let Some((known, first)) = builder.tags.iter().find(|tag| tag.0.name == name.text) {
            if !matches!(known.fields, super::names::Fields::Of(other) if other == stream) {
                self.report(Diagnostic::duplicate("tag", &name.text, name.span, *first));
            }
            return known.clone();
        }
        let tag = Visible { is_implicit: false, ..Visible::new(&name.text, self.new_tag(), stream) };
        builder.tags.push((tag.clone(), name.span));
        tag
    }

    fn event_filter(&mut self, tag: Option<&Visible>, filtered: &Filtered) -> EventFilter {
        // All filters of one stream read their event under one tag, which no other tag can equal.
        let stream = self.stream_named(&filtered.stream);
        let own_tag = u32::MAX - stream as u32;
        let own = Visible::new(tag.map_or(&filtered.stream.text, |tag| &tag.name), own_tag, stream);
        let (tap, rest) = self.filter(filtered, vec![own]);
        let is_range =
            |(own, comparison, other): &(crate::expr::Expr, crate::scalar::Comparison, crate::expr::Expr)| {
                !comparison.is_equality()
                    && own.ty.fits(Type::Double)
                    && other.ty.fits(Type::Double)
                    && [own.ty, other.ty] != [Type::Any; 2]
            };
        let range = self.correlations(&rest, own_tag).into_iter().find(is_range);
        let keys = self.equalities(&rest, own_tag);
        EventFilter {
            tap: self.tap(tap),
            tag: tag.map(|tag| tag.tag),
            own_tag,
            condition: conjunction(rest),
            keys,
            range,
        }
    }

    fn every_distinct(&mut self, arguments: &[Argument]) -> PatternOperator {
        let is_period = |last: &Argument| {
            last.parts[0].1.is_some() || matches!(last.parts[0].0.kind, crate::syntax::ast::ExprKind::Literal(_))
        };
        match arguments {
            [keys @ .., period] if !keys.is_empty() && is_period(period) => {
                PatternOperator::EveryDistinct(self.keys(keys), Some(self.constant_period(period)))
            }
            keys => PatternOperator::EveryDistinct(self.keys(keys), None),
        }
    }

    fn cron(&mut self, fields: &[Vec<CronTerm>], zone: Option<&Name>, span: Span) -> Cron {
        if !(5..=6).contains(&fields.len()) {
            self.report(Diagnostic::error(
                span,
                "`timer:at` takes minutes, hours, days, months, weekdays and, if you like, seconds",
            ));
        }
        let mut sets = [0, 0, 0, 0, 0, 1];
        for ((set, terms), (name, least, greatest)) in sets.iter_mut().zip(fields).zip(Cron::FIELDS) {
            let has = |value: &u64| {
                terms.iter().any(|term| match *term {
                    CronTerm::MultiplesOf(step) => value.is_multiple_of(step.max(1)),
                    CronTerm::Range(low, high, _) => (low..=high).contains(value),
                })
            };
            *set = (least..=greatest).filter(has).fold(0, |set, value| set | 1 << value);
            for term in terms {
                if let CronTerm::Range(low, high, span) = *term
                    && (low < least || high > greatest || low > high)
                {
                    self.report(Diagnostic::error(span, format!("a {name} is from {least} to {greatest}")));
                }
            }
        }
        if let Some((name, Err(cause))) = zone.map(|name| (name, time::parse_zone(&name.text))) {
            self.report(Diagnostic::error(name.span, cause));
        }
        let default = || self.context.options.timezone.clone().unwrap_or("UTC".into());
        Cron { sets, zone: zone.map_or_else(default, |name| name.text.clone()) }
    }
}
