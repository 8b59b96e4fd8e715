//! One worker's dataflow: the plan, and the ways from it to the sinks, the problems and the keeper.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::{Result, anyhow};
use serde::{Deserialize, Serialize};
use timely::ExchangeData;
use timely::dataflow::operators::vec::Map;
use timely::dataflow::operators::{Concatenate, Exchange, Inspect, Probe};
use timely::dataflow::{InputHandleVec, ProbeHandle, Scope, StreamVec};
use timely_epl::data::Batch;
use timely_epl::plan::{Kernel, Node};
use timely_epl::{Notice, Progress, Recovery, Request, RunPlan};

use super::control::Control;
use super::feed::Inlet;
use super::keeper::Receipt;
use super::{Intake, QueryStopped, Shared, lock};
use crate::problems::Problem;

/// What the first worker of each process is told, besides rows.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum News {
    /// A problem, to be reported when progress has passed that timestamp.
    Problem(Progress, Problem),
    Receipt(Receipt),
    /// The clock has been stopped at this item's timestamp.
    Suspended,
}

impl Shared {
    /// Builds the dataflow. The probe shows how far everything has been written.
    pub(super) fn render(
        self: &Arc<Self>,
        scope: Scope<'_, Progress>,
        inlets: &mut [Inlet],
        report: &mut InputHandleVec<Progress, Intake>,
        control: Option<&mut Control>,
    ) -> Result<ProbeHandle<Progress>> {
        let (events, mut news): (Vec<_>, Vec<_>) =
            inlets.iter_mut().map(|inlet| (inlet.events.to_stream(scope), inlet.news.to_stream(scope))).unzip();
        let (mut events, mut requests) = (scope.concatenate(events), None);
        if let Some(control) = control {
            events = events.probe_with(&control.events);
            requests = control.requests.as_mut().map(|requests| requests.to_stream(scope));
            let suspensions = |request| (request == Request::Suspend).then_some(News::Suspended);
            news.extend(requests.clone().map(|requests| requests.flat_map(suspensions)));
        }
        let resume = lock(&self.resumes).pop();
        let outputs = events.run_plan_with(&self.plan, self.until, Recovery { requests, resume: resume.as_deref() })?;
        let first_worker = scope.index() - scope.index() % self.workers;
        let probe = ProbeHandle::new();
        if let Some(formats) = &self.formats {
            let goes_ahead: Arc<[bool]> = formats.urgent_sinks(&self.plan).into();
            for (is_urgent, matches) in [(true, outputs.urgent), (false, Some(outputs.matches))] {
                let Some(matches) = matches else { continue };
                let (formats, goes_ahead, shared) = (formats.clone(), goes_ahead.clone(), self.clone());
                let lines = matches.flat_map(move |matches| {
                    let by_sink = matches.split_by(|query| formats.routing.by_query[query]).into_iter();
                    let own = by_sink.filter(|(sink, _)| goes_ahead[*sink] == is_urgent);
                    own.map(|(_, matches)| formats.format(matches)).collect::<Vec<_>>()
                });
                let merged = outputs.merger.merge_on(if self.has_one_writer { 0 } else { first_worker }, lines);
                let written = merged.inspect_core(move |seen| {
                    let Some((time, batches)) = seen.ok().and_then(|seen| Some((*seen.0.least()?, seen.1))) else {
                        return;
                    };
                    shared.write(time, is_urgent, batches).unwrap_or_else(|failure| shared.fail(failure));
                });
                written.probe_with(&probe);
            }
        } else {
            outputs.matches.probe_with(&probe);
        }
        if self.signals.is_some() {
            let shared = self.clone();
            outputs.snapshots.map(move |taken| {
                shared.observer.iter().for_each(|observer| observer.snapshot(&taken.snapshot));
                shared.keeper.as_ref().map(|keeper| lock(keeper).add_snapshot(taken))
            });
        }

        let shared = self.clone();
        self.to_each_process(report.to_stream(scope)).map(move |intake| lock(&shared.intake).absorb(intake));
        let shared = self.clone();
        let rejections = self.to_each_process(outputs.notices).flat_map(move |notice| shared.take_notice(notice));
        let (shared, is_first) = (self.clone(), scope.index() == first_worker);
        let news = scope.concatenate([self.to_each_process(scope.concatenate(news)), rejections]);
        let told = news.inspect_core(move |seen| match seen {
            Ok((stamp, news)) => stamp.least().into_iter().for_each(|&time| shared.take_news(time, news)),
            Err(frontier) if is_first => shared.report_problems(frontier.first().copied()),
            Err(_) => {}
        });
        if self.signals.is_some() {
            told.probe_with(&probe);
        }
        Ok(probe)
    }

