//! The lineage of an Esper row: the events of its tuple or, if it stands for a group, those in the group's window.

use super::super::bind::Binder;
use super::super::lineage::join;
use super::names::{Fields, Visible};
use crate::diagnostic::Span;
use crate::expr::Expr;
use crate::plan::reactor::{Computed, Total, TotalFunction};
use crate::planner::intern;
use crate::value::Type;

fn all_of(argument: Expr, is_sliding: bool) -> Total {
    Total { function: TotalFunction::Window, argument, filter: None, is_distinct: false, is_sliding, ty: Type::List }
}

impl Binder<'_> {
    /// The lineage of the events that are visible.
    pub(super) fn tuple_lineage(&mut self, span: Span) -> Expr {
        let events = self.frame().events.clone();
        join(events.iter().filter_map(|event| self.event_lineage(event, span)).collect())
    }

    fn event_lineage(&mut self, event: &Visible, span: Span) -> Option<Expr> {
        let alias = self.alias(event, None, span);
        let own = match &event.fields {
            Fields::Of(stream) => self.lineage_of(*stream, alias)?,
            Fields::Computed(fields) => Expr::field(alias, fields.iter().position(|f| f.is_lineage)?, Type::List),
        };
        Some(if event.is_array {
            self.computed(Computed::OverTag(event.tag, all_of(own, false)), Type::List)
        } else {
            own
        })
    }

    /// The lineage of a row that stands for a group. If its events never leave there is none, since it would grow
    /// without end.
    pub(super) fn group_lineage(&mut self, totals: &mut Vec<Total>, can_leave: bool, span: Span) -> Expr {
        let tuple = self.tuple_lineage(span);
        let total = can_leave.then(|| Computed::Total(intern(totals, all_of(tuple, true))));
        join(total.map(|total| self.computed(total, Type::List)).into_iter().collect())
    }
}
