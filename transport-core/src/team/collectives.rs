//! The collectives that move values without combining them.
//!
//! Each has a private `async fn`, which its blocking form polls and its `_async` form spawns.

use super::Team;
use crate::{
    backend::Collective,
    collective::{CollectiveGuard, CollectiveOp, Sequence, Signature},
    engine::check_may_wait,
    error::{Error, Result},
    record::Kind,
    request::Request,
    transfer::{flush_all, flush_at_once},
    value::{Landing, Value, bytes_of, decode},
};

impl Team {
    /// Completes all of this rank's earlier puts and atomics, then waits for every member.
    #[track_caller]
    pub fn barrier(&self) -> Result<()> {
        let _call = self.engine().enter("barrier", Kind::Collective(0));
        match self.0.next_sequence().try_start(&self.0, "barrier") {
            Ok(guard) if flush_at_once(self.engine()) => self.barrier_blocking(guard, "barrier"),
            guard => self.wait_for(|| self.flush_and_barrier(guard)),
        }
    }

    #[inline(always)]
    fn barrier_blocking(&self, guard: CollectiveGuard<'_>, name: &'static str) -> Result<()> {
        let fingerprint = Signature::new(name).fingerprint();
        // SAFETY: a barrier has no buffers.
        if unsafe { guard.run_at_once(&mut Collective::Barrier, fingerprint) }? {
            return Ok(());
        }
        self.wait_for(|| async move { guard.begin(Signature::new(name)).barrier().await })
    }

    /// Out of line, so that a collective that ends at once has no future on its stack.
    #[inline(never)]
    pub(super) fn wait_for<F: Future<Output = Result<()>>>(
        &self,
        start: impl FnOnce() -> F,
    ) -> Result<()> {
        self.engine().block_on(start())
    }

    /// [`barrier`](Self::barrier), without blocking.
    #[track_caller]
    pub fn barrier_async(&self) -> Request<()> {
        let _call = self.engine().enter("barrier_async", Kind::Collective(0));
        self.spawn(|team, sequence| async move { team.flush_and_barrier(Err(sequence)).await })
    }

    async fn flush_and_barrier(&self, guard: Result<CollectiveGuard<'_>, Sequence>) -> Result<()> {
        let guard = match guard {
            Ok(guard) => guard,
            Err(sequence) => sequence.start(&self.0, "barrier").await?,
        };
        let mut collective = guard.begin(Signature::new("barrier"));
        // The others must not be left waiting because an owner refused one of our writes.
        let mut refusal = None;
        if !flush_at_once(self.engine()) {
            refusal = flush_all(collective.call).await.err();
        }
        // Only now: a member may be waiting for one of those writes before it comes here.
        if self.engine().config.check {
            collective.agree(Ok(())).await?;
        }
        collective.barrier().await?;
        refusal.map_or(Ok(()), Err)
    }

    /// Waits for every member, as [`barrier`](Self::barrier) does, but completes no put or atomic.
    /// What a member has completed before it, all see after it.
    #[doc(alias("MPI_Barrier", "shmem_team_sync"))]
    #[track_caller]
    pub fn sync(&self) -> Result<()> {
        let _call = self.engine().enter("sync", Kind::Collective(0));
        match self.0.next_sequence().try_start(&self.0, "sync") {
            Ok(guard) => self.barrier_blocking(guard, "sync"),
            Err(sequence) => self.wait_for(|| self.syncing(sequence)),
        }
    }

    /// [`sync`](Self::sync), without blocking.
    #[track_caller]
    pub fn sync_async(&self) -> Request<()> {
        let _call = self.engine().enter("sync_async", Kind::Collective(0));
        self.spawn(|team, sequence| async move { team.syncing(sequence).await })
    }

    async fn syncing(&self, sequence: Sequence) -> Result<()> {
        self.begin(sequence, Ok(Signature::new("sync"))).await?.barrier().await
    }

    /// Copies `data` from `root` to every member, where it must have the same length.
    #[track_caller]
    pub fn broadcast<T: Value>(&self, root: usize, data: &mut [T]) -> Result<()> {
        let _call = self.engine().enter("broadcast", Kind::Collective(size_of_val(data)));
        self.engine().block_on(self.broadcasting(self.0.next_sequence(), root, data))
    }

