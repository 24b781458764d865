//! The one step that every collective is made of: each member posts bytes, and may then read any.
//!
//! A few members read each other's flags to learn that all have posted. More use a [`tree`].
//!
//! Each member has two stages, used by alternate steps. Who may touch them:
//!
//! 1. A member writes its stage for step `n` only before it posts `n`.
//! 2. It reads the stages of step `n` only once all have posted `n`, and before it posts `n + 1`.
//! 3. It writes for step `n + 2` only once all have posted `n + 1`, so nobody still reads `n`.
//! 4. In place of reading by rule 2, each member may rewrite a share of every stage, if no two shares
//!    overlap. Each then reads its own stage of `n` once all have posted `n + 1`.
//! 5. Before rule 2 applies, the member that completes a node of the tree may read and write the
//!    stages of the members below that node.

use std::{
    cell::UnsafeCell,
    ops::Range,
    slice,
    sync::{
        Arc,
        atomic::{
            AtomicU64,
            Ordering::{Acquire, Relaxed, Release},
        },
    },
    time::{Duration, Instant},
};

use transport_core::{
    Error, Result,
    backend::{Combine, Step},
};

use crate::{node::Node, segment::Segment, tree, wake};

/// The most that a member posts in one step.
pub(crate) const STAGE: usize = 128 << 10;

/// What fits in the flag's cache line.
pub(crate) const SMALL: usize = 48;

/// Finding whom a tree waits for reads every flag, so only a wait this long does it.
const SEARCH_AFTER: Duration = Duration::from_millis(50);

/// Most waits end within this many polls, and so never read the clock.
const UNTIMED_POLLS: u32 = 4;

#[repr(C, align(128))]
struct Counter(tree::Counter);

#[repr(C, align(128))]
struct Flag {
    step: AtomicU64,
    fingerprint: AtomicU64,
    small: UnsafeCell<[u8; SMALL]>,
}

#[repr(C)]
struct Layout {
    flags: [Flag; 2],
    counter: Counter,
    stages: [UnsafeCell<[u8; STAGE]>; 2],
}

pub(crate) struct SyncSegment {
    /// Each member's segment. Until all are connected, only this member's.
    segments: Vec<Segment>,
    node: Arc<Node>,
    pub(crate) key: Vec<u8>,
    ranks: Vec<usize>,
    pub(crate) me: usize,
    /// The last step that this member posted.
    step: u64,
    /// How many members are known to have posted it.
    arrived: usize,
    /// This member has not looked at the others since it posted.
    is_fresh: bool,
    /// How often it has found the tree closed in this step, and since when once that is often.
    polls: u32,
    since: Option<Instant>,
}

impl SyncSegment {
    pub(crate) fn new(node: &Arc<Node>, ranks: Vec<usize>, me: usize) -> Result<Self> {
        let (mine, key) = node.create(size_of::<Layout>())?;
        Ok(Self {
            segments: vec![mine],
            node: node.clone(),
            key,
            arrived: ranks.len(),
            ranks,
            me,
            step: 0,
            is_fresh: false,
            polls: 0,
            since: None,
        })
    }

