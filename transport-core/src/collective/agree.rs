//! Agreement: a barrier that also compares the ranks' calls and spreads any refusal.
//!
//! It has the same shape whatever the call, so it ends even when the calls differ. That shape is an
//! allgather's, so a call that needs one gets it from the same messages.

use super::{CollectiveOp, Levels, Peers, blocks};
use crate::{
    backend::lock,
    engine::{BlockingGuard, Stream},
    error::{Error, Result},
    value::decode,
};

/// A text, and the member that it came from.
type Said = (String, u64);

/// A block from each member, unless one made a call that has none.
type Blocks = Option<Vec<Vec<u8>>>;

/// What an agreement reduces on its way. Each field's merge is idempotent.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Ballot {
    /// Those that every member has set.
    pub(crate) bits: Vec<u8>,
    /// The least of the members' first numbers, and the greatest of their second.
    pub(crate) range: [u64; 2],
    /// The numbers that every member has, in order.
    pub(crate) common: Vec<u64>,
}

impl Ballot {
    fn merge(&mut self, other: Self) {
        self.bits.truncate(other.bits.len());
        self.bits.iter_mut().zip(other.bits).for_each(|(mine, theirs)| *mine &= theirs);
        self.range = [self.range[0].min(other.range[0]), self.range[1].max(other.range[1])];
        self.common.retain(|number| other.common.binary_search(number).is_ok());
    }
}

/// What some of the members have said. Merging is idempotent, so they may be counted twice.
struct Verdict {
    least: Said,
    greatest: Said,
    /// The refusal of the lowest member, under that member.
    refusal: Option<(u64, String)>,
    ballot: Ballot,
}

impl Verdict {
    /// The message that carries this and `payload`.
    fn encode(&self, payload: &[u8]) -> Vec<u8> {
        let (refuser, reason) = self.refusal.as_ref().map_or((u64::MAX, ""), |(m, r)| (*m, r));
        let Ballot { bits, range: [low, high], common } = &self.ballot;
        let numbers = [self.least.1, self.greatest.1, refuser, *low, *high].map(u64::to_le_bytes);
        let [least, greatest, reason] =
            [&self.least.0, &self.greatest.0, reason].map(str::as_bytes);
        let common = bytemuck::cast_slice(common);
        blocks::join(&[numbers.as_flattened(), least, greatest, reason, bits, common, payload])
    }

    fn decode(message: &[u8]) -> Option<(Self, &[u8])> {
        let [numbers, least, greatest, reason, bits, common, payload] =
            blocks::split(message, 7)?.try_into().ok()?;
        let numbers: [[u8; 8]; 5] = *bytemuck::try_from_bytes(numbers).ok()?;
        let [first, last, refuser, low, high] = numbers.map(u64::from_le_bytes);
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let verdict = Self {
            least: (text(least), first),
            greatest: (text(greatest), last),
            refusal: (refuser != u64::MAX).then(|| (refuser, text(reason))),
            ballot: Ballot {
                bits: bits.to_vec(),
                range: [low, high],
                common: decode(common).ok()?,
            },
        };
        Some((verdict, payload))
    }

    fn merge(mut self, other: Self) -> Self {
        self.ballot.merge(other.ballot);
        Self {
            least: self.least.min(other.least),
            greatest: self.greatest.max(other.greatest),
            refusal: self.refusal.into_iter().chain(other.refusal).min(),
            ballot: self.ballot,
        }
    }
}

/// Parts a call from its site, in a text that has both.
const SITE: char = '\0';

fn disagreement(mut calls: [Said; 2]) -> String {
    calls.sort_by_key(|(_, member)| *member);
    let [(first, a, here), (second, b, there)] = calls.each_ref().map(|(text, member)| {
        let (call, site) = text.rsplit_once(SITE).unwrap_or((text, ""));
        (call, member, (!site.is_empty()).then(|| format!("rank {member} at {site}")))
    });
    let sites = Vec::from_iter(here.into_iter().chain(there)).join(", ");
    let sites = if sites.is_empty() { sites } else { format!(" ({sites})") };
    format!("ranks disagree: rank {a} called {first}, but rank {b} called {second}{sites}")
}

impl<'a> CollectiveOp<'a> {
    /// Succeeds on all members if all made the same call and none votes an error, else on none.
    pub(crate) async fn agree(&mut self, vote: Result<()>) -> Result<()> {
        self.agree_on(vote, &mut []).await
    }

    /// Also leaves in `bits` those that every member has set.
    pub(crate) async fn agree_on(&mut self, vote: Result<()>, bits: &mut [u8]) -> Result<()> {
        self.agree_and_gather(vote, bits, None).await.map(drop)
    }

