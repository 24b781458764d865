//! Teams, and the active sets of the deprecated collectives.

use std::{collections::HashMap, ffi::c_int, ptr, sync::Mutex};

use transport::{And, Error, Result, Team, World, backend::lock};

use crate::{
    library::Library,
    routine::{Routine, checked_pe},
    segments::Segment,
};

/// A `shmem_team_t`: one of three constants, or the address of its members.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct TeamHandle(usize);

impl TeamHandle {
    pub(crate) const INVALID: Self = Self(0);
    pub(crate) const WORLD: Self = Self(1);
    const SHARED: Self = Self(2);

    /// `None` for the invalid one.
    #[inline(always)]
    pub(crate) fn find(self) -> Result<Option<&'static Members>> {
        let teams = &Library::get()?.teams;
        Ok(match self {
            Self::WORLD => Some(&teams.world),
            Self::SHARED => Some(&teams.shared),
            // SAFETY: the program has not destroyed a team that it passes.
            Self(address) => unsafe { ptr::with_exposed_provenance::<Members>(address).as_ref() },
        })
    }

    #[inline(always)]
    pub(crate) fn get(self) -> Result<&'static Team> {
        let invalid = || Error::Invalid("the team is SHMEM_TEAM_INVALID".into());
        self.find()?.map(|members| &members.team).ok_or_else(invalid)
    }
}

/// Their numbers in the world either rise or fall.
pub(crate) struct Members {
    pub(crate) team: Team,
    /// What its configuration asked for. There is no limit.
    contexts: c_int,
}

impl Members {
    pub(crate) fn world_pe(&self, pe: c_int) -> Result<usize> {
        self.team.world_rank(checked_pe(pe, self.team.size())?)
    }

    fn number_of(&self, world_pe: usize) -> Result<Option<usize>> {
        let (mut low, mut high) = (0, self.team.size() - 1);
        let is_rising = self.team.world_rank(low)? < self.team.world_rank(high)?;
        while low < high {
            let middle = low.midpoint(high);
            let found = self.team.world_rank(middle)?;
            let is_before = found != world_pe && (found < world_pe) == is_rising;
            (low, high) = if is_before { (middle + 1, high) } else { (low, middle) };
        }
        Ok((self.team.world_rank(low)? == world_pe).then_some(low))
    }
}

pub(crate) struct Teams {
    world: Members,
    shared: Members,
    /// The others, by their addresses.
    made: Mutex<HashMap<usize, Box<Members>>>,
    active_sets: Mutex<HashMap<[c_int; 3], TeamHandle>>,
}

impl Teams {
    /// Collective.
    pub(crate) fn new(world: &World, segments: &[Segment]) -> Result<Self> {
        let me = world.rank();
        let is_near = |&pe: &usize| world.node(pe).ok() == world.node(me).ok();
        let mut near = Vec::from_iter((0..world.size()).filter(is_near));
        let is_mapped =
            |&pe: &usize| pe == me || segments.iter().all(|it| it.bytes.ptr_at(pe).is_some());
        if !world.allreduce_one(near.iter().all(is_mapped), And)? {
            near = vec![me];
        }
        let [world, shared] =
            [Team::clone(world), world.subteam(near)?].map(|team| Members { team, contexts: 0 });
        Ok(Self { world, shared, made: Mutex::default(), active_sets: Mutex::default() })
    }

    /// `None` unless all the members exist. Only they communicate, and the others get the invalid team.
    fn strided(
        &self,
        parent: &Team,
        triplet: [c_int; 3],
        contexts: c_int,
    ) -> Result<Option<TeamHandle>> {
        let [start, stride, size] = triplet.map(i64::from);
        let exists = |pe| (0..parent.size() as i64).contains(&pe);
        if size < 1
            || stride == 0 && size > 1
            || !exists(start)
            || !exists(start + (size - 1) * stride)
        {
            return Ok(None);
        }
        let members = (0..size).map(|number| (start + number * stride) as usize);
        if !members.clone().any(|pe| pe == parent.rank()) {
            return Ok(Some(TeamHandle::INVALID));
        }
        let members = Box::new(Members { team: parent.subteam(members)?, contexts });
        let address = ptr::from_ref(&*members).expose_provenance();
        lock(&self.made).insert(address, members);
        Ok(Some(TeamHandle(address)))
    }
}

#[unsafe(no_mangle)]
extern "C" fn transport_shmem_team_split(
    routine: Routine,
    parent: TeamHandle,
    triplet: &[c_int; 3],
    contexts: c_int,
    new: &mut TeamHandle,
) -> c_int {
    let made = routine.with(|library| {
        parent.find()?.map_or(Ok(None), |it| library.teams.strided(&it.team, *triplet, contexts))
    });
    *new = made.unwrap_or(TeamHandle::INVALID);
    made.is_none().into()
}

/// Makes the team when its members first use it.
#[unsafe(no_mangle)]
extern "C" fn transport_shmem_active_set(
    routine: Routine,
    start: c_int,
    log_stride: c_int,
    size: c_int,
) -> TeamHandle {
    routine.with(|Library { world, teams, .. }| {
        let stride = if (0..31).contains(&log_stride) { 1 << log_stride } else { 0 };
        let triplet = [start, stride, size];
        if triplet == [0, 1, world.size() as c_int] {
            return Ok(TeamHandle::WORLD);
        }
        if let Some(&known) = lock(&teams.active_sets).get(&triplet) {
            return Ok(known);
        }
        let made = teams.strided(world, triplet, 0)?;
        let Some(team) = made.filter(|&team| team != TeamHandle::INVALID) else {
            let fault = if made.is_some() { "lacks this PE" } else { "has PEs that do not exist" };
            let set = format!("PE_start {start}, logPE_stride {log_stride} and PE_size {size}");
            return Err(Error::Invalid(format!("the active set of {set} {fault}")));
        };
        lock(&teams.active_sets).insert(triplet, team);
        Ok(team)
    })
}

#[unsafe(no_mangle)]
extern "C" fn transport_shmem_team_destroy(routine: Routine, team: TeamHandle) {
    routine.with(|library| {
        if lock(&library.teams.made).remove(&team.0).is_none() && team != TeamHandle::INVALID {
            return Err(Error::Invalid(format!("{:#x} is no team to destroy", team.0)));
        }
        let mut contexts = lock(&library.contexts);
        let own = contexts.extract_if(|_, it| it.team.as_ref().is_some_and(|it| it.0 == team));
        let own = Vec::from_iter(own);
        drop(contexts);
        own.iter().try_for_each(|(_, context)| context.quiet())
    });
}

/// Each is -1 for the invalid team.
#[repr(C)]
struct Description {
    my_pe: c_int,
    n_pes: c_int,
    contexts: c_int,
}

#[unsafe(no_mangle)]
extern "C" fn transport_shmem_team_describe(routine: Routine, team: TeamHandle) -> Description {
    let describe = |it: &Members| [it.team.rank() as c_int, it.team.size() as c_int, it.contexts];
    let [my_pe, n_pes, contexts] = routine.run(|| team.find()).map_or([-1; 3], describe);
    Description { my_pe, n_pes, contexts }
}

#[unsafe(no_mangle)]
extern "C" fn transport_shmem_team_translate(
    routine: Routine,
    from: TeamHandle,
    pe: c_int,
    to: TeamHandle,
) -> c_int {
    routine.run(|| {
        let world_pe = from.find()?.and_then(|from| from.world_pe(pe).ok());
        let number = to.find()?.zip(world_pe).map_or(Ok(None), |(to, pe)| to.number_of(pe))?;
        Ok(number.map_or(-1, |number| number as c_int))
    })
}
