//! What `get_state`, `set_state` and stateful closures remember for one query and partition.

use std::collections::BTreeMap;

use epl_compiler::Value;
use epl_compiler::expr::Function;
use epl_compiler::scalar::Outcome;
use smallvec::SmallVec;

use crate::data::key::{self, decode};
use crate::data::size::{Size, extrapolate};

#[derive(Clone, Debug, Default)]
pub(crate) struct UserState {
    entries: BTreeMap<SmallVec<[u8; 16]>, Value>,
    closures: BTreeMap<String, Value>,
}

/// Values, each under a key.
type Entries<K> = Vec<(K, Value)>;

impl UserState {
    pub fn new(entries: Entries<Value>, closures: Entries<String>) -> Self {
        let entries = entries.into_iter().map(|(name, value)| (key::of_values([name]), value));
        Self { entries: entries.collect(), closures: closures.into_iter().collect() }
    }

    /// What [`UserState::new`] takes.
    pub fn contents(&self) -> (Entries<Value>, Entries<String>) {
        let entries = self.entries.iter().map(|(name, value)| (decode::cells(name, 1).remove(0), value.clone()));
        (entries.collect(), self.closures.clone().into_iter().collect())
    }

    /// Null is never stored, so state that has been set back to null holds nothing.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.closures.is_empty()
    }

    pub(super) fn call(&mut self, function: &Function, arguments: &[Value]) -> Outcome {
        let key = |value: &Value| key::of_values([value]);
        match (function, arguments) {
            (Function::GetState, [name]) => Ok(self.entries.get(&key(name)).cloned().unwrap_or_default()),
            (Function::SetState, [name, Value::Null]) => {
                self.entries.remove(&key(name));
                Ok(Value::Null)
            }
            (Function::SetState, [name, value]) => {
                self.entries.insert(key(name), value.clone());
                Ok(value.clone())
            }
            (Function::User(closure), _) => {
                // The closure works on a copy, so that a call that fails leaves no trace.
                let mut state = self.closures.get(closure.name()).cloned().unwrap_or_default();
                let value = closure.call(&mut state, arguments)?;
                match state {
                    Value::Null => self.closures.remove(closure.name()),
                    state => self.closures.insert(closure.name().to_owned(), state),
                };
                Ok(value)
            }
            _ => unreachable!("{function:?} has no state"),
        }
    }
}

impl Size for UserState {
    fn heap(&self, sample: usize) -> usize {
        /// A map allocates room for about this many entries at once.
        const NODE: usize = 11;
        let entry = |value: &Value| size_of::<(Vec<u8>, Value)>() + value.heap(sample);
        let entries = extrapolate(2 * self.entries.len(), sample, self.entries.values().map(entry));
        let fixed = if self.is_empty() { 0 } else { NODE * entry(&Value::Null) };
        fixed + entries + self.closures.values().map(entry).sum::<usize>()
    }
}
