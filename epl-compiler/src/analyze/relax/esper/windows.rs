//! The probes of data windows.

use super::{Relaxer, constant_count};
use crate::analyze::relax::terms::{list, literal};
use crate::analyze::relax::{Batching, Clause, GROUP, Gate, Obstacle, Trial, add_columns};
use crate::syntax::ast::{Expr, ExprKind, Name};
use crate::syntax::esper::ast::{Argument, From, Select};

/// The shortest window that is tried in place of one that keeps few events, and how many times longer it is at least.
const ROOMY: (u64, u64) = (100, 10);

/// The window of `from` that holds events, which is its last, with its name in lower case.
fn data_window(from: &From) -> Option<(String, &[Argument])> {
    from.windows.last().map(|(name, arguments)| (name.text.to_lowercase(), &arguments[..]))
}

fn data_window_mut(select: &mut Select, from: usize) -> &mut (Name, Vec<Argument>) {
    select.from[from].windows.last_mut().expect("it has a window")
}

impl Relaxer<'_> {
    pub(super) fn windows(&self) -> Vec<Trial> {
        (0..self.base.select.from.len()).filter_map(|at| self.window(at)).collect()
    }

    /// A window is an obstacle where it turns events away, or keeps them from meeting.
    fn window(&self, at: usize) -> Option<Trial> {
        let select = &self.base.select;
        let needs_several = select.from.len() > 1 || select.having.is_some() || select.recognize.is_some();
        let (name, arguments) =
            data_window(&select.from[at]).filter(|it| needs_several || it.0.starts_with("first"))?;
        let widened = |name: &str, period: usize| {
            let name = self.window_name(name, at);
            self.widened(name, &arguments[period], move |select, wider| data_window_mut(select, at).1[period] = wider)
        };
        let length = match &*name {
            "time" => return widened("#time({})", 0),
            "time_batch" => return widened("#time_batch({})", 0),
            "ext_timed" => return widened("#ext_timed(..., {})", 1),
            "length" | "firstlength" => constant_count(&arguments[0].parts[0].0)?,
            "lastevent" | "firstevent" | "unique" | "firstunique" => 1,
            _ => return None,
        };
        let (longer, span) = (length.saturating_mul(ROOMY.1).clamp(ROOMY.0, u32::MAX.into()), select.from[at].span);
        let argument = Argument { parts: vec![(literal(longer as i64, span), None)], span };
        let base = self
            .changed(|select| *data_window_mut(select, at) = (Name { text: "length".into(), span }, vec![argument]));
        let (obstacle, clause) = (Some(Obstacle::Window(longer)), self.window_clause(at));
        Some(Trial { obstacle, clause, may_shift: true, ..base })
    }

    /// The two windows of a join may be written alike, so each is named with its side.
    fn window_name(&self, text: &str, at: usize) -> String {
        let side = self.readers.iter().find(|reader| reader.way.0 == at && self.base.select.from.len() > 1);
        side.map_or(text.into(), |side| format!("{text} for {}", side.label))
    }

    fn window_clause(&self, at: usize) -> Option<Clause> {
        let (name, arguments) = self.base.select.from[at].windows.last()?;
        let all = arguments.first().zip(arguments.last()).map(|(first, last)| first.span.to(last.span));
        let arguments = all.map(|span| format!("({})", self.setting.text(span))).unwrap_or_default();
        Some(self.setting.clause_called(self.window_name(&format!("#{}{arguments}", name.text), at), name.span))
    }

    pub(super) fn batchings(&self) -> Vec<Batching> {
        (0..self.base.select.from.len()).filter_map(|at| self.batching(at)).collect()
    }

    fn batching(&self, at: usize) -> Option<Batching> {
        let from = &self.base.select.from[at];
        let (_, arguments) = data_window(from).filter(|window| window.0 == "length_batch")?;
        let (size, span) = (constant_count(&arguments[0].parts[0].0)?, from.span);
        let of_context = (1..=self.context.map_or(0, |context| context.parts[0].0.len())).map(|number| {
            let path = ["context".into(), format!("key{number}")].map(|text| Name { text, span });
            Expr::leaf(ExprKind::Path(path.into()), span)
        });
        let of_groups =
            from.windows.iter().rev().skip(1).flat_map(|window| &window.1).map(|key| key.parts[0].0.clone());
        let keys: Vec<Expr> = of_context.chain(of_groups).collect();
        let [before, after] = [Vec::new(), from.windows.clone()].map(|windows| {
            let mut trial = self.changed(|select| *select = self.select_all(From { windows, ..from.clone() }));
            add_columns(&mut trial.probe, (!keys.is_empty()).then(|| (GROUP.into(), list(keys.clone(), span))));
            trial
        });
        Some(Batching { clause: self.window_clause(at)?, size, gate: Gate { before, after } })
    }
}
