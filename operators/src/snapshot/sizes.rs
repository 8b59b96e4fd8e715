//! How much of a snapshot each query accounts for.

use std::collections::BTreeMap;

use super::Snapshot;

impl Snapshot {
    /// The bytes of state of each query, as stored. What several queries share is divided evenly among them. A stream
    /// that drops duplicates is listed too.
    pub fn state_sizes(&self) -> BTreeMap<&str, u64> {
        let mut by_node = vec![0.0; self.labels.len()];
        for record in &self.share.records {
            record.nodes.iter().for_each(|&node| by_node[node] += record.size() as f64 / record.nodes.len() as f64);
        }
        let mut sizes = BTreeMap::new();
        for (label, bytes) in self.labels.iter().zip(by_node) {
            let each = (bytes / label.holders.len() as f64).ceil() as u64;
            label.holders.iter().for_each(|holder| *sizes.entry(&*holder.name).or_default() += each);
        }
        sizes
    }
}
