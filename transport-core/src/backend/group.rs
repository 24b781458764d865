//! A backend's own collectives.

use super::Builtin;
use crate::error::Result;

/// Sets each element of the first slice to `first op second`. The slices have the same length, a
/// whole number of elements, and any alignment.
pub type Combine<'a> = &'a (dyn Fn(&mut [u8], &[u8]) + Sync);

/// One collective call. No buffer is empty. A backend declines variants that it does not know.
#[non_exhaustive]
pub enum Collective<'a> {
    /// Ends once every member has begun it, and orders memory as a release and an acquire do.
    Barrier,
    /// Copies the root's `data` to every member.
    #[non_exhaustive]
    Broadcast {
        /// The member that has the data.
        root: usize,
        /// The input at the root, and the output elsewhere.
        data: &'a mut [u8],
    },
    /// Combines the members' elements. All must end with the same bits.
    #[non_exhaustive]
    Allreduce {
        /// This member's elements, unless they are in `data`.
        input: Option<&'a [u8]>,
        /// The output.
        data: &'a mut [u8],
        /// The size of one element.
        element: usize,
        /// The operator's name. One without a name need not commute, so apply it in rank order.
        builtin: Option<Builtin>,
        /// The operator.
        combine: Combine<'a>,
    },
    /// Gives every member the `input` of each, in rank order.
    #[non_exhaustive]
    Allgather {
        /// This member's block.
        input: &'a [u8],
        /// One block for each member.
        output: &'a mut [u8],
    },
    /// Sends block `i` of `input` to member `i`.
    #[non_exhaustive]
    Alltoall {
        /// One block for each member.
        input: &'a [u8],
        /// One block from each member.
        output: &'a mut [u8],
    },
}

/// Whether a group runs a collective. The answer must be the same on every member.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Support {
    /// The safe layer runs it over messages.
    No,
    /// It does, and stays memory-safe even if the members' calls differ.
    Yes,
    /// It does, once the safe layer has made sure that all members made the same call.
    IfAgreed,
}

/// How far a collective has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
pub enum Step {
    /// The output is ready, and no member needs this rank's progress to finish.
    Done,
    /// It waits, for this member if that is known.
    Waiting(Option<usize>),
}

/// The collectives of one team, which runs them one at a time. Dropping it must not wait for
/// other ranks, which may still be inside its last collective.
///
/// # Safety
///
/// A collective touches only its buffers, and leaves them alone once it is done or
/// [`abandon`](Self::abandon) has returned true.
pub unsafe trait Group: Send {
    /// What the other members need in order to [`connect`](Self::connect) to this one.
    fn key(&self) -> Vec<u8> {
        Vec::new()
    }

    /// Learns the key of every member.
    ///
    /// # Safety
    ///
    /// Each key must come from that member's group for the same team.
    unsafe fn connect(&mut self, _keys: &[Vec<u8>]) -> Result<()> {
        Ok(())
    }

    /// Called once every member has connected.
    fn connected(&mut self) -> Result<()> {
        Ok(())
    }

    /// Whether the group runs `call`, by the rules of [`ReduceOp`](super::ReduceOp).
    fn supports(&self, call: &Collective<'_>) -> Support;

    /// Starts `call`, or advances it, without blocking. The caller drives progress between polls.
    ///
    /// Members that made the same call pass the same `fingerprint`.
    ///
    /// # Safety
    ///
    /// The caller must pass the same call, with its buffers in place and untouched, until it is
    /// done or abandoned. After an error the caller abandons it.
    unsafe fn poll(&mut self, call: &mut Collective<'_>, fingerprint: u64) -> Result<Step>;

    /// Gives up on the current call, and says whether the library is certain to leave the
    /// caller's buffers alone. If not, they are leaked, or the job is aborted.
    fn abandon(&mut self) -> bool {
        false
    }
}