    /// [`broadcast`](Self::broadcast), without blocking.
    #[track_caller]
    pub fn broadcast_async<T: Value>(&self, root: usize, mut data: Vec<T>) -> Request<Vec<T>> {
        let _call = self.engine().enter("broadcast_async", Kind::Collective(size_of_val(&*data)));
        self.spawn(|team, sequence| async move {
            team.broadcasting(sequence, root, &mut data).await.map(|()| data)
        })
    }

    async fn broadcasting<T: Value>(
        &self,
        sequence: Sequence,
        root: usize,
        data: &mut [T],
    ) -> Result<()> {
        let signature = self.rooted(Signature::of::<T>("broadcast").count(data.len()), root);
        let mut landing = Landing::new(data);
        self.begin(sequence, signature).await?.broadcast(root, landing.bytes()).await?;
        landing.commit()
    }

    /// Gives `root` the members' equally long `data`, joined in rank order, and the others `None`.
    #[track_caller]
    pub fn gather<T: Value>(&self, root: usize, data: &[T]) -> Result<Option<Vec<T>>> {
        let _call = self.engine().enter("gather", Kind::Collective(size_of_val(data)));
        self.engine().block_on(self.gathering(self.0.next_sequence(), root, data))
    }

    /// [`gather`](Self::gather), without blocking.
    #[track_caller]
    pub fn gather_async<T: Value>(&self, root: usize, data: Vec<T>) -> Request<Option<Vec<T>>> {
        let _call = self.engine().enter("gather_async", Kind::Collective(size_of_val(&*data)));
        self.spawn(|team, sequence| async move { team.gathering(sequence, root, &data).await })
    }

    async fn gathering<T: Value>(
        &self,
        sequence: Sequence,
        root: usize,
        data: &[T],
    ) -> Result<Option<Vec<T>>> {
        let signature = self.rooted(Signature::of::<T>("gather").count(data.len()), root);
        let all = self.begin(sequence, signature).await?.gather(root, bytes_of(data)).await?;
        all.as_deref().map(decode).transpose()
    }

    /// Returns the members' equally long `data`, joined in rank order.
    #[track_caller]
    pub fn allgather<T: Value>(&self, data: &[T]) -> Result<Vec<T>> {
        let _call = self.engine().enter("allgather", Kind::Collective(size_of_val(data)));
        self.engine().block_on(self.allgathering(self.0.next_sequence(), data))
    }

    /// [`allgather`](Self::allgather), without blocking.
    #[track_caller]
    pub fn allgather_async<T: Value>(&self, data: Vec<T>) -> Request<Vec<T>> {
        let _call = self.engine().enter("allgather_async", Kind::Collective(size_of_val(&*data)));
        self.spawn(|team, sequence| async move { team.allgathering(sequence, &data).await })
    }

    async fn allgathering<T: Value>(&self, sequence: Sequence, data: &[T]) -> Result<Vec<T>> {
        let signature = Signature::of::<T>("allgather").count(data.len());
        decode(&self.begin(sequence, Ok(signature)).await?.allgather(bytes_of(data)).await?)
    }

    /// Returns each member's `data`, whose lengths may differ.
    #[track_caller]
    pub fn allgatherv<T: Value>(&self, data: &[T]) -> Result<Vec<Vec<T>>> {
        let _call = self.engine().enter("allgatherv", Kind::Collective(size_of_val(data)));
        self.engine().block_on(self.allgathering_any(self.0.next_sequence(), data))
    }

    /// [`allgatherv`](Self::allgatherv), without blocking.
    #[track_caller]
    pub fn allgatherv_async<T: Value>(&self, data: Vec<T>) -> Request<Vec<Vec<T>>> {
        let _call = self.engine().enter("allgatherv_async", Kind::Collective(size_of_val(&*data)));
        self.spawn(|team, sequence| async move { team.allgathering_any(sequence, &data).await })
    }

    async fn allgathering_any<T: Value>(
        &self,
        sequence: Sequence,
        data: &[T],
    ) -> Result<Vec<Vec<T>>> {
        let mut collective = self.begin(sequence, Ok(Signature::of::<T>("allgatherv"))).await?;
        collective
            .allgatherv(bytes_of(data))
            .await?
            .into_iter()
            .map(|block| decode(&block))
            .collect()
    }

