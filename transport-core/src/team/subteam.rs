//! Teams that their members make alone.
//!
//! The members have no place in a common order to meet at. So they first form a provisional team,
//! whose id each can work out, and there agree on their order and on an id that is sure to be new.

use std::sync::Arc;

use super::Team;
use crate::{
    backend::lock,
    collective::{Signature, TeamState},
    error::{Error, Result},
    record::Kind,
    region::reclaim,
    request::Request,
};

/// Set in provisional ids. The others count up from 0.
const PROVISIONAL: u64 = 1 << 63;

/// How many members a mismatch shows.
const SHOWN: usize = 8;

impl Team {
    /// Makes a team of `members`, in that order: a list, or a stride such as `(1..8).step_by(2)`.
    /// Each of them makes this call, and no other rank does.
    ///
    /// It takes no place among this team's collectives. Calls for one set of members are matched in
    /// the order that they are made, and fail on all if they order the members differently.
    #[doc(alias("MPI_Comm_create_group", "shmem_team_split_strided"))]
    #[track_caller]
    pub fn subteam(&self, members: impl IntoIterator<Item = usize>) -> Result<Self> {
        let _call = self.engine().enter("subteam", Kind::Collective(0));
        self.subteam_async(members).wait()
    }

    /// [`subteam`](Self::subteam), without blocking.
    #[track_caller]
    pub fn subteam_async(&self, members: impl IntoIterator<Item = usize>) -> Request<Self> {
        let _call = self.engine().enter("subteam_async", Kind::Collective(0));
        Request::checked(|| {
            // A longer list, even an endless one, has a bad member among these.
            let members: Vec<_> = members.into_iter().take(self.size() + 1).collect();
            let (parent, provisional) = (self.clone(), self.provisional_team(&members)?);
            let making = async move { parent.making_subteam(provisional, &members).await };
            Ok(Request::start(self.engine(), making))
        })
    }

    fn provisional_team(&self, members: &[usize]) -> Result<TeamState> {
        let parent = &*self.0;
        let mut sorted = members.to_vec();
        sorted.sort_unstable();
        let ranks = sorted.iter().map(|&member| parent.rank_of(member)).collect::<Result<_>>()?;
        if let Some(pair) = sorted.windows(2).find(|pair| pair[0] == pair[1]) {
            return Err(Error::Invalid(format!("subteam got rank {} twice", pair[0])));
        }
        let me = position(&sorted, parent.me)?;
        let set = digest(parent.id, &sorted);
        let calls = *lock(&parent.subteams).entry(set).and_modify(|calls| *calls += 1).or_default();
        Ok(TeamState::new(parent.engine.clone(), digest(set, &[calls]) | PROVISIONAL, ranks, me))
    }

    async fn making_subteam(&self, provisional: TeamState, members: &[usize]) -> Result<Self> {
        let (parent, engine) = (&*self.0, self.engine());
        let signature = Signature::new("subteam").detail(describe(members));
        // An agreement keeps the bits that all have set.
        let mut id = if provisional.me == 0 { engine.unique_team() } else { !0 }.to_le_bytes();
        let sequence = provisional.next_sequence();
        sequence.begin(&provisional, signature).await?.agree_on(Ok(()), &mut id).await?;

        let ranks = members.iter().map(|&member| parent.ranks[member]).collect();
        let me = position(members, parent.me)?;
        let team = TeamState::new(engine.clone(), u64::from_le_bytes(id), ranks, me);
        let mut collective = team.next_sequence().begin(&team, Signature::new("subteam")).await?;
        reclaim(&mut collective, Ok(())).await?;
        collective.make_group().await?;
        drop(collective);
        Ok(Self(Arc::new(team)))
    }
}

fn position(members: &[usize], me: usize) -> Result<usize> {
    let outside = || Error::Invalid(format!("rank {me} called subteam, but is not a member"));
    members.iter().position(|&member| member == me).ok_or_else(outside)
}

/// A text of bounded length, which differs if the lists do.
fn describe(members: &[usize]) -> String {
    match members.split_at_checked(SHOWN) {
        Some((first, rest @ [_, ..])) => {
            format!("of {first:?} and {} more with digest {:016x}", rest.len(), digest(0, rest))
        }
        _ => format!("of {members:?}"),
    }
}

/// The same on every machine and in every build, which the standard library's hashes need not be.
fn digest(seed: u64, words: &[usize]) -> u64 {
    let mix = |word: u64| {
        (0..3).fold(word, |word, _| (!word ^ (word >> 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15))
    };
    words.iter().fold(mix(seed), |digest, &word| mix(digest ^ word as u64))
}