    /// [`agree_on`](Self::agree_on), which also returns each member's `block`, if they have one.
    pub(crate) async fn agree_and_gather(
        &mut self,
        vote: Result<()>,
        bits: &mut [u8],
        block: Option<Vec<u8>>,
    ) -> Result<Vec<Vec<u8>>> {
        let (gathers, mut ballot) = (block.is_some(), Ballot::default());
        ballot.bits = bits.to_vec();
        // Boxed, so that collectives that seldom agree stay small.
        let (ballot, all) = Box::pin(self.agreeing(vote, ballot, block)).await?;
        bits.copy_from_slice(&ballot.bits);
        match all {
            None if gathers => Err(self.states_differ()),
            all => Ok(all.unwrap_or_default()),
        }
    }

    /// [`agree`](Self::agree), which also merges the members' ballots.
    pub(crate) async fn agree_by(&mut self, vote: Result<()>, ballot: Ballot) -> Result<Ballot> {
        Ok(Box::pin(self.agreeing(vote, ballot, None)).await?.0)
    }

    /// The `block` of each member that may be mapped here, this one included, after its number.
    pub(crate) async fn gather_node(&mut self, block: Vec<u8>) -> Result<Vec<(usize, Vec<u8>)>> {
        let team = self.team;
        let Some(node) = team.levels.as_ref().map(Levels::node) else {
            return Ok(vec![(team.me, block)]);
        };
        let blocks = self.allgather_uneven(node, &block).await?;
        Ok(node.ranks.iter().filter_map(|&rank| team.member_of(rank)).zip(blocks).collect())
    }

