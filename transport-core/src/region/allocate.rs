//! The steps of making a region: sizes, limits, a place in a segment, and opening it.

use std::sync::Arc;

use super::{
    connect::{Connected, connect, discard},
    expose::{LINE, Source, expose},
    release::{Reclaimable, free},
};
use crate::{
    backend::Scope,
    collective::{CollectiveOp, TeamState},
    error::{Error, Result},
    memory::{Extent, Origin, Purpose, RegionState, Sizes},
    sys,
    value::decode,
};

/// Mappings of one memory in two processes agree only within a page.
pub(super) const MAX_ALIGN: usize = 4096;

/// Regions whose parts have at most this many bytes share segments.
const MAX_POOLED: usize = 32 << 10;

/// A team's shared segments double in size from the first to the largest.
const FIRST_SEGMENT: usize = 64 << 10;
const LARGEST_SEGMENT: usize = 4 << 20;

/// A small region inlines its operations only while the tables for that have fewer entries than
/// this, so that many regions on a wide node take no memory for each pair.
const INLINE_ENTRIES: usize = 1 << 15;

/// Below this, asking how much memory is left costs more than the region does.
const UNCHECKED: u128 = 1 << 20;

/// Agrees on the call, frees dropped regions, and makes one with `bytes` on this member.
///
/// # Safety
/// Attached memory must be valid for `bytes` until it is withdrawn.
pub(super) async unsafe fn create(
    collective: &mut CollectiveOp<'_>,
    source: Result<Source>,
    (bytes, align): (u128, usize),
) -> Result<Arc<RegionState>> {
    let (team, engine) = (collective.team, collective.call.engine);
    let vote = source.as_ref().map(drop).map_err(Error::clone);
    let (unused, [least, most]) =
        Reclaimable::agree(collective, vote, bytes.try_into().unwrap_or(u64::MAX)).await?;
    let (source, align) = (source?, align.max(LINE));
    let allocates = matches!(source, Source::Allocate);
    let pooled_len = (allocates && most <= MAX_POOLED as u64)
        .then(|| (most as usize).next_multiple_of(LINE).max(LINE));
    let sizes = match least == most && fits_address_space(bytes) {
        true => Ok(Sizes::Equal(bytes as usize)),
        false => gather_sizes(collective, bytes).await,
    };

    // Before any is freed, so that replacing a team's only small region does not close its segment.
    let take = || engine.memories.pool.take((team.id, Purpose::Regions), pooled_len?, align);
    let reused = take();
    unused.free(collective).await?;
    let (reused, sizes) = (reused.or_else(take), sizes?);

    let creation = engine.memories.begin_creation();
    let vote = check_count(team, allocates, bytes);
    let vote = vote.and(creation.as_ref().map(drop).map_err(Error::clone));
    let is_reused = reused.is_some();
    let (extent, align, vote) = match (reused, pooled_len) {
        (Some(extent), _) => (extent, align, vote),
        (None, Some(len)) => {
            let doublings = engine.memories.pool.count(team.id, Purpose::Regions).min(16);
            // Room for the padding and a backend's own, within whole huge pages.
            let capacity = (FIRST_SEGMENT << doublings).min(LARGEST_SEGMENT) - 2 * MAX_ALIGN;
            let sizes = (&Sizes::Equal(capacity), capacity as u64);
            // SAFETY: nothing is attached.
            let Connected { segment, vote, .. } =
                unsafe { create_segment(collective, vote, source, sizes, MAX_ALIGN) }.await?;
            let name = (collective.address(), Purpose::Regions);
            (engine.memories.pool.add(name, segment, (capacity, len)), align, vote)
        }
        (None, None) => {
            // SAFETY: the caller's promise.
            let Connected { segment, align, vote } =
                unsafe { create_segment(collective, vote, source, (&sizes, most), align) }.await?;
            (Extent::whole(segment), align, vote)
        }
    };
    if let Err(refusal) = vote {
        let agreed = collective.agree(Err(refusal.clone())).await;
        return discard(collective, &extent).await.and(agreed).and(Err(refusal));
    }

    let name = (collective.address(), if allocates { Origin::Allocated } else { Origin::Attached });
    // SAFETY: a new segment has each member's size, and a pooled extent the largest.
    let region =
        unsafe { RegionState::new(name, (team.ranks.clone(), team.me), sizes, extent, align) };
    // SAFETY: no rank gets a handle before the agreement below.
    let vote = if is_reused { unsafe { region.local.zero() } } else { Ok(()) };
    let entries = engine.memories.count() * region.segment().neighbours.span();
    let is_inlined = pooled_len.is_none() || entries < INLINE_ENTRIES;
    let region = Arc::new(if is_inlined { region } else { region.without_inline() });
    engine.memories.insert(region.clone());
    region.open(!engine.is_observed);
    if let Err(error) = collective.agree(vote).await {
        engine.alive()?;
        let _blocking = collective.prepare_to_block().await?;
        return free(engine, &region).and(Err(error));
    }
    Ok(region)
}

