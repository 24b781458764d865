//! Contexts, and what completes and orders their operations.

use std::{
    ffi::c_int,
    ptr,
    sync::atomic::{
        AtomicBool,
        Ordering::{Relaxed, Release, SeqCst},
        fence,
    },
};

use transport::{ContextOptions, Error, Result, Team, World, backend::lock};

use crate::{
    library::Library,
    routine::{Routine, checked_pe, input},
    segments::{Segment, Segments},
    sites,
    teams::TeamHandle,
};

/// A `shmem_ctx_t`: one of two constants, or the address of a context.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct ContextHandle(usize);

impl ContextHandle {
    const INVALID: Self = Self(0);
    const DEFAULT: Self = Self(1);

    #[inline(always)]
    pub(crate) fn get(self) -> Result<&'static Context> {
        let library = Library::get()?;
        match self {
            Self::DEFAULT => Ok(&library.default),
            Self::INVALID => Err(Error::Invalid("the context is SHMEM_CTX_INVALID".into())),
            // SAFETY: the program has not destroyed a context that it passes.
            Self(address) => Ok(unsafe { &*ptr::with_exposed_provenance(address) }),
        }
    }

    /// For the routines that do nothing with the invalid one.
    #[inline(always)]
    fn if_valid(self, routine: Routine, work: impl FnOnce(&Context) -> Result<()>) {
        routine.with(|_| if self == Self::INVALID { Ok(()) } else { work(self.get()?) });
    }
}

pub(crate) struct Context {
    pub(crate) segments: Segments,
    inner: transport::Context,
    /// The team that numbers its PEs, unless that is the world.
    pub(crate) team: Option<(TeamHandle, Team)>,
    pes: usize,
    pub(crate) is_batching: bool,
    has_batched_atomics: AtomicBool,
    /// Then a fence of the CPU completes everything. A report must see each flush, so never with one.
    is_all_mapped: AtomicBool,
}

/// Symmetric memory on one PE.
#[derive(Clone, Copy)]
pub(crate) struct Target<'a> {
    pub(crate) segment: &'a Segment,
    /// In the world.
    pub(crate) pe: usize,
    pub(crate) offset: usize,
}

impl Context {
    pub(crate) fn new(
        world: &World,
        team: Option<(TeamHandle, Team)>,
        batching: bool,
    ) -> Result<Self> {
        // Without the progress thread, a batch would wait for calls at both of its ends.
        let is_batching = batching && world.capabilities().progress_thread;
        Ok(Self {
            segments: Segments::default(),
            inner: world.context_with(ContextOptions::new().batching(is_batching))?,
            pes: team.as_ref().map_or(world.size(), |(_, team)| team.size()),
            team,
            is_batching,
            has_batched_atomics: false.into(),
            is_all_mapped: (!sites::is_recording()).into(),
        })
    }

    pub(crate) fn add(&self, segment: &Segment) {
        self.is_all_mapped.fetch_and(segment.is_all_mapped(), Relaxed);
        self.segments.add(segment.in_context(&self.inner));
    }

    #[inline(always)]
    pub(crate) fn world_pe(&self, pe: c_int) -> Result<usize> {
        let pe = checked_pe(pe, self.pes)?;
        self.team.as_ref().map_or(Ok(pe), |(_, team)| team.world_rank(pe))
    }

