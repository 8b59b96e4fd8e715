//! What `get_state`, `set_state` and stateful closures remember for one query and partition.

use std::collections::BTreeMap;

use epl_compiler::Value;
use epl_compiler::expr::Function;
use epl_compiler::scalar::Outcome;
use serde::{Deserialize, Serialize};

use crate::data::key;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct UserState {
    entries: BTreeMap<Vec<u8>, Value>,
    closures: BTreeMap<String, Value>,
}

impl UserState {
    /// Null is never stored, so state that has been set back to null holds nothing.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.closures.is_empty()
    }

    pub(super) fn call(&mut self, function: &Function, arguments: &[Value]) -> Outcome {
        let key = |value| {
            let mut bytes = Vec::new();
            key::encode(value, &mut bytes);
            bytes
        };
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