    pub(crate) fn connect(&mut self, keys: &[Vec<u8>]) -> Result<()> {
        let others = keys.iter().enumerate().filter(|&(member, _)| member != self.me);
        let open = |(_, key): (_, &Vec<u8>)| self.node.open(key, size_of::<Layout>());
        let others: Vec<_> = others.map(open).collect::<Result<_>>()?;
        self.segments.extend(others);
        self.segments[..=self.me].rotate_left(1);
        Ok(())
    }

    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.ranks.len()
    }

    #[inline]
    pub(crate) fn has_tree(&self) -> bool {
        self.size() > tree::RADIX
    }

    #[inline]
    fn layout(&self, member: usize) -> &Layout {
        // SAFETY: the mapping is long enough and page-aligned, and every field takes any bits and
        // allows shared mutation.
        unsafe { self.segments[member].start().cast().as_ref() }
    }

    #[inline]
    fn place(&self, member: usize, step: u64, len: usize) -> *mut u8 {
        assert!(self.arrived == self.size());
        self.stage(member, step, len)
    }

    #[inline]
    fn stage(&self, member: usize, step: u64, len: usize) -> *mut u8 {
        assert!(len <= STAGE);
        let (layout, side) = (self.layout(member), step as usize % 2);
        match len <= SMALL {
            true => layout.flags[side].small.get().cast(),
            false => layout.stages[side].get().cast(),
        }
    }

    /// Posts the next step, after `fill` has written its `len` bytes.
    #[inline]
    pub(crate) fn post(&mut self, fingerprint: u64, len: usize, fill: impl FnOnce(&mut [u8])) {
        let step = self.step + 1;
        // SAFETY: rules 1 and 3, and `place` has checked that all have posted the last step.
        fill(unsafe { slice::from_raw_parts_mut(self.place(self.me, step, len), len) });
        let flag = &self.layout(self.me).flags[step as usize % 2];
        flag.fingerprint.store(fingerprint, Relaxed);
        flag.step.store(step, Release);
        (self.step, self.arrived, self.is_fresh) = (step, 0, true);
    }

    /// Whether all have posted this step. A poll must follow each post, to wake the others.
    #[inline]
    pub(crate) fn poll(&mut self, fingerprint: u64) -> Result<Step> {
        if self.has_tree() {
            return self.poll_tree(fingerprint, None);
        }
        let missing = match std::mem::take(&mut self.is_fresh) {
            true => wake::after_post(self, |sync| sync.first_missing(fingerprint), Self::wake_all),
            false => self.first_missing(fingerprint),
        };
        Ok(missing?.map_or(Step::Done, |member| Step::Waiting(Some(member))))
    }

    #[inline]
    fn wake_all(&self) {
        self.ranks.iter().for_each(|&rank| self.node.peers.wake(rank));
    }

    /// [`poll`](Self::poll) where there is a tree. A `reduction` combines that many bytes of each
    /// member, in rank order, into those of member 0.
    #[inline(never)]
    pub(crate) fn poll_tree(
        &mut self,
        fingerprint: u64,
        reduction: Option<(usize, Combine<'_>)>,
    ) -> Result<Step> {
        if std::mem::take(&mut self.is_fresh) {
            match self.arrive(fingerprint, reduction)? {
                true => wake::after_release(|| self.wake_all()),
                false => (self.polls, self.since) = (0, None),
            }
        }
        if tree::is_released(&self.layout(0).counter.0, self.step) {
            self.arrived = self.size();
            return Ok(Step::Done);
        }
        self.polls = self.polls.saturating_add(1);
        if self.polls <= UNTIMED_POLLS
            || self.since.get_or_insert_with(Instant::now).elapsed() < SEARCH_AFTER
        {
            return Ok(Step::Waiting(None));
        }
        let missing = self.first_missing(fingerprint);
        // Rule 5 still holds, even if all have posted.
        self.arrived = self.arrived.min(self.size() - 1);
        missing.map(Step::Waiting)
    }

    /// Says whether this member was the last.
    fn arrive(&self, fingerprint: u64, reduction: Option<(usize, Combine<'_>)>) -> Result<bool> {
        let merge = |first, other| {
            self.compare(first, fingerprint)?;
            self.compare(other, fingerprint)?;
            if let Some((len, combine)) = reduction {
                let [into, next] = [first, other].map(|member| self.stage(member, self.step, len));
                // SAFETY: rule 5, and these are the stages of two different members.
                unsafe {
                    combine(slice::from_raw_parts_mut(into, len), slice::from_raw_parts(next, len));
                }
            }
            Ok(())
        };
        let counter = |member| &self.layout(member).counter.0;
        tree::arrive((self.me, self.size()), self.step, counter, merge)
    }

    #[inline(always)]
    fn first_missing(&mut self, fingerprint: u64) -> Result<Option<usize>> {
        while self.arrived < self.size() {
            if self.arrived != self.me {
                if self.flag(self.arrived).step.load(Acquire) != self.step {
                    return Ok(Some(self.arrived));
                }
                self.compare(self.arrived, fingerprint)?;
            }
            self.arrived += 1;
        }
        Ok(None)
    }

    #[inline(always)]
    fn flag(&self, member: usize) -> &Flag {
        &self.layout(member).flags[self.step as usize % 2]
    }

    /// Checks the call of a member that has posted this step.
    #[inline(always)]
    fn compare(&self, member: usize, fingerprint: u64) -> Result<()> {
        match self.flag(member).fingerprint.load(Relaxed) == fingerprint {
            true => Ok(()),
            false => Err(self.disagreement(member)),
        }
    }

    #[cold]
    fn disagreement(&self, member: usize) -> Error {
        Error::Protocol(format!(
            "ranks disagree: ranks {} and {} made different collective calls \
             (TRANSPORT_CHECK=1 shows both)",
            self.ranks[self.me], self.ranks[member]
        ))
    }

    /// The `len` bytes that `member` posted in this step.
    #[inline]
    pub(crate) fn read(&self, member: usize, len: usize) -> &[u8] {
        // SAFETY: rule 2: `place` has checked that all have posted, and the next post ends the
        // borrow.
        unsafe { slice::from_raw_parts(self.place(member, self.step, len), len) }
    }

    /// The bytes `share` of the `len` that each member posted in this step, in rank order.
    ///
    /// # Safety
    /// Every member must use this step by rule 4.
    pub(crate) unsafe fn shares(
        &mut self,
        len: usize,
        share: Range<usize>,
    ) -> impl Iterator<Item = &mut [u8]> {
        assert!(share.start <= share.end && share.end <= len);
        (0..self.size()).map(move |member| {
            let start = self.place(member, self.step, len).wrapping_add(share.start);
            // SAFETY: the share is in bounds, and the caller's promise makes it ours.
            unsafe { slice::from_raw_parts_mut(start, share.len()) }
        })
    }

    /// The `len` bytes that this member posted in the last step, as the others have rewritten them.
    pub(crate) fn read_back(&self, len: usize) -> &[u8] {
        // SAFETY: rule 4, as in `read`.
        unsafe { slice::from_raw_parts(self.place(self.me, self.step - 1, len), len) }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    /// The members of one team, which a single thread steps.
    fn team(size: usize) -> Vec<SyncSegment> {
        let node = Arc::new(Node::new(0).unwrap().0);
        let member = |me| SyncSegment::new(&node, (0..size).collect(), me).unwrap();
        let mut team: Vec<_> = (0..size).map(member).collect();
        let keys: Vec<_> = team.iter().map(|member| member.key.clone()).collect();
        team.iter_mut().for_each(|member| member.connect(&keys).unwrap());
        team
    }

    /// Joins two runs of members, given as their first and their end, which must be neighbours.
    fn join(into: &mut [u8], next: &[u8]) {
        assert_eq!(into[1], next[0]);
        into[1] = next[1];
    }

    #[test]
    fn a_tree_combines_in_rank_order_and_releases_nobody_early() {
        for size in [9, 16, 17, 64, 65, 73, 130] {
            let mut team = team(size);
            // Each stride is prime to each size, so it gives an order of arrival.
            for (stride, len) in [(1, 2), (7, 2), (size - 1, 100), (11, 2)] {
                for turn in 1..=size {
                    let me = turn * stride % size;
                    team[me]
                        .post(5, len, |run| run[..2].copy_from_slice(&[me as u8, me as u8 + 1]));
                    let step = team[me].poll_tree(5, Some((len, &join))).unwrap();
                    assert_eq!(step == Step::Done, turn == size);
                }
                for member in &mut team {
                    assert_eq!(member.poll(5).unwrap(), Step::Done);
                    assert_eq!(member.read(0, len)[..2], [0, size as u8]);
                }
            }
        }
    }

    #[test]
    fn a_tree_releases_nobody_if_one_call_differs() {
        for odd in 0..18 {
            let mut team = team(18);
            let steps = team.iter_mut().map(|member| {
                let fingerprint = u64::from(member.me == odd);
                member.post(fingerprint, 0, |_| ());
                member.poll(fingerprint)
            });
            let steps: Vec<_> = steps.collect();
            assert!(steps.iter().any(Result::is_err));
            assert!(!tree::is_released(&team[0].layout(0).counter.0, 1));
        }
    }

    #[test]
    fn a_long_wait_in_a_tree_names_the_missing_member() {
        let mut team = team(20);
        for member in team.iter_mut().filter(|member| member.me != 13) {
            member.post(0, 0, |_| ());
            assert!((0..=UNTIMED_POLLS).all(|_| member.poll(0).unwrap() != Step::Done));
        }
        std::thread::sleep(SEARCH_AFTER);
        assert_eq!(team[2].poll(0).unwrap(), Step::Waiting(Some(13)));
    }
}