    /// The `len` bytes at `address` on the world's `pe`.
    #[inline(always)]
    pub(crate) fn locate<T>(&self, address: *const T, len: usize, pe: usize) -> Result<Target<'_>> {
        match self.segments.find(address.addr(), len) {
            Some(segment) => Ok(Target { segment, pe, offset: segment.offset(address.addr(), pe) }),
            None => Err(self.not_symmetric(address.addr(), len)),
        }
    }

    /// [`locate`](Self::locate) for aligned cells, whose index it gives as the offset.
    #[inline(always)]
    pub(crate) fn locate_cells<T>(
        &self,
        first: *const T,
        count: usize,
        pe: usize,
    ) -> Result<Target<'_>> {
        #[cold]
        fn misaligned(address: usize, size: usize) -> Error {
            Error::Invalid(format!("the address {address:#x} is not aligned to {size} bytes"))
        }
        let (size, address) = (size_of::<T>(), first.addr());
        let target = self.locate(first, count.saturating_mul(size), pe)?;
        match address % size {
            0 => Ok(Target { offset: target.offset / size, ..target }),
            _ => Err(misaligned(address, size)),
        }
    }

    #[cold]
    fn not_symmetric(&self, address: usize, len: usize) -> Error {
        Error::Invalid(match self.segments.find(address, 0) {
            Some(_) => {
                format!("the {len} bytes at {address:#x} go past the end of symmetric memory")
            }
            None => format!(
                "the address {address:#x} is not symmetric: it is neither on the symmetric heap, \
                 nor a writable global or static variable of the executable"
            ),
        })
    }

    /// Programs count on a fetch seeing their earlier atomics, as it does where nothing is batched.
    #[inline(always)]
    pub(crate) fn before_atomic(&self, fetches: bool) -> Result<()> {
        if !self.is_batching || self.has_batched_atomics.load(Relaxed) != fetches {
            return Ok(());
        }
        self.has_batched_atomics.store(!fetches, Relaxed);
        if fetches { self.quiet() } else { Ok(()) }
    }

    #[inline(always)]
    pub(crate) fn quiet(&self) -> Result<()> {
        if !self.is_all_mapped.load(Relaxed) {
            return self.inner.flush();
        }
        fence(SeqCst);
        Ok(())
    }
}

#[unsafe(no_mangle)]
extern "C" fn transport_shmem_quiet(routine: Routine, context: ContextHandle) {
    context.if_valid(routine, Context::quiet);
}

#[unsafe(no_mangle)]
extern "C" fn transport_shmem_fence(routine: Routine, context: ContextHandle) {
    context.if_valid(routine, |context| {
        fence(Release);
        if context.is_all_mapped.load(Relaxed) { Ok(()) } else { context.inner.flush() }
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn transport_shmem_pe_quiet(
    routine: Routine,
    context: ContextHandle,
    pes: *const c_int,
    count: usize,
) {
    context.if_valid(routine, |context| {
        // SAFETY: the caller's promise.
        unsafe { input(pes, count) }?.iter().try_for_each(|&pe| context.world_pe(pe).map(drop))?;
        // One flush overlaps its round trips, and costs only the PEs that were written to.
        if count == 0 { Ok(()) } else { context.quiet() }
    });
}

#[unsafe(no_mangle)]
extern "C" fn transport_shmem_context_create(routine: Routine, team: TeamHandle) -> ContextHandle {
    routine.with(|library| {
        let Some(members) = team.find()? else { return Ok(ContextHandle::INVALID) };
        let team = (team != TeamHandle::WORLD).then(|| (team, members.team.clone()));
        let context = Box::new(Context::new(&library.world, team, library.environment.batching)?);
        let mut contexts = lock(&library.contexts);
        // SAFETY: segments are removed under that lock.
        let segments = Vec::from_iter(unsafe { library.default.segments.all() });
        segments.into_iter().rev().for_each(|segment| context.add(segment));
        let address = ptr::from_ref(&*context).expose_provenance();
        contexts.insert(address, context);
        Ok(ContextHandle(address))
    })
}

#[unsafe(no_mangle)]
extern "C" fn transport_shmem_context_destroy(routine: Routine, context: ContextHandle) {
    routine.with(|library| {
        let removed = lock(&library.contexts).remove(&context.0);
        match removed {
            Some(context) => context.quiet(),
            None if context == ContextHandle::INVALID => Ok(()),
            None => Err(Error::Invalid(format!("{:#x} is no context to destroy", context.0))),
        }
    });
}

#[unsafe(no_mangle)]
extern "C" fn transport_shmem_context_team(routine: Routine, context: ContextHandle) -> TeamHandle {
    let mut handle = TeamHandle::INVALID;
    context.if_valid(routine, |context| {
        handle = context.team.as_ref().map_or(TeamHandle::WORLD, |team| team.0);
        Ok(())
    });
    handle
}
