//! Giving a new segment its ways to the other members' memory.

use std::ptr::NonNull;

use super::expose::{Exposed, LINE, Source, expose};
use crate::{
    backend::{Reach, Scope},
    collective::{Ballot, CollectiveOp},
    error::{Error, Result},
    memory::{Extent, KEY_SLOT, Neighbours, Purpose, RemoteKeys, Routes, Segment, Skew},
};

/// A segment of this size holds the keys of 255 others.
const KEYS_BYTES: usize = 255 * KEY_SLOT;

/// What a member tells the others about its segment, before its window's key.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct KeyHeader {
    has_window: u8,
    attached: u8,
    skew: Skew,
    align: u16,
}

/// A segment that every member has connected.
pub(super) struct Connected {
    pub(super) segment: Segment,
    /// What every member's start is a multiple of.
    pub(super) align: usize,
    /// For the agreement that must follow.
    pub(super) vote: Result<()>,
}

/// Exchanges keys: with everyone in a small team, and only within the node in a large one.
pub(super) async fn connect(
    collective: &mut CollectiveOp<'_>,
    mut exposed: Exposed,
) -> Result<Connected> {
    let (team, engine) = (collective.team, collective.call.engine);
    let all_mapped = team.same_node && engine.capabilities(Scope::new(true, false)).mapped;
    let mut on_demand = Ok(None);
    if team.ranks.len() > engine.config.eager_keys && !all_mapped {
        on_demand = Box::pin(exposed.connect_node(collective)).await;
    }
    let connected = match on_demand.transpose() {
        Some(connected) => connected,
        None => exposed.connect_all(collective).await,
    };
    exposed.finish(collective, connected).await
}

/// Frees an extent that no member has used, after they have agreed on an error.
pub(super) async fn discard(collective: &mut CollectiveOp<'_>, extent: &Extent) -> Result<()> {
    let engine = collective.call.engine;
    engine.alive()?;
    let _blocking = collective.prepare_to_block().await?;
    engine.memories.pool.free(extent).map_err(|error| engine.fail(error))
}

impl Exposed {
    /// Returns the alignment that all members have.
    async fn connect_all(&mut self, collective: &mut CollectiveOp<'_>) -> Result<usize> {
        let (mine, mut none_allocated) = (self.key(), [u8::from(self.attached)]);
        let keys =
            collective.agree_and_gather(self.vote.clone(), &mut none_allocated, Some(mine)).await?;
        let keys: Vec<_> = keys.into_iter().enumerate().collect();
        let connected = self.connect_each(collective.team.me, &keys, none_allocated == [1]);
        collective.agree(connected.as_ref().map(drop).map_err(Error::clone)).await?;
        let (skews, align) = connected?;
        let is_equal = skews.iter().all(|&skew| skew == skews[0]);
        self.segment.routes =
            if is_equal { Routes::Equal(skews[0]) } else { Routes::Each(skews.into()) };
        Ok(align)
    }

    /// [`connect_all`](Self::connect_all), but members on other nodes are left until their first
    /// use. `None` if that cannot be done on every member.
    async fn connect_node(&mut self, collective: &mut CollectiveOp<'_>) -> Result<Option<usize>> {
        let (window, limits) = (self.segment.window.as_ref(), &collective.call.engine.limits);
        let key = window.filter(|window| window.can_connect_later()).map(|window| window.key());
        let key = key.filter(|key| key.len() <= RemoteKeys::MAX_KEY && KEY_SLOT <= limits.transfer);
        let bits = [key.is_some(), self.attached, !self.attached].map(u8::from).into();
        let ballot = Ballot { bits, range: [self.align as u64; 2], ..Ballot::default() };
        let Ballot { bits, range: [align, _], .. } =
            collective.agree_by(self.vote.clone(), ballot).await?;
        let (Some(key), [1, 1, _] | [1, _, 1]) = (key, &bits[..]) else { return Ok(None) };
        let Some(slot) = take_key_slot(collective).await? else { return Ok(None) };

        // SAFETY: the slot is new, and no region opens on this segment before the agreement below.
        self.segment.routes = Routes::OnDemand(Box::new(unsafe { RemoteKeys::new(slot) }));
        let neighbours = collective.gather_node(self.key()).await?;
        let connected = self.connect_each(collective.team.me, &neighbours, self.attached);
        let vote = connected.and_then(|(skews, _)| {
            let Routes::OnDemand(keys) = &self.segment.routes else { return Ok(()) };
            for (&(member, _), skew) in neighbours.iter().zip(skews) {
                let unreached = || Error::Protocol(format!("the window does not reach {member}"));
                keys.note_connected(member, skew.ok_or_else(unreached)?);
            }
            keys.publish(self.skew, &key)
        });
        collective.agree(vote).await.map(|()| Some(align as usize))
    }

