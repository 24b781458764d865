//! Detecting the end of a round, by counting messages in waves over a tree.
//!
//! A rank reports only while it wants the round to end and has nothing to do, and only a message
//! can give it more. So if the messages that had been sent by one wave had all been consumed by
//! the wave before, there was a moment between the two with nothing in flight and nobody busy.
//!
//! Ranks 0 and 1 are both roots, and exchange their sums. That takes one message's time, where a
//! report and its answer would take two.

use std::{collections::VecDeque, ops::Range};

use bytemuck::{Pod, Zeroable};
use transport_core::Result;

use super::{Header, MessageKind, Network, malformed};

const FAN_OUT: usize = 8;
const ROOTS: usize = 2;

/// Counts since the channel was opened.
#[derive(Debug, Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Counts {
    pub(crate) sent: u64,
    pub(crate) consumed: u64,
    /// Summed along with the counts, so that ranks can decide something together.
    pub(crate) vote: i64,
}

impl Counts {
    fn add(&mut self, other: Self) {
        self.sent = self.sent.wrapping_add(other.sent);
        self.consumed = self.consumed.wrapping_add(other.consumed);
        self.vote = self.vote.wrapping_add(other.vote);
    }
}

pub(super) struct Waves {
    /// For a root, the other root.
    parent: Option<usize>,
    is_root: bool,
    /// The other root's sum in this wave, once it has come.
    other_half: Option<Counts>,
    children: Range<usize>,
    /// A bit for each child that has reported in this wave, and their sum.
    heard: u32,
    sum: Counts,
    reported: bool,
    /// The last wave's total of consumed messages.
    consumed: u64,
    unsent: VecDeque<(usize, MessageKind, Counts)>,
}

impl Waves {
    pub(super) fn new(me: usize, ranks: usize) -> Self {
        let first = me * FAN_OUT + ROOTS;
        Self {
            parent: match me.checked_sub(ROOTS) {
                Some(before) => Some(before / FAN_OUT),
                None => (ranks > 1).then_some(1 - me),
            },
            is_root: me < ROOTS,
            other_half: None,
            children: first.min(ranks)..(first + FAN_OUT).min(ranks),
            heard: 0,
            sum: Counts::default(),
            reported: false,
            consumed: 0,
            unsent: VecDeque::new(),
        }
    }

    /// Handles a report or a total. Returns the total if it ends the round.
    pub(super) fn hear(
        &mut self,
        from: usize,
        kind: MessageKind,
        body: &[u8],
    ) -> Result<Option<Counts>> {
        let refuse = || malformed(format_args!("counts from rank {from}"));
        let counts = bytemuck::try_pod_read_unaligned(body).map_err(|_| refuse())?;
        if kind != MessageKind::Report {
            let expected = self.reported && !self.is_root && self.parent == Some(from);
            return if expected { Ok(self.announce(kind, counts)) } else { Err(refuse()) };
        }
        if self.is_root && self.parent == Some(from) {
            return match self.other_half.replace(counts) {
                None => Ok(self.conclude()),
                Some(_) => Err(refuse()),
            };
        }
        let bit = self.children.contains(&from).then(|| 1 << (from - self.children.start));
        self.heard |= bit.filter(|bit| self.heard & bit == 0).ok_or_else(refuse)?;
        self.sum.add(counts);
        Ok(None)
    }

    /// Whether the wave lacks only this rank's counts.
    pub(super) fn is_due(&self) -> bool {
        !self.reported && self.heard.count_ones() as usize == self.children.len()
    }

    /// Offers the counts of a rank that has nothing to do. Returns the total if the round ends.
    pub(super) fn offer(&mut self, mine: Counts) -> Option<Counts> {
        while self.is_due() {
            self.sum.add(mine);
            self.reported = true;
            match self.parent {
                Some(parent) => self.unsent.push_back((parent, MessageKind::Report, self.sum)),
                None => self.other_half = Some(Counts::default()),
            }
            if let Some(total) = self.conclude() {
                return Some(total);
            }
        }
        None
    }

    /// Ends the wave at a root that has both sums. Both roots come to the same result.
    fn conclude(&mut self) -> Option<Counts> {
        let mut total = self.other_half.take_if(|_| self.reported)?;
        total.add(self.sum);
        let has_ended = total.sent == self.consumed;
        self.announce(if has_ended { MessageKind::Ended } else { MessageKind::Again }, total)
    }

    fn announce(&mut self, kind: MessageKind, total: Counts) -> Option<Counts> {
        self.unsent.extend(self.children.clone().map(|child| (child, kind, total)));
        (self.heard, self.sum, self.reported) = (0, Counts::default(), false);
        self.consumed = total.consumed;
        (kind == MessageKind::Ended).then_some(total)
    }

    /// Sends what it can, and says whether that was anything.
    pub(super) fn send(&mut self, network: &mut dyn Network) -> Result<bool> {
        let before = self.unsent.len();
        while let Some((peer, kind, counts)) = self.unsent.front()
            && network.try_send(*peer, Header::control(*kind), bytemuck::bytes_of(counts))?
        {
            self.unsent.pop_front();
        }
        Ok(self.unsent.len() < before)
    }

    pub(super) fn neighbours(&self) -> impl Iterator<Item = usize> + use<> {
        self.parent.into_iter().chain(self.children.clone())
    }

    /// The neighbour that the wave needs next.
    pub(super) fn awaited(&self) -> Option<usize> {
        let is_silent = |child: &usize| self.heard & 1 << (child - self.children.start) == 0;
        let unsent = self.unsent.front().map(|&(peer, ..)| peer);
        unsent.or_else(|| self.children.clone().find(is_silent)).or(self.parent)
    }

    pub(super) fn has_sent_all(&self) -> bool {
        self.unsent.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_must_agree_across_two_waves() {
        let mut root = Waves::new(0, 2);
        let mut wave = |other: [u64; 2], mine: [u64; 2]| {
            let counts = |[sent, consumed]: [u64; 2]| Counts { sent, consumed, vote: 0 };
            assert!(root.offer(counts(mine)).is_none());
            root.hear(1, MessageKind::Report, bytemuck::bytes_of(&counts(other))).unwrap().is_some()
        };
        // After its report, the other rank got a message and sent one back, and it is still busy.
        assert!(!wave([0, 0], [1, 1]));
        assert!(!wave([2, 1], [1, 2]));
        assert!(wave([2, 1], [1, 2]));
    }
}
