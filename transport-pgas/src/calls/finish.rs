//! Waiting until nothing is in flight, and then freeing the objects that nobody has any more.

use std::sync::{Arc, TryLockError};

use transport_core::{Error, Result, Team, backend::lock, record, runtime};

use super::{Traffic, runtime::Runtime};

/// What a rank does whenever it is given work while it waits for the others.
pub(crate) trait IdleWork {
    fn is_due(&self) -> bool;

    fn run(&mut self) -> Result<()>;
}

#[track_caller]
pub(crate) fn finish<R>(
    team: &Team,
    call: &'static str,
    body: impl FnOnce() -> Result<R>,
    work: Option<&mut dyn IdleWork>,
) -> Result<R> {
    runtime::check_may_wait()?;
    if runtime::is_checking(team) {
        let _call = record::enter_untimed(team, call);
        // A round's end is apart from the order of collectives, so would not notice another.
        runtime::agree(team, call, "at its start", Ok(()), &mut [])?;
    }
    let result = body();
    let _call = record::enter_collective(team, call);
    let vote = result.as_ref().map(drop).map_err(Clone::clone);
    match Runtime::of(team) {
        _ if vote.as_ref().is_err_and(Error::is_fatal) => {
            vote.inspect_err(|it| team.fail(it.clone()))
        }
        Some(runtime) => runtime.finish(call, vote, work),
        None => runtime::agree(team, call, "at its end", vote.and(team.flush()), &mut []),
    }
    .and(result)
}

/// Frees the arrays that every member has dropped. Collective, and fails unless all pass the same.
pub(crate) fn free_dropped(team: &Team, call: &'static str, detail: &str) -> Result<()> {
    let runtime = Runtime::of(team);
    let mut unused = runtime.as_ref().map_or(Vec::new(), |it| it.unused_objects(Traffic::Awaited));
    runtime::agree(team, call, detail, Ok(()), &mut unused)?;
    runtime.inspect(|runtime| _ = runtime.free_objects(&unused));
    // So that what follows finds the memory that the neighbours have freed.
    if unused.contains(&1) { team.sync() } else { Ok(()) }
}

impl Runtime {
    fn finish(
        &self,
        call: &'static str,
        mut vote: Result<()>,
        mut work: Option<&mut dyn IdleWork>,
    ) -> Result<()> {
        let finishing = self.is_finishing.try_lock();
        if let Err(TryLockError::WouldBlock) = finishing {
            return Err(Error::Invalid("the team is in the middle of another `finish`".into()));
        }
        // A handle that is dropped later may have sent to the next round.
        let mut unused = self.unused_objects(Traffic::Any);
        self.writer().flush()?;
        self.stream.end_round()?;
        while !self.stream.wait_for_end(call, || work.as_ref().is_some_and(|it| it.is_due()))? {
            vote = vote.and(work.as_mut().map_or(Ok(()), |work| work.run()));
        }
        // A handler may have kept a new handle.
        unused.iter_mut().zip(self.unused_objects(Traffic::Any)).for_each(|(a, b)| *a &= b);

        let failure = lock(&self.failure).take().map(|(first, count)| match count {
            1 => first,
            _ => format!("{first} (and {} more failed)", count - 1),
        });
        let is_ours = vote.is_ok() && failure.is_some();
        let vote = vote.and(failure.map_or(Ok(()), |reason| Err(Error::Invalid(reason))));
        let vote = vote.and(self.team.flush());
        let agreed = runtime::agree(&self.team, call, "at its end", vote, &mut unused);
        if agreed.is_ok() && self.free_objects(&unused) {
            self.close();
        }
        // Only now, so that the state is as this `finish` has left it until the next wait.
        self.stream.begin_round();
        agreed.map_err(|error| match error {
            Error::Invalid(reason) if is_ours => Error::Remote { rank: self.team.rank(), reason },
            error => error,
        })
    }

    /// For each object, 1 if this rank has no handle to it, and its traffic is within `traffic`.
    fn unused_objects(&self, traffic: Traffic) -> Vec<u8> {
        let table = lock(&self.table);
        let unused = table.objects.iter().map(|(_, object)| {
            let is_quiet = traffic == Traffic::Any || object.traffic == traffic;
            u8::from(is_quiet && Arc::strong_count(&object.handles) == 1)
        });
        unused.collect()
    }

    /// Frees the objects that all members have found unused, and says whether none is left.
    fn free_objects(&self, unused: &[u8]) -> bool {
        let (mut table, mut unused) = (lock(&self.table), unused.iter());
        table.objects.retain(|_, _| unused.next() != Some(&1));
        let orphans = table.handlers.iter().filter(|(_, it)| !table.objects.contains(it.object));
        let orphans: Vec<_> = orphans.map(|(number, _)| number).collect();
        let freed: Vec<_> = orphans.into_iter().map(|it| table.handlers.remove(it)).collect();
        let is_empty = table.objects.is_empty();
        // The state's own `drop` may use other objects.
        drop(table);
        drop(freed);
        is_empty
    }
}
