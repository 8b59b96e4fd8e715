//! Groups the filters of each stream by template, and indexes the constants of their equalities and ranges.
//!
//! Only the conditions before the first that can fail are looked up, so the same events meet the same errors.

use std::collections::{BTreeMap, HashMap};

use itertools::Itertools;

use super::{FEWEST, fill, group, take_constants};
use crate::expr::{Expr, ExprKind, Function};
use crate::plan::{Family, FeedId, Kernel, Member, NodeId, Plan, Selector, SharedScan, StreamId};
use crate::scalar::Comparison;
use crate::value::{Type, Value};

/// All that the filters of a selector have in common.
#[derive(Debug, Default)]
struct Template {
    key: Vec<Expr>,
    expected: Option<Type>,
    range: Option<Expr>,
    filter: Vec<Expr>,
}

struct Filter {
    template: Template,
    constants: Vec<Value>,
    member: Member,
    /// Whether its events need a variant's number, which only a selector gives them.
    is_tagged: bool,
}

pub(super) fn find(plan: &Plan, families: &BTreeMap<NodeId, Family>) -> BTreeMap<StreamId, SharedScan> {
    // For each node of a family: its leader, and its variant if it is the first node of that.
    let mut seats = HashMap::new();
    for (&leader, family) in families {
        for (variant, nodes) in (0..).zip(&family.variants) {
            seats.extend(nodes.iter().map(|&node| (node, (leader, (node == nodes[0]).then_some(variant)))));
        }
    }
    let mut scans = BTreeMap::new();
    for (id, stream) in plan.streams.iter().enumerate().filter(|(_, stream)| stream.ticks.is_none()) {
        let (mut scan, mut filters) = (SharedScan::default(), Vec::new());
        for &feed in &stream.readers {
            let (node, conditions) = (plan.feeds[feed].node, &plan.feeds[feed].filter);
            let table = feed - plan.nodes[node].feeds[0];
            match seats.get(&node) {
                Some(&(leader, Some(variant))) if families[&leader].widths[table] > 0 => {
                    filters.push(Filter::new(conditions, plan.nodes[leader].feeds[table], Some(variant)));
                }
                Some(&(leader, _)) => scan.unshared.extend((node == leader).then_some(feed)),
                // Other kernels may write the stream that they read, and must not get those events twice.
                None if stream.is_written && !matches!(plan.nodes[node].kernel, Kernel::Join(_)) => {
                    scan.unshared.push(feed)
                }
                None => filters.push(Filter::new(conditions, feed, None)),
            }
        }
        for mut alike in group(filters, |filter| {
            (plan.is_urgent(plan.feeds[filter.member.feed].node), format!("{:?}", filter.template))
        }) {
            let Template { key, range, .. } = &alike[0].template;
            if alike.len() < FEWEST || (key.is_empty() && range.is_none()) {
                scan.unshared.extend(alike.extract_if(.., |filter| !filter.is_tagged).map(|filter| filter.member.feed));
            }
            scan.selectors.extend((!alike.is_empty()).then(|| selector(alike)));
        }
        if scan.unshared.len() < stream.readers.len() {
            scans.insert(id, scan);
        }
    }
    scans
}

fn selector(mut filters: Vec<Filter>) -> Selector {
    let Template { key, expected, range, mut filter } = std::mem::take(&mut filters[0].template);
    let (rows, mut constants) = (filters.iter().map(|filter| &filter.constants[..]).collect_vec(), Vec::new());
    fill(&mut filter, &rows, &mut 0, &mut constants, |at| ExprKind::Field(1, at));
    let members = filters.into_iter().map(|filter| filter.member).collect();
    Selector { key, expected, range, filter, constants, members }
}

impl Filter {
    fn new(conditions: &[Expr], feed: FeedId, variant: Option<u32>) -> Self {
        let (keys, range) = (vec![Vec::new()], (f64::NEG_INFINITY, f64::INFINITY));
        let mut member = Member { feed, variant: variant.unwrap_or(0), keys, range };
        let mut template = Template::default();
        let (safe, rest) = conditions.split_at(conditions.iter().take_while(|condition| !condition.can_fail()).count());
        for condition in safe {
            // Two lists of choices would multiply.
            match choices(condition).filter(|(_, values)| values.len() == 1 || member.keys.len() == 1) {
                Some((value, choices)) => member.add_key(&mut template, value, &choices),
                None => template.filter.push(condition.clone()),
            }
        }
        let dynamic = rest.first().and_then(against_constant).filter(|(comparison, value, constant)| {
            *comparison == Comparison::Equal && value.ty == Type::Any && !value.can_fail() && is_scalar(constant.ty())
        });
        if let Some((_, value, constant)) = dynamic.filter(|_| template.key.is_empty()) {
            member.add_key(&mut template, value, &[constant]);
            template.expected = Some(constant.ty());
        } else {
            safe.iter().for_each(|condition| member.narrow(&mut template.range, condition));
        }
        template.filter.extend_from_slice(rest);
        Self { constants: take_constants(&mut template.filter), template, member, is_tagged: variant.is_some() }
    }
}

impl Member {
    fn add_key(&mut self, template: &mut Template, value: &Expr, choices: &[&Value]) {
        template.key.push(value.clone());
        let longer = |(key, &choice): (&Vec<Value>, &&Value)| key.iter().chain([choice]).cloned().collect();
        self.keys = self.keys.iter().cartesian_product(choices).map(longer).collect();
    }

    /// Takes the bounds that `condition` puts on `ranged`, or on any number if there is none yet. They may be too
    /// wide, since the condition is still tested.
    fn narrow(&mut self, ranged: &mut Option<Expr>, condition: &Expr) {
        if let ExprKind::Call(Function::And, parts) = &condition.kind {
            return parts.iter().for_each(|part| self.narrow(ranged, part));
        }
        let Some((comparison, value, constant)) = against_constant(condition) else { return };
        let Some(bound) = constant.as_double().filter(|_| value.ty.is_number() && !comparison.is_equality()) else {
            return;
        };
        match comparison {
            _ if ranged.get_or_insert_with(|| value.clone()) != value => {}
            Comparison::Less | Comparison::LessOrEqual => self.range.1 = self.range.1.min(bound),
            _ => self.range.0 = self.range.0.max(bound),
        }
    }
}

fn is_scalar(ty: Type) -> bool {
    matches!(ty, Type::Boolean | Type::Int | Type::Double | Type::Text)
}

/// The parts of a comparison of a value with a constant, in that order.
fn against_constant(condition: &Expr) -> Option<(Comparison, &Expr, &Value)> {
    let (comparison, a, b) = condition.as_comparison()?;
    (b.as_literal().map(|constant| (comparison, a, constant)))
        .or_else(|| Some((comparison.flipped(), b, a.as_literal()?)))
}

/// A value and some constants, if `condition` holds exactly when it equals one of them.
fn choices(condition: &Expr) -> Option<(&Expr, Vec<&Value>)> {
    let (value, constants) = match &condition.kind {
        ExprKind::Call(Function::In(constants), arguments) => (&arguments[0], constants.iter().collect()),
        ExprKind::Call(Function::Or, parts) => {
            let parts: Vec<_> = parts.iter().map(choices).collect::<Option<_>>()?;
            let value = parts.iter().map(|part| part.0).all_equal_value().ok()?;
            (value, parts.into_iter().flat_map(|part| part.1).collect())
        }
        _ => against_constant(condition).filter(|parts| parts.0 == Comparison::Equal).map(|(_, a, b)| (a, vec![b]))?,
    };
    is_scalar(value.ty).then_some((value, constants))
}