    fn write(&self, time: Progress, is_urgent: bool, batches: &[Batch]) -> Result<()> {
        let Some(sinks) = self.sinks.as_ref().filter(|_| !self.has_failed()) else { return Ok(()) };
        let mut sinks = lock(sinks);
        self.keeper.iter().try_for_each(|keeper| lock(keeper).before_rows(time, is_urgent, &mut sinks))?;
        for batch in batches {
            sinks.write(batch)?.into_iter().for_each(|refused| lock(&self.problems).add(Some(time), time, refused));
        }
        self.timekeeper.iter().for_each(|timekeeper| batches.iter().for_each(|batch| timekeeper.deliver(batch)));
        Ok(())
    }

    /// Tells the sinks how far the rows have been written. None is written past where the run stops or is suspended.
    pub(super) fn advance_sinks(&self, output: &ProbeHandle<Progress>) -> Result<()> {
        let Some((sinks, next)) = self.sinks.as_ref().zip(super::frontier(output)).filter(|_| !self.has_failed())
        else {
            return Ok(());
        };
        let next = lock(&self.suspended_at).map_or(next, |suspended| suspended.min(next));
        lock(sinks).advance(next.watermark.min(self.until.latest() + 1))
    }

    fn take_notice(&self, notice: Notice) -> Option<News> {
        match notice {
            Notice::Rejected(rejection) => {
                let due = Progress { watermark: rejection.time, round: u64::MAX };
                return Some(News::Problem(due, Problem::of_rejection(rejection, &self.plan)));
            }
            Notice::Stopped(stop) => {
                self.fail(anyhow!(QueryStopped(format!("query `{}`: {}", stop.origin(&self.plan)?, stop.cause))))
            }
            // The summary has the count, but a live run may never get to that.
            Notice::OverRate(node) if !self.live.is_empty() && lock(&self.over_rate).insert(node) => {
                let Node { name, kernel: Kernel::Meter(rate), .. } = self.plan.nodes.get(node)? else { return None };
                lock(&self.problems)
                    .console
                    .say(format_args!("warning: {name}: events are coming faster than {rate} allows"));
            }
            Notice::OverRate(_) => {}
            Notice::Tally(tally) => lock(&self.tallies).push(tally),
        }
        None
    }

    fn take_news(&self, time: Progress, news: &[News]) {
        for item in news.iter().cloned() {
            match item {
                News::Problem(due, problem) => lock(&self.problems).add(Some(time), due, problem),
                News::Receipt(receipt) => {
                    self.observer.iter().for_each(|observer| observer.input(&receipt.intake.counts));
                    self.keeper.iter().for_each(|keeper| lock(keeper).add_receipt(time, receipt.clone()))
                }
                News::Suspended => {
                    let mut earliest = lock(&self.suspended_at);
                    *earliest = Some(earliest.map_or(time, |earliest| earliest.min(time)));
                    self.is_suspended.store(true, Ordering::SeqCst);
                    self.wake_all();
                }
            }
        }
    }

    /// Reports those before `frontier`, but none that a checkpoint under way must find still waiting.
    pub(super) fn report_problems(&self, frontier: Option<Progress>) {
        let cut = self.keeper.as_ref().and_then(|keeper| lock(keeper).cut_at());
        let bound = frontier.into_iter().chain(cut).chain(*lock(&self.suspended_at)).min();
        lock(&self.problems).release(bound).unwrap_or_else(|failure| self.fail(failure));
    }

    /// Sends every item to the first worker of each process.
    fn to_each_process<'s, D: ExchangeData + Clone>(
        &self,
        items: StreamVec<'s, Progress, D>,
    ) -> StreamVec<'s, Progress, D> {
        let firsts = (0..items.scope().peers() as u64).step_by(self.workers);
        let copies = items.flat_map(move |item| firsts.clone().zip(std::iter::repeat(item)));
        copies.exchange(|copy| copy.0).map(|copy| copy.1)
    }
}
