//! Shares a branch's work between workers, so that each match is found on exactly one.

use super::keys::{Conditions, Key, is_per_event};
use crate::analyze::Branch;
use crate::expr::Expr;
use crate::plan::{AliasId, AliasSet};

pub(super) enum Routing {
    /// A match is one event, which is handled where it is.
    Stay,
    /// The matches must be seen in one order.
    Single,
    /// The events of these aliases go to the owner of their key. Those of the others go everywhere.
    Keyed(Vec<(AliasId, Vec<Expr>)>),
    /// The triggers are shared out, and the other events go everywhere.
    Spread,
}

impl Routing {
    /// `ticks` are the aliases that read timers, which every worker has without any sending.
    pub fn choose(branch: &Branch, conditions: &Conditions, ticks: AliasSet, is_serial: bool) -> Self {
        let aliases = branch.shape.aliases();
        let sent = aliases.minus(ticks);
        if is_serial {
            let partition: Vec<&Key> = conditions.keys.iter().filter(|key| key.is_partition).collect();
            return if partition.is_empty() { Self::Single } else { Self::by(&partition, partition[0].aliases()) };
        }
        if aliases.len() == 1 {
            return if sent.is_empty() { Self::Single } else { Self::Stay };
        }
        // Groups are independent of each other, and a list with no events has none.
        if let Some((alias, keys)) = &branch.group_by
            && sent.only() == Some(*alias)
            && keys.iter().all(|key| is_per_event(key) && key.aliases().only() == Some(*alias))
        {
            return Self::Keyed(vec![(*alias, keys.clone())]);
        }
        let reach = |key: &Key| key.aliases().intersection(sent).len();
        match conditions.keys.iter().rev().max_by_key(|key| reach(key)) {
            Some(widest) => {
                let keys: Vec<&Key> =
                    conditions.keys.iter().filter(|key| widest.aliases().is_subset(key.aliases())).collect();
                Self::by(&keys, widest.aliases())
            }
            None => Self::Spread,
        }
    }

    fn by(keys: &[&Key], aliases: AliasSet) -> Self {
        let terms = |alias| keys.iter().filter_map(|key| key.term(alias).cloned()).collect();
        Self::Keyed(aliases.iter().map(|alias| (alias, terms(alias))).collect())
    }

    /// For each part of the key, the columns of `select` that equal it.
    pub fn key_columns(&self, branch: &Branch) -> super::KeyColumns {
        let Self::Keyed(keys) = self else { return None };
        let columns = |part: usize| {
            let is_part = |column: &usize| keys.iter().any(|(_, key)| key[part] == branch.select[*column]);
            (0..branch.select.len()).filter(is_part).collect()
        };
        Some((0..keys[0].1.len()).map(columns).collect())
    }
}
