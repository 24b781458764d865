//! Each collective's choice between the backend's own, two levels, and one.

use std::sync::atomic::Ordering::Relaxed;

use super::{CollectiveOp, Combiner, movement::LARGE};
use crate::{backend::Collective, error::Result};

/// Long payloads go in chunks of at least this size, which bounds the messages in flight.
const CHUNK: usize = 2 << 20;

/// How far senders may run ahead in collectives that do not make them wait.
const MAX_RUN_AHEAD: usize = 4 << 20;

/// What a waiting message costs beyond its bytes.
const MESSAGE_COST: usize = 256;

impl CollectiveOp<'_> {
    pub(crate) async fn barrier(&mut self) -> Result<()> {
        if self.team.ranks.len() == 1 || self.try_native(&mut Collective::Barrier).await? {
            return Ok(());
        }
        self.barrier_by_messages().await?;
        self.drain_sends().await
    }

    async fn barrier_by_messages(&mut self) -> Result<()> {
        let team = self.team;
        match &team.levels {
            Some(levels) => self.barrier_two_level(levels).await,
            None => self.barrier_dissemination(team.everyone()).await,
        }
    }

    pub(crate) async fn broadcast(&mut self, root: usize, data: &mut [u8]) -> Result<()> {
        if data.is_empty() {
            return Ok(());
        }
        if self.try_native(&mut Collective::Broadcast { root, data }).await? {
            return self.pace(data.len()).await;
        }
        let team = self.team;
        for chunk in data.chunks_mut(self.chunk(1)) {
            match &team.levels {
                Some(levels) => self.broadcast_two_level(levels, root, chunk).await?,
                None => self.broadcast_tree(team.everyone(), root, chunk).await?,
            }
            self.pace(chunk.len()).await?;
        }
        Ok(())
    }

    /// Reduces `input`, or else `data` itself, into `data`.
    #[inline]
    pub(crate) async fn allreduce(
        &mut self,
        input: Option<&[u8]>,
        data: &mut [u8],
        op: Combiner<'_>,
    ) -> Result<()> {
        let any_grouping = !self.call.engine.config.reproducible;
        if data.is_empty() || any_grouping && self.try_native(&mut op.call(input, data)).await? {
            return Ok(());
        }
        input.into_iter().for_each(|input| data.copy_from_slice(input));
        Box::pin(self.allreduce_by_messages(data, op)).await
    }

    async fn allreduce_by_messages(&mut self, data: &mut [u8], op: Combiner<'_>) -> Result<()> {
        let team = self.team;
        for chunk in data.chunks_mut(self.chunk(op.description.element)) {
            match team.levels_to_reduce(op.commutes()) {
                Some(levels) => self.allreduce_two_level(levels, chunk, op).await?,
                None => self.combine_all(team.everyone(), chunk, op).await?,
            }
        }
        self.drain_sends().await
    }

    pub(crate) async fn reduce(
        &mut self,
        root: usize,
        data: &mut [u8],
        op: Combiner<'_>,
    ) -> Result<()> {
        let team = self.team;
        for chunk in data.chunks_mut(self.chunk(op.description.element)) {
            match team.levels_to_reduce(op.commutes()) {
                Some(levels) => self.reduce_two_level(levels, root, chunk, op).await?,
                None => self.combine_to(team.everyone(), root, chunk, op).await?,
            }
            self.pace(chunk.len()).await?;
        }
        Ok(())
    }

    pub(crate) async fn exclusive_scan(&mut self, data: &mut [u8], op: Combiner<'_>) -> Result<()> {
        let team = self.team;
        for chunk in data.chunks_mut(self.chunk(op.description.element)) {
            match team.levels_to_reduce(false) {
                Some(levels) => self.scan_two_level(levels, chunk, op).await?,
                None => self.combine_earlier(team.everyone(), chunk, op).await?,
            }
            self.pace(chunk.len()).await?;
        }
        Ok(())
    }

    pub(crate) async fn gather(&mut self, root: usize, input: &[u8]) -> Result<Option<Vec<u8>>> {
        let team = self.team;
        let all = match &team.levels {
            Some(levels) => self.gather_two_level(levels, root, input).await?,
            None => self.gather_tree(team.everyone(), root, input, |_| input.len()).await?,
        };
        self.pace(input.len() * team.ranks.len()).await.map(|()| all)
    }

    pub(crate) async fn allgather(&mut self, input: &[u8]) -> Result<Vec<u8>> {
        let (team, len) = (self.team, input.len());
        let mut output = vec![0; len * team.ranks.len()];
        if len == 0
            || self.try_native(&mut Collective::Allgather { input, output: &mut output }).await?
        {
            return Ok(output);
        }
        match &team.levels {
            Some(levels) => output = self.allgather_two_level(levels, input, output).await?,
            None => {
                let share = |member| member * len..(member + 1) * len;
                output[share(team.me)].copy_from_slice(input);
                self.allgather_in_place(team.everyone(), &mut output, share).await?;
            }
        }
        self.drain_sends().await.map(|()| output)
    }

    pub(crate) async fn allgatherv(&mut self, input: &[u8]) -> Result<Vec<Vec<u8>>> {
        let team = self.team;
        let all = match &team.levels {
            Some(levels) => self.allgatherv_two_level(levels, input).await?,
            None => self.allgather_uneven(team.everyone(), input).await?,
        };
        self.drain_sends().await.map(|()| all)
    }

    /// Not in two levels, where a leader would hold and send the data of its whole node.
    pub(crate) async fn alltoall(&mut self, input: &[u8]) -> Result<Vec<u8>> {
        let mut output = vec![0; input.len()];
        if !input.is_empty()
            && !self.try_native(&mut Collective::Alltoall { input, output: &mut output }).await?
        {
            let outgoing: Vec<_> = input.chunks(input.len() / self.team.ranks.len()).collect();
            let blocks = self.alltoall_bruck(self.team.everyone(), &outgoing, true).await?;
            self.lay_out(&blocks, &mut output)?;
            self.drain_sends().await?;
        }
        Ok(output)
    }

    pub(crate) async fn alltoallv(&mut self, outgoing: &[&[u8]]) -> Result<Vec<Vec<u8>>> {
        let incoming = self.alltoall_bruck(self.team.everyone(), outgoing, false).await?;
        self.drain_sends().await.map(|()| incoming)
    }

    fn lay_out(&self, blocks: &[Vec<u8>], output: &mut [u8]) -> Result<()> {
        let places = output.chunks_mut(output.len() / blocks.len());
        for ((block, place), &peer) in blocks.iter().zip(places).zip(&*self.team.ranks) {
            if block.len() != place.len() {
                return Err(self.out_of_step(peer));
            }
            place.copy_from_slice(block);
        }
        Ok(())
    }

    fn chunk(&self, element: usize) -> usize {
        CHUNK.max(LARGE * self.team.ranks.len()).next_multiple_of(element)
    }

    /// Ends a step that moved `bytes` without making its senders wait.
    async fn pace(&mut self, bytes: usize) -> Result<()> {
        let team = self.team;
        if team.run_ahead.fetch_add(bytes + MESSAGE_COST, Relaxed) + bytes >= MAX_RUN_AHEAD {
            team.run_ahead.store(0, Relaxed);
            Box::pin(self.barrier_by_messages()).await?;
        }
        self.drain_sends().await
    }
}
