//! The rows that one reaction gives.

use epl_compiler::Value;

use super::tuple::Env;

/// They lie end to end, so that a row needs no memory of its own.
#[derive(Default)]
pub(super) struct Given {
    values: Vec<Value>,
    /// For each row, whether it has left.
    have_left: Vec<bool>,
}

impl Given {
    pub fn len(&self) -> usize {
        self.have_left.len()
    }

    pub fn is_empty(&self) -> bool {
        self.have_left.is_empty()
    }

    /// Adds the row that the statement selects in `env`, unless that fails.
    pub fn select(&mut self, env: Env<'_>, has_left: bool) {
        let first = self.values.len();
        let is_sound = env.facts.soundly(|| {
            self.values.extend(env.facts.plan.select.iter().map(|expr| env.value(expr)));
            if self.values[first..].iter().any(|value| matches!(value, Value::Double(double) if !double.is_finite())) {
                env.facts.settle(Err("a result is infinite or not a number".into()));
            }
        });
        match is_sound {
            Some(()) => self.have_left.push(has_left),
            None => self.values.truncate(first),
        }
    }

    /// Gives up each row, with whether it has left.
    #[inline]
    pub fn drain(&mut self, width: usize, mut take: impl FnMut(&[Value], bool)) {
        for (at, &has_left) in self.have_left.iter().enumerate() {
            take(&self.values[at * width..][..width], has_left);
        }
        self.values.clear();
        self.have_left.clear();
    }
}
