//! Diagnostics as data, for an editor to show in place.

use super::{Diagnostic, Diagnostics};
use crate::editor::{Offsets, Remark};

impl Diagnostics {
    /// Those that are shown. Only those in the first source have a place.
    pub fn remarks(&self) -> Vec<Remark> {
        let offsets = Offsets::new(self.sources.first().map_or("", |source| &source.text));
        let remark = |Diagnostic { span, is_error, message, label, help, .. }: &Diagnostic| {
            let elsewhere = (span.source > 0).then(|| format!("in {}", self.sources[span.source].name));
            let notes = [label].into_iter().chain(help).filter(|note| !note.is_empty()).cloned();
            Remark {
                place: (span.source == 0).then(|| offsets.place(span.start..span.end)),
                is_error: *is_error,
                message: message.clone(),
                notes: notes.chain(elsewhere).collect(),
            }
        };
        self.list.iter().take(Self::SHOWN).map(remark).collect()
    }
}
