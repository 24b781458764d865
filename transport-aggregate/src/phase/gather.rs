//! A phase of reads.

use std::fmt;

use transport_core::{Element, Request, Result, record};

use super::open::Opened;
use crate::{Choice, Fetcher, Reader};

/// Reads that all members push, until they [`finish`](Self::finish).
///
/// Any wait of this rank answers the others. Dropping it unfinished is as for a
/// [`Phase`](super::Phase).
#[must_use = "other members wait until the phase has been finished"]
pub struct Gather<'a, T>(Opened<'a, T, ()>);

impl<'a, T: Element> Gather<'a, T> {
    pub(super) fn new(opened: Opened<'a, T, ()>) -> Self {
        Self(opened)
    }

    /// A way in for one thread.
    pub fn reader(&self) -> Reader<'_, T> {
        self.reader_into(Vec::new())
    }

    /// A [`reader`](Self::reader) whose first results overwrite `storage`.
    pub fn reader_into(&self, storage: Vec<T>) -> Reader<'_, T> {
        let Opened { session, answers, .. } = &self.0;
        Reader(Fetcher::new(&session.aggregator, &session.bounds, answers, storage))
    }

    /// Answers the other members until all have finished, and ends the phase. Collective.
    #[track_caller]
    pub fn finish(self) -> Result<()> {
        let _call = record::enter_collective(self.0.session.aggregator.team(), "finish");
        self.finish_async().wait()
    }

    /// [`finish`](Self::finish), without blocking. A closed region reopens when the request ends.
    #[track_caller]
    pub fn finish_async(mut self) -> Request<()> {
        let _call = record::enter_collective(self.0.session.aggregator.team(), "finish_async");
        self.0.session.finish()
    }

    /// The strategy and sizes in use, and why.
    pub fn choice(&self) -> &Choice {
        &self.0.session.choice
    }
}

impl<T> fmt::Debug for Gather<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Gather").field(&self.0.session.choice).finish()
    }
}