    /// [`agree`](Self::agree), after which every member goes straight on to call the backend, which
    /// may block on them while the guard lives. All must be in this collective already.
    pub(crate) async fn agree_to_block(
        &mut self,
        vote: Result<()>,
    ) -> Result<Option<BlockingGuard<'a>>> {
        let call = self.call;
        let may_block = self.team.ranks.len() > 1 && !call.engine.backend.never_blocks();
        let guard = may_block.then(|| BlockingGuard::ask(call.engine, self.address()));
        loop {
            let mut holds = None;
            call.until_own_work_ends(|| {
                holds = guard.as_ref().map_or(Some(true), BlockingGuard::try_acquire);
                holds.is_some()
            })
            .await?;
            let mut all_hold = [u8::from(holds == Some(true))];
            self.agree_on(vote.clone(), &mut all_hold).await?;
            if all_hold == [1] {
                return Ok(guard);
            }
            if let Some(guard) = &guard {
                guard.release();
                call.until_own_work_ends(|| guard.is_first()).await?;
            }
            self.agree(Ok(())).await?;
        }
    }

    /// [`agree_to_block`](Self::agree_to_block) just after an agreement, which is enough for a
    /// backend that never blocks.
    pub(crate) async fn prepare_to_block(&mut self) -> Result<Option<BlockingGuard<'a>>> {
        match self.call.engine.backend.never_blocks() {
            true => Ok(None),
            false => self.agree_to_block(Ok(())).await,
        }
    }

    async fn agreeing(
        &mut self,
        vote: Result<()>,
        ballot: Ballot,
        block: Option<Vec<u8>>,
    ) -> Result<(Ballot, Blocks)> {
        self.agreed = true;
        let (bits, me) = (ballot.bits.len(), self.team.me as u64);
        let refusal = vote.as_ref().err().map(|error| (me, error.to_string()));
        let (mut mine, mut has_sites) = ((self.signature.to_string(), me), false);
        let mut rest = Some((refusal, ballot, block));
        let (verdict, all) = loop {
            let (refusal, ballot, block) = rest.take().unwrap_or_default();
            let verdict = Verdict { least: mine.clone(), greatest: mine, refusal, ballot };
            let (verdict, all) = match &self.team.levels {
                Some(levels) => self.agree_two_level(levels, verdict, block).await?,
                None => self.agree_dissemination(self.team.everyone(), verdict, block).await?,
            };
            self.drain_sends().await?;
            if has_sites {
                return Err(Error::Mismatch(disagreement([verdict.least, verdict.greatest])));
            } else if verdict.least.0 == verdict.greatest.0 {
                break (verdict, all);
            }
            // All have seen the mismatch, and go round again to say where they are.
            (mine, has_sites) = (self.call_with_site(), true);
        };
        vote?;
        if let Some((member, reason)) = verdict.refusal {
            return Err(Error::Remote { rank: member as usize, reason });
        }
        if verdict.ballot.bits.len() != bits {
            return Err(self.states_differ());
        }
        Ok((verdict.ballot, all))
    }

    /// Merges the verdicts of `peers`, and gathers their blocks as Bruck's allgather does.
    async fn agree_dissemination(
        &mut self,
        peers: Peers<'_>,
        mut verdict: Verdict,
        block: Option<Vec<u8>>,
    ) -> Result<(Verdict, Blocks)> {
        let mut held = block.map(|block| vec![block]);
        for distance in peers.doublings() {
            let (to, from) =
                (peers.ranks[peers.after(distance)], peers.ranks[peers.before(distance)]);
            let count = distance.min(peers.len() - distance);
            let payload = held.as_ref().map(|held| blocks::join(&held[..count]));
            self.send_on(Stream::Agreement, to, &verdict.encode(&payload.unwrap_or_default()))
                .await?;
            let message = self.receive_on(Stream::Agreement, from).await?;
            let (theirs, payload) =
                Verdict::decode(&message).ok_or_else(|| self.out_of_step(from))?;
            verdict = verdict.merge(theirs);
            held = held.and_then(|mut held| {
                held.extend(blocks::split(payload, count)?.into_iter().map(<[u8]>::to_vec));
                Some(held)
            });
        }
        held.iter_mut().for_each(|held| peers.sort_earlier(held));
        Ok((verdict, held))
    }

    /// Over messages within a node too, since a member in another call must find one.
    async fn agree_two_level(
        &mut self,
        levels: &Levels,
        verdict: Verdict,
        block: Option<Vec<u8>>,
    ) -> Result<(Verdict, Blocks)> {
        let join = |all: Blocks| all.map(|all| blocks::join(&all));
        let (node, mut message) = (levels.node(), Vec::new());
        let gathers = block.is_some();
        let (verdict, here) = self.agree_dissemination(node, verdict, block).await?;
        if let Some(leaders) = levels.leaders() {
            let (verdict, all) = self.agree_dissemination(leaders, verdict, join(here)).await?;
            message = verdict.encode(&join(all).unwrap_or_default());
        }
        // Down a binomial tree.
        for distance in node.doublings() {
            if node.me < distance && node.me + distance < node.len() {
                self.send_on(Stream::Agreement, node.ranks[node.me + distance], &message).await?;
            } else if (distance..2 * distance).contains(&node.me) {
                message =
                    self.receive_on(Stream::Agreement, node.ranks[node.me - distance]).await?;
            }
        }
        let (verdict, all) =
            Verdict::decode(&message).ok_or_else(|| self.out_of_step(node.ranks[0]))?;
        Ok((verdict, gathers.then(|| levels.split(all)).flatten()))
    }

    #[cold]
    fn call_with_site(&self) -> Said {
        let site = self.call.engine.call_site().unwrap_or_default();
        (format!("{}{SITE}{site}", self.signature), self.team.me as u64)
    }

    #[cold]
    fn states_differ(&self) -> Error {
        self.give_up(format!("ranks disagree on the state of {}", self.signature))
    }

    /// A rank that wants agreement in a collective where this one does not has made another call, such
    /// as finalizing early. Without this check both would wait for ever.
    #[cold]
    pub(super) fn look_for_other_call(&self) -> Result<()> {
        let mailbox = lock(&self.call.engine.mailbox);
        let Some(message) = mailbox.find(Stream::Agreement.of(self.team.id), self.number) else {
            return Ok(());
        };
        let (source, theirs) = (message.source, Verdict::decode(&message.bytes).map(|it| it.0));
        drop(mailbox);
        Err(match theirs {
            Some(theirs) => self.give_up(disagreement([self.call_with_site(), theirs.least])),
            None => self.out_of_step(source),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn only_a_whole_verdict_decodes(
            (least, greatest) in (any::<Said>(), any::<Said>()),
            refusal in any::<Option<(u32, String)>>(),
            (bits, range, common) in (vec(any::<u8>(), 0..9), any::<[u64; 2]>(), vec(any::<u64>(), 0..3)),
            payload in vec(any::<u8>(), 0..9),
            cut in any::<prop::sample::Index>(),
        ) {
            let refusal = refusal.map(|(member, reason)| (member.into(), reason));
            let sent = Verdict { least, greatest, refusal, ballot: Ballot { bits, range, common } };
            let message = sent.encode(&payload);
            let (got, carried) = Verdict::decode(&message).unwrap();
            prop_assert_eq!(carried, payload);
            prop_assert_eq!((got.least, got.greatest), (sent.least, sent.greatest));
            prop_assert_eq!((got.refusal, got.ballot), (sent.refusal, sent.ballot));
            prop_assert!(Verdict::decode(&message[..cut.index(message.len())]).is_none());
        }

        #[test]
        fn any_blocks_decode_only_after_five_numbers(parts in vec(vec(any::<u8>(), 39..42), 6..9)) {
            let fits = parts.len() == 7 && parts[0].len() == 40 && parts[5].len() == 40;
            prop_assert_eq!(Verdict::decode(&blocks::join(&parts)).is_some(), fits);
        }
    }
}