/// # Safety
/// As for [`create`]. `most` is the largest of the sizes.
async unsafe fn create_segment(
    collective: &mut CollectiveOp<'_>,
    vote: Result<()>,
    source: Source,
    (sizes, most): (&Sizes, u64),
    align: usize,
) -> Result<Connected> {
    let team = collective.team;
    if matches!(source, Source::Allocate) && most as u128 * team.ranks.len() as u128 > UNCHECKED {
        check_memory(collective, sizes).await?;
    }
    // SAFETY: the caller's promise.
    let exposed = unsafe { expose(collective, vote, source, (sizes.of(team.me), align)) }.await;
    connect(collective, exposed).await
}

fn fits_address_space(bytes: u128) -> bool {
    bytes <= isize::MAX as u128 / 2
}

async fn gather_sizes(collective: &mut CollectiveOp<'_>, bytes: u128) -> Result<Sizes> {
    let all = decode::<u128>(&collective.allgather(&bytes.to_ne_bytes()).await?)?;
    let size = |(rank, bytes): (usize, u128)| match fits_address_space(bytes) {
        true => Ok(bytes as usize),
        false => {
            Err(Error::TooLarge { rank, bytes, reason: "that exceeds the address space".into() })
        }
    };
    all.into_iter().enumerate().map(size).collect::<Result<_>>().map(Sizes::Each)
}

/// Fails on all members if any machine lacks the memory for its parts.
async fn check_memory(collective: &mut CollectiveOp<'_>, sizes: &Sizes) -> Result<()> {
    let (team, startup) = (collective.team, &collective.call.engine.startup);
    // Each looks once all have freed their dropped regions, and before any allocates.
    collective.agree(Ok(())).await?;
    let here = |&member: &usize| startup.loopback || startup.is_local(team.ranks[member]);
    let neighbours = || (0..team.ranks.len()).filter(here);
    let total: u128 = neighbours().map(|member| sizes.of(member) as u128).sum();
    let available = (total > UNCHECKED).then(sys::available_memory).flatten();
    let vote = available.filter(|&available| available < total).map_or(Ok(()), |available| {
        let rank = neighbours().max_by_key(|&member| sizes.of(member)).unwrap_or(team.me);
        let reason =
            format!("its machine or control group has {available} bytes available for {total}");
        Err(Error::TooLarge { rank, bytes: sizes.of(rank) as u128, reason })
    });
    collective.agree(vote).await
}

/// Whether the backend allows this rank another region.
fn check_count(team: &TeamState, allocates: bool, bytes: u128) -> Result<()> {
    let most = team.engine.capabilities(Scope::new(team.same_node, !allocates)).max_regions;
    if team.engine.memories.count() < most {
        return Ok(());
    }
    let reason = format!("the backend allows {most} live regions");
    Err(Error::TooLarge { rank: team.me, bytes, reason })
}