    fn key(&self) -> Vec<u8> {
        let window = self.segment.window.as_ref();
        let header = KeyHeader {
            has_window: window.is_some().into(),
            attached: self.attached.into(),
            skew: self.skew,
            align: self.align as u16,
        };
        [bytemuck::bytes_of(&header), &window.map(|window| window.key()).unwrap_or_default()]
            .concat()
    }

    /// Connects to these members, and notes those that are mapped. Returns the skew of each that
    /// the library reaches, and the least alignment.
    fn connect_each(
        &mut self,
        me: usize,
        keys: &[(usize, Vec<u8>)],
        all_attached: bool,
    ) -> Result<(Vec<Option<Skew>>, usize)> {
        let (mut neighbours, mut skews, mut align) = (Vec::new(), Vec::new(), usize::MAX);
        for &(member, ref key) in keys {
            let malformed =
                || Error::Protocol(format!("rank {member} sent a malformed region key"));
            let (header, key) =
                key.split_at_checked(size_of::<KeyHeader>()).ok_or_else(malformed)?;
            let header: KeyHeader = bytemuck::pod_read_unaligned(header);
            // The keys of allocated and of attached windows need not fit each other.
            let fits = [self.attached, header.attached != 0] == [all_attached; 2];
            let Reach { mapped, library } = match &mut self.segment.window {
                // SAFETY: the key is that member's, for this exposure.
                Some(window) if header.has_window != 0 && fits => unsafe {
                    window.connect(member, key)?
                },
                _ => Reach::default(),
            };
            let mut start = mapped.map(|base| base.as_ptr().wrapping_add(header.skew.into()));
            if member == me && !library && self.attached {
                start = NonNull::new(self.segment.start).map(NonNull::as_ptr);
            }
            neighbours.extend(start.map(|start| (member, start)));
            skews.push(library.then_some(header.skew));
            align = align.min(header.align.into());
        }
        self.segment.neighbours = Neighbours::new(&neighbours);
        Ok((skews, align))
    }

    async fn finish(
        self,
        collective: &mut CollectiveOp<'_>,
        align: Result<usize>,
    ) -> Result<Connected> {
        let mut segment = self.segment;
        match align {
            Ok(align) => {
                let vote = segment.window.as_mut().map_or(Ok(()), |window| window.connected());
                Ok(Connected { segment, align, vote })
            }
            Err(error) => discard(collective, &Extent::whole(segment)).await.and(Err(error)),
        }
    }
}

/// A place for a key that the library can read on every member, if there can be one.
async fn take_key_slot(collective: &mut CollectiveOp<'_>) -> Result<Option<Extent>> {
    let (team, pool) = (collective.team, &collective.call.engine.memories.pool);
    if let Some(slot) = pool.take((team.id, Purpose::Keys), KEY_SLOT, 1) {
        return Ok(Some(slot));
    }
    // SAFETY: nothing is attached.
    let mut exposed =
        unsafe { expose(collective, Ok(()), Source::Allocate, (KEYS_BYTES, LINE)) }.await;
    let connected = exposed.connect_all(collective).await;
    let Connected { segment, vote, .. } = exposed.finish(collective, connected).await?;
    let members = team.ranks.len();
    let mut reaches_all = [u8::from(segment.count_library(members) == members)];
    let slot = pool.add((collective.address(), Purpose::Keys), segment, (KEYS_BYTES, KEY_SLOT));
    match collective.agree_on(vote, &mut reaches_all).await {
        Ok(()) if reaches_all == [1] => Ok(Some(slot)),
        agreed => discard(collective, &slot).await.and(agreed).map(|()| None),
    }
}
