//! Messages between a few members that expect them, apart from the user's own tags.

use super::Team;
use crate::{
    backend::lock,
    engine::{Progress, Stream},
    error::Result,
};

/// Sends each of `buffers` to its member, and replaces it with what that member sends under `tag`.
/// No other member takes part.
#[doc(alias = "MPI_Neighbor_alltoallv")]
#[track_caller]
pub fn neighbour_alltoall(
    team: &Team,
    call: &'static str,
    tag: u64,
    buffers: &mut [(usize, Vec<u8>)],
) -> Result<()> {
    let (engine, address) = (team.engine(), Stream::Neighbours.of(team.0.id));
    let posted =
        buffers.iter().map(|(rank, bytes)| team.post(Stream::Neighbours, *rank, tag, bytes));
    let posted = posted.collect::<Result<Vec<_>>>()?;
    engine.block_on(async {
        for (&(peer, last), (_, bytes)) in posted.iter().zip(buffers) {
            let mut wait = engine.call(call).wait_for_message();
            let arrived = || lock(&engine.mailbox).take_with_tag(address, peer, tag);
            let steps = || lock(&engine.mailbox).arriving(address, tag, Some(peer));
            *bytes = loop {
                match arrived() {
                    Some(message) => break message.bytes,
                    None => wait.pause_with(|| Progress::new(steps(), Some(peer))).await?,
                }
            };
            team.sent(call, peer, last).await?;
        }
        Ok(())
    })
}
