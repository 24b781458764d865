//! What every kind of phase has in common: how it ends, well or badly.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use transport_core::{Element, Request, extend::Loan, phase, runtime};

use crate::{Choice, aggregator::Aggregator, protocol::Router, push::Bounds};

pub(super) struct Session<'a, T> {
    pub(super) aggregator: Arc<Aggregator>,
    pub(super) choice: Choice,
    pub(super) bounds: Bounds,
    /// Set while the region is closed on behalf of this phase.
    pub(super) loan: Option<Loan<'a, T>>,
    pub(super) is_finished: bool,
}

impl<T: Element> Session<'_, T> {
    pub(super) fn peak_memory(&self) -> usize {
        self.aggregator.with(|router| router.pool().peak()).unwrap_or(0)
    }

    /// Ends the last round and any exclusive phase, even if the request is dropped.
    pub(super) fn finish(&mut self) -> Request<()> {
        self.is_finished = true;
        let start = || end_last_round(&self.aggregator);
        match self.loan.take() {
            // SAFETY: a member votes only here, and all hear the same sum. A round ends only when
            // every record of it has been applied, and no member pushes after its last round.
            Some(loan) => unsafe { phase::finish(loan, start) },
            None => start().map(drop),
        }
    }
}

/// The request says whether the round was the last for every member.
fn end_last_round(aggregator: &Arc<Aggregator>) -> Request<bool> {
    let (own, round) = (aggregator.clone(), aggregator.end_round(1));
    let is_unanimous = Arc::new(AtomicBool::new(false));
    let outcome = is_unanimous.clone();
    let ready = move || {
        let (round, team) = (round.clone()?, own.team());
        let ended = |router: &mut Router| {
            router.has_ended(round).then(|| (router.votes, router.neighbours()))
        };
        let Some((votes, neighbours)) = own.with(ended)? else { return Ok(false) };
        // The program may go on to block elsewhere, with news of the end still on its way out.
        for neighbour in neighbours {
            if phase::is_sending(team, neighbour)? {
                return Ok(false);
            }
        }
        outcome.store(votes == team.size() as i64, Relaxed);
        own.close();
        Ok(true)
    };
    runtime::wait_async(aggregator.team(), "finish", ready, aggregator.progress())
        .map(move |()| is_unanimous.load(Relaxed))
}

impl<T> Drop for Session<'_, T> {
    fn drop(&mut self) {
        if !self.is_finished {
            self.aggregator.report_drop("an aggregation phase", self.loan.is_some());
        }
    }
}