    /// Cuts `data` into one equal block for each member, and returns the blocks meant for this
    /// one, joined in rank order.
    #[track_caller]
    pub fn alltoall<T: Value>(&self, data: &[T]) -> Result<Vec<T>> {
        let _call = self.engine().enter("alltoall", Kind::Collective(size_of_val(data)));
        self.engine().block_on(self.transposing(self.0.next_sequence(), data))
    }

    /// [`alltoall`](Self::alltoall), without blocking.
    #[track_caller]
    pub fn alltoall_async<T: Value>(&self, data: Vec<T>) -> Request<Vec<T>> {
        let _call = self.engine().enter("alltoall_async", Kind::Collective(size_of_val(&*data)));
        self.spawn(|team, sequence| async move { team.transposing(sequence, &data).await })
    }

    async fn transposing<T: Value>(&self, sequence: Sequence, data: &[T]) -> Result<Vec<T>> {
        let (len, size) = (data.len(), self.size());
        let signature = match len % size {
            0 => Ok(Signature::of::<T>("alltoall").count(len)),
            _ => Err(Error::Invalid(format!(
                "alltoall cannot divide {len} elements among {size} ranks"
            ))),
        };
        decode(&self.begin(sequence, signature).await?.alltoall(bytes_of(data)).await?)
    }

    /// Sends `blocks[i]`, of any length, to member `i`, and returns the block from each.
    #[track_caller]
    pub fn alltoallv<T: Value>(&self, blocks: &[impl AsRef<[T]>]) -> Result<Vec<Vec<T>>> {
        let bytes = blocks.iter().map(|block| size_of_val(block.as_ref())).sum();
        let _call = self.engine().enter("alltoallv", Kind::Collective(bytes));
        let blocks = blocks.iter().map(AsRef::as_ref).collect();
        self.engine().block_on(self.transposing_any(self.0.next_sequence(), blocks))
    }

    /// [`alltoallv`](Self::alltoallv), without blocking.
    #[track_caller]
    pub fn alltoallv_async<T: Value>(&self, blocks: Vec<Vec<T>>) -> Request<Vec<Vec<T>>> {
        let bytes = blocks.iter().map(|block| size_of_val(&**block)).sum();
        let _call = self.engine().enter("alltoallv_async", Kind::Collective(bytes));
        self.spawn(|team, sequence| async move {
            let blocks = blocks.iter().map(Vec::as_slice).collect();
            team.transposing_any(sequence, blocks).await
        })
    }

    async fn transposing_any<T: Value>(
        &self,
        sequence: Sequence,
        blocks: Vec<&[T]>,
    ) -> Result<Vec<Vec<T>>> {
        let (len, size) = (blocks.len(), self.size());
        let signature = match len == size {
            true => Ok(Signature::of::<T>("alltoallv")),
            false => Err(Error::Invalid(format!("alltoallv got {len} blocks for {size} ranks"))),
        };
        let blocks: Vec<_> = blocks.into_iter().map(bytes_of).collect();
        let incoming = self.begin(sequence, signature).await?.alltoallv(&blocks).await?;
        incoming.into_iter().map(|block| decode(&block)).collect()
    }

    /// An agreement as a collective of its own.
    pub(crate) fn agree(&self, call: Signature, vote: Result<()>, bits: &mut [u8]) -> Result<()> {
        check_may_wait()?;
        let sequence = self.0.next_sequence();
        self.engine()
            .block_on(async { sequence.begin(&self.0, call).await?.agree_on(vote, bits).await })
    }

    pub(super) fn rooted(&self, signature: Signature, root: usize) -> Result<Signature> {
        self.0.rank_of(root).map(|_| signature.root(root))
    }

    /// Starts a collective whose arguments gave `signature`, or else gives up its place.
    #[inline]
    pub(super) async fn begin(
        &self,
        sequence: Sequence,
        signature: Result<Signature>,
    ) -> Result<CollectiveOp<'_>> {
        let name = signature.as_ref().map_or("a collective", |signature| signature.name);
        let guard = sequence.start(&self.0, name).await?;
        if !self.engine().config.check {
            return Ok(guard.begin(signature?));
        }
        // While checking, the others must hear of a bad argument that only this rank passed.
        let refused =
            |error: &Error| Signature::new(name).detail(format_args!("that failed: {error}"));
        let mut collective = guard.begin(signature.as_ref().map_or_else(refused, Signature::clone));
        let agreed = collective.agree(Ok(())).await;
        signature.and(agreed).map(|()| collective)
    }
}
