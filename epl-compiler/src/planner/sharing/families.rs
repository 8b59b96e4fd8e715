//! Finds the joins that can run as one, and plans that one.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::{Cohort, FEWEST, fill, group, take_constants};
use crate::expr::{Expr, ExprKind};
use crate::plan::{Check, Family, Feed, Join, Kernel, Lookup, NodeId, Plan, Probe, Search, Step};
use crate::value::{Type, Value};

struct Candidate<'a> {
    node: NodeId,
    feeds: Vec<&'a Feed>,
    template: Join,
    constants: Vec<Value>,
}

pub(super) fn find(plan: &Plan, cohort: &dyn Fn(NodeId) -> Cohort) -> BTreeMap<NodeId, Family> {
    // In the order in which they run, so that a leader comes before all that read its family's rows.
    let groups = plan.stages.iter().flat_map(|stage| &stage.groups);
    let candidates = groups.filter_map(|group| candidate(plan, *group.iter().exactly_one().ok()?));
    let alike = group(candidates, |candidate| {
        let feeds: Vec<_> = candidate.feeds.iter().map(|feed| (feed.stream, &feed.columns, &feed.route)).collect();
        format!("{:?}", (plan.nodes[candidate.node].stage, cohort(candidate.node).family, feeds, &candidate.template))
    });
    let mut families = BTreeMap::new();
    for members in alike.into_iter().filter(|members| members.len() > 1) {
        let variants = group(members, |member| {
            let filters = member.feeds.iter().map(|feed| &feed.filter).collect_vec();
            (filters, member.constants.clone(), cohort(member.node).variant)
        });
        // One that began later may lack an event that was delayed before then, by any length of time.
        let is_mixed = !variants.iter().map(|variant| cohort(variant[0].node).variant).all_equal();
        let may_differ = |feed: &Feed| is_mixed && plan.streams[feed.stream].is_written;
        if variants.len() >= FEWEST {
            families.insert(variants[0][0].node, family(&variants, &may_differ));
        } else {
            let twins = variants.chunks(1).filter(|variant| variant[0].len() > 1);
            families.extend(twins.map(|variant| (variant[0][0].node, family(variant, &|_| false))));
        }
    }
    families
}

/// A join in a cycle keeps its own clock. One that reads a timer makes only the ticks near its own events.
fn candidate(plan: &Plan, node: NodeId) -> Option<Candidate<'_>> {
    let Kernel::Join(join) = &plan.nodes[node].kernel else { return None };
    let feeds = plan.nodes[node].feeds.iter().map(|&feed| &plan.feeds[feed]).collect_vec();
    let is_alone = join.searches.is_empty()
        || plan.nodes[node].writers.iter().any(|writer| writer.0 == node)
        || feeds.iter().any(|feed| plan.streams[feed.stream].ticks.is_some());
    (!is_alone).then(|| {
        let mut template = Join { aliases: vec![String::new(); join.aliases.len()], statement: 0, ..join.clone() };
        let constants = take_constants(template.searches.iter_mut().flat_map(expressions));
        Candidate { node, feeds, template, constants }
    })
}

fn steps(search: &mut Search) -> impl Iterator<Item = &mut Step> {
    search.steps.iter_mut().chain(&mut search.serial).chain(&mut search.finish)
}

/// The conditions and the row of a search.
fn expressions(search: &mut Search) -> impl Iterator<Item = &mut Expr> {
    let checks = search.steps.iter_mut().chain(&mut search.serial).flat_map(|step| match step {
        Step::Bind(_) => &mut [],
        Step::Check(check) => std::slice::from_mut(check),
        Step::Collect(collect) => &mut collect.qualifiers[..],
    });
    let conditions =
        checks.filter_map(|check| if let Check::Condition(condition) = check { Some(condition) } else { None });
    conditions.chain(&mut search.select)
}

/// `may_differ` tells the feeds whose tables cannot be held once, even if all the variants filter them alike.
fn family(variants: &[Vec<Candidate<'_>>], may_differ: &dyn Fn(&Feed) -> bool) -> Family {
    let (leader, firsts) = (&variants[0][0], variants.iter().map(|variant| &variant[0]));
    let (mut join, rows) = (leader.template.clone(), firsts.clone().map(|first| &first.constants[..]).collect_vec());
    let trigger_table = |search: &Search| search.tables[search.trigger].expect("the trigger has a table");
    let is_trigger = |table| leader.template.searches.iter().any(|search| trigger_table(search) == table);
    // An error has to be reported for each variant.
    let is_common = |table: usize| {
        let feed = leader.feeds[table];
        !is_trigger(table)
            && !may_differ(feed)
            && firsts.clone().all(|first| first.feeds[table].filter == feed.filter)
            && !feed.filter.iter().chain(&feed.columns).any(Expr::can_fail)
    };
    for (at, table) in join.tables.iter_mut().enumerate() {
        table.variant = (!is_common(at)).then_some(leader.feeds[at].columns.len());
        table.indexes.iter_mut().for_each(|key| key.extend(table.variant));
    }

    let numbers = (0..variants.len() as i64).map(Value::Int).collect();
    let (mut constants, mut next) = (vec![(Type::Int, numbers)], 0);
    for search in &mut join.searches {
        let (trigger, first) = (search.trigger, leader.feeds[trigger_table(search)].columns.len());
        fill(expressions(search), &rows, &mut next, &mut constants, |at| ExprKind::Field(trigger, first + at));
        let (variant, table_of) = (Expr::field(trigger, first, Type::Int), search.tables.clone());
        let is_tagged = |alias: usize| table_of[alias].is_some_and(|table| join.tables[table].variant.is_some());
        for step in steps(search) {
            let Lookup { alias, probe, .. } = match step {
                Step::Bind(lookup) => lookup,
                Step::Collect(collect) => &mut collect.lookup,
                Step::Check(_) => continue,
            };
            let key = match probe {
                Probe::All if !is_tagged(*alias) => continue,
                Probe::SameAs(other, _) if is_tagged(*other) == is_tagged(*alias) => continue,
                Probe::SameAs(other, index) => {
                    let table = table_of[*other].expect("a bound alias has a table");
                    let field = |&column: &usize| Expr::field(*other, column, leader.feeds[table].columns[column].ty);
                    leader.template.tables[table].indexes[*index].iter().map(field).collect()
                }
                Probe::Key(key) => std::mem::take(key),
                Probe::All => Vec::new(),
            };
            *probe = Probe::Key(key.into_iter().chain(is_tagged(*alias).then(|| variant.clone())).collect());
        }
        search.partition.push((trigger, first));
        search.select.push(variant);
    }
    join.columns.push(Type::Int);
    let width = |table| if is_trigger(table) { constants.len() } else { usize::from(!is_common(table)) };
    let widths = (0..join.tables.len()).map(width).collect();
    let variants = variants.iter().map(|variant| variant.iter().map(|member| member.node).collect()).collect();
    Family { join, variants, constants, widths }
}
