//! What a case is given: the world, checks, and a measure of how much work to do.
//!
//! A check that fails is recorded and the case goes on, so that the ranks stay in step.

use std::{
    fmt::{Debug, Display},
    ops::Deref,
    sync::Mutex,
};

use transport::{Element, Region, Result, Team, Value, World, backend::lock, bytemuck::bytes_of};

use crate::{Verdict, watchdog::Watchdog};

pub(crate) struct Trial<'a> {
    world: &'a World,
    pub(crate) watchdog: &'a Watchdog,
    verdict: Mutex<Verdict>,
}

impl<'a> Trial<'a> {
    pub(crate) fn new(world: &'a World, watchdog: &'a Watchdog) -> Self {
        Self { world, watchdog, verdict: Mutex::new(Verdict::Passed) }
    }

    pub(crate) fn verdict(&self) -> Verdict {
        lock(&self.verdict).clone()
    }

    /// Every rank must skip, or none.
    pub(crate) fn skip(&self, reason: impl Display) -> Result<()> {
        self.record(Verdict::Skipped(reason.to_string()));
        Ok(())
    }

    /// Fails the case. The first reason is the one that is reported.
    pub(crate) fn flag(&self, reason: impl Display) {
        self.record(Verdict::Failed(reason.to_string()));
    }

    fn record(&self, verdict: Verdict) {
        let mut recorded = lock(&self.verdict);
        if !matches!(*recorded, Verdict::Failed(_)) {
            *recorded = verdict;
        }
    }

    pub(crate) fn require(&self, holds: bool, otherwise: impl Display) {
        if !holds {
            self.flag(otherwise);
        }
    }

    pub(crate) fn equal<T: PartialEq + Debug>(&self, what: impl Display, got: T, expected: T) {
        self.require(got == expected, format_args!("{what}: got {got:?}, expected {expected:?}"));
    }

    /// Compares bits, so that signed zeros count.
    pub(crate) fn same<T: Value + Debug>(&self, what: impl Display, got: &[T], expected: &[T]) {
        self.equal(format_args!("{what}: the length"), got.len(), expected.len());
        let bytes = transport::bytemuck::cast_slice::<T, u8>;
        if bytes(got) != bytes(expected)
            && let Some(i) = got.iter().zip(expected).position(|(a, b)| bytes_of(a) != bytes_of(b))
        {
            self.flag(format_args!("{what}: [{i}] is {:?}, expected {:?}", got[i], expected[i]));
        }
    }

    /// Checks that a call failed, not fatally, with a message that has each of `words`.
    pub(crate) fn refused<T>(&self, what: impl Display, result: Result<T>, words: &[&dyn Display]) {
        let Err(error) = result else { return self.flag(format_args!("{what} was accepted")) };
        let text = error.to_string();
        self.require(!error.is_fatal(), format_args!("{what} was fatal: {text}"));
        for word in words {
            let named = text.contains(&word.to_string());
            self.require(named, format_args!("{what}: the error does not name {word}: {text}"));
        }
    }

    /// The next rank round the ring.
    pub(crate) fn right(&self) -> usize {
        (self.rank() + 1) % self.size()
    }

    pub(crate) fn left(&self) -> usize {
        (self.rank() + self.size() - 1) % self.size()
    }

    pub(crate) fn last(&self) -> usize {
        self.size() - 1
    }

    /// `full` for two ranks that map each other's memory, and less where work is dearer, but no
    /// less than `least`. It reads no clock, so that a run can be repeated.
    pub(crate) fn scaled(&self, full: usize, least: usize) -> usize {
        let network = if self.capabilities().mapped { 1 } else { 10 };
        let crowd = (self.size() * self.size()).div_ceil(4);
        (full / network / crowd).max(least)
    }

    /// Whether there are so many ranks that even the least repeat count of a collective is dear.
    pub(crate) fn is_crowd(&self) -> bool {
        self.size() > 16
    }

    /// Whether `TRANSPORT_PROGRESS=thread` is set.
    pub(crate) fn has_progress_thread(&self) -> bool {
        self.settings().text("TRANSPORT_PROGRESS") == Some("thread")
    }
}

impl Deref for Trial<'_> {
    type Target = Team;

    fn deref(&self) -> &Team {
        self.world
    }
}

/// All of `rank`'s part.
pub(crate) fn part<T: Element>(region: &Region<T>, rank: usize) -> Result<Vec<T>> {
    let mut all = vec![T::zeroed(); region.len_at(rank)?];
    region.get(rank, 0, &mut all).map(|()| all)
}

/// All of this rank's part.
pub(crate) fn own<T: Element>(region: &Region<T>) -> Result<Vec<T>> {
    part(region, region.team().rank())
}
