//! One rank's part of a region. No memory is mapped, so that every operation has its cost.

use std::{
    ptr::NonNull,
    sync::{Arc, MutexGuard},
};

use transport_core::{
    Error, Result,
    backend::{Atomic, Auditor, Exposure, Place, Posted, Reach, Ticket, Window},
    bytemuck::allocation::try_zeroed_vec,
    rank_table::RankTable,
};

use crate::{
    audit::{Agent, Audit},
    buffers::{Input, Output},
    cluster::Cluster,
    job::Job,
    packet::{Access, Action, Id},
    segment::Segment,
};

pub(crate) struct SimWindow {
    job: Arc<Job>,
    rank: usize,
    team: u64,
    segment: Id,
    base: NonNull<u8>,
    size: usize,
    /// The world rank and segment of each member that has connected.
    members: RankTable<(usize, Id)>,
    audited: bool,
    _storage: Vec<u8>,
}

// SAFETY: the window only hands its pointer on.
unsafe impl Send for SimWindow {}
// SAFETY: as for `Send`.
unsafe impl Sync for SimWindow {}

impl SimWindow {
    pub(crate) fn allocate(job: Arc<Job>, exposure: &Exposure<'_>) -> Result<Self> {
        let misalignment = job.lock().chance.below(16);
        let mut storage = try_zeroed_vec::<u8>(exposure.bytes + misalignment)
            .map_err(|()| Error::library("allocating", "out of memory"))?;
        let base = NonNull::new(storage.as_mut_ptr().wrapping_add(misalignment));
        // SAFETY: the window keeps the storage, and withdraws its segment before freeing that.
        let mut window = unsafe { Self::attach(job, exposure, base.expect("it is allocated"))? };
        window._storage = storage;
        Ok(window)
    }

    /// # Safety
    /// `base` must be valid for the exposure's size until the window is closed or dropped.
    pub(crate) unsafe fn attach(
        job: Arc<Job>,
        exposure: &Exposure<'_>,
        base: NonNull<u8>,
    ) -> Result<Self> {
        let (ranks, mut cluster) = (exposure.members.ranks, job.lock());
        let (rank, audited) = (ranks[exposure.members.me], cluster.model.hostile);
        cluster.require_running(rank)?;
        let segment = cluster.new_id();
        // SAFETY: the caller's promise; closing and dropping both remove the segment.
        cluster.segments.insert(segment, unsafe { Segment::new(base, exposure.bytes) });
        drop(cluster);
        let (team, size, members) = (exposure.members.team, ranks.len(), RankTable::default());
        Ok(Self { job, rank, team, segment, base, size, members, audited, _storage: Vec::new() })
    }

    fn open(&self) -> Result<MutexGuard<'_, Cluster>> {
        let cluster = self.job.lock();
        cluster.require_running(self.rank)?;
        match cluster.segments.contains_key(&self.segment) {
            true => Ok(cluster),
            false => Err(Error::Closed("the window has been closed".into())),
        }
    }

    fn member(&self, member: usize) -> Result<(usize, Id)> {
        let unknown = || Error::Protocol(format!("member {member} was used before it connected"));
        self.members.get(member).copied().ok_or_else(unknown)
    }

    fn post(
        &self,
        (action, Place { member, offset }, len): (Action, Place, usize),
        inputs: [Option<Input>; 2],
        output: Option<Output>,
    ) -> Result<Posted> {
        let (target, segment) = self.member(member)?;
        let access = Access { action, segment, offset, len };
        Ok(self.open()?.post([self.rank, target], access, inputs, output))
    }
}

fn decode(member: usize, key: &[u8]) -> Result<(usize, Id)> {
    let (&[rank, segment], []) = key.as_chunks() else {
        return Err(Error::Protocol(format!("rank {member} sent a malformed window key")));
    };
    Ok((Id::from_ne_bytes(rank) as usize, Id::from_ne_bytes(segment)))
}

// SAFETY: `Segment::run` keeps to the bytes that are named. Inputs are read before an operation is
// done or abandoned, and outputs written only by the post or test that says it is done.
unsafe impl Window for SimWindow {
    fn base(&self) -> NonNull<u8> {
        self.base
    }

    fn key(&self) -> Vec<u8> {
        [self.rank as Id, self.segment].map(Id::to_ne_bytes).concat()
    }

    unsafe fn connect(&mut self, member: usize, key: &[u8]) -> Result<Reach> {
        self.members.push(member, decode(member, key)?);
        Ok(Reach::new(None, true))
    }

    fn can_connect_later(&self) -> bool {
        true
    }

    unsafe fn connect_later(&self, member: usize, key: &[u8]) -> Result<()> {
        self.members.insert(member, decode(member, key)?);
        Ok(())
    }

    unsafe fn put(&self, to: Place, data: *const u8, len: usize) -> Result<Posted> {
        // SAFETY: the caller's promise.
        self.post((Action::Put, to, len), [unsafe { Input::new(data, len) }, None], None)
    }

    unsafe fn get(&self, from: Place, data: *mut u8, len: usize) -> Result<Posted> {
        // SAFETY: the caller's promise.
        self.post((Action::Get, from, len), [None, None], unsafe { Output::new(data, len) })
    }

    unsafe fn atomic(&self, at: Place, atomic: &Atomic) -> Result<Posted> {
        let &Atomic { scalar, op, count, operand, expected, result, .. } = atomic;
        let len = count * scalar.size();
        // SAFETY: the caller's promise.
        let (inputs, output) = unsafe {
            ([Input::new(operand, len), Input::new(expected, len)], Output::new(result, len))
        };
        let action = Action::Atomic { scalar, op, fetches: output.is_some() };
        self.post((action, at, len), inputs, output)
    }

    fn flush(&self, member: usize) -> Result<Posted> {
        Ok(self.open()?.flush(self.rank, self.member(member)?.1))
    }

    fn fence(&self, member: usize) -> Result<bool> {
        Ok(self.open()?.fence(self.rank, self.member(member)?.0))
    }

    unsafe fn test(&self, ticket: Ticket) -> Result<bool> {
        Ok(self.open()?.test(self.rank, ticket.0 as Id))
    }

    unsafe fn abandon(&self, ticket: Ticket) -> bool {
        self.job.lock().abandon(self.rank, ticket.0 as Id);
        true
    }

    fn sync(&self) -> Result<()> {
        if let Some(segment) = self.open()?.segments.get_mut(&self.segment) {
            segment.watched = true;
        }
        Ok(())
    }

    fn auditor(&self) -> Option<&dyn Auditor> {
        self.audited.then_some(self)
    }

    fn close(&self) -> Result<()> {
        self.job.rendezvous(self.rank, self.team, self.size)?;
        self.job.lock().segments.remove(&self.segment);
        Ok(())
    }
}

impl Auditor for SimWindow {
    fn cpu_atomic(&self, address: usize, len: usize) {
        let offset = address - self.base.as_ptr().addr();
        self.job.lock().audit(self.rank, self.segment, Agent::Cpu, offset..offset + len);
    }

    fn exclusive_phase(&self) {
        if let Some(segment) = self.job.lock().segments.get_mut(&self.segment) {
            segment.audit = Audit::default();
        }
    }
}

impl Drop for SimWindow {
    fn drop(&mut self) {
        self.job.lock().segments.remove(&self.segment);
    }
}
