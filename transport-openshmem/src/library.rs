//! Initializing and finalizing, and what exists in between.

use std::{
    collections::HashMap,
    ffi::c_int,
    ptr,
    sync::{
        Mutex, Once,
        atomic::{
            AtomicPtr,
            Ordering::{Acquire, Relaxed, Release},
        },
    },
};

use transport::{Builder, Error, Result, World, backend::lock};
use transport_bootstrap::Launcher;

use crate::{
    context::Context,
    environment::{BATCHING, Environment, HELP},
    heap::Heap,
    routine::{IS_ENDING, Routine, say},
    segments::Segment,
    sites, statics,
    teams::Teams,
};

static LIBRARY: AtomicPtr<Library> = AtomicPtr::new(ptr::null_mut());

/// How many initializations have not been finalized.
static DEPTH: Mutex<usize> = Mutex::new(0);

pub(crate) struct Library {
    pub(crate) world: World,
    pub(crate) environment: Environment,
    pub(crate) default: Context,
    /// The other contexts, by their addresses. This is locked while segments come and go.
    pub(crate) contexts: Mutex<HashMap<usize, Box<Context>>>,
    pub(crate) teams: Teams,
    pub(crate) heap: Mutex<Heap>,
}

impl Library {
    #[inline(always)]
    pub(crate) fn get() -> Result<&'static Self> {
        #[cold]
        fn refuse() -> Error {
            Error::Invalid(
                "it was called before shmem_init, or after the last shmem_finalize".into(),
            )
        }
        // SAFETY: it lives until the last `shmem_finalize`, which no other call may overlap.
        unsafe { LIBRARY.load(Acquire).as_ref() }.ok_or_else(refuse)
    }

    /// A forked child is no PE.
    pub(crate) fn forget() {
        LIBRARY.store(ptr::null_mut(), Relaxed);
    }

    fn start(mpi_world: Option<i32>) -> Result<Self> {
        let (environment, world) = (Environment::read()?, join(mpi_world)?);
        sites::bind(&world);
        // Before the progress thread starts, which could write to the statics as they move.
        let statics = statics::expose(&world)?;
        let (heap, first) = Heap::new(&world, environment.heap_limit)?;
        let segments = Vec::from_iter(statics.into_iter().chain([first]));
        let library = Self {
            default: Context::new(&world, None, environment.batching)?,
            teams: Teams::new(&world, &segments)?,
            heap: Mutex::new(heap),
            contexts: Mutex::default(),
            environment,
            world,
        };
        segments.iter().try_for_each(|segment| library.add_segment(segment))?;
        library.introduce_itself();
        library.world.sync().map(|()| library)
    }

    fn introduce_itself(&self) {
        let (Environment { version, info, .. }, backend) =
            (&self.environment, &self.world.capabilities().backend);
        if self.world.rank() == 0 && (*version || *info) {
            let help = if *info { format!("\n{HELP}") } else { String::new() };
            println!("transport {}, OpenSHMEM 1.6, on {backend}{help}", env!("CARGO_PKG_VERSION"));
        }
    }

    /// Makes it symmetric in every context.
    pub(crate) fn add_segment(&self, segment: &Segment) -> Result<()> {
        let (contexts, is_mapped) = (lock(&self.contexts), segment.is_all_mapped());
        contexts.values().map(|it| &**it).chain([&self.default]).for_each(|it| it.add(segment));
        if self.environment.debug {
            let reach = if is_mapped { "mapped by all PEs" } else { "reached through the network" };
            say(format_args!("{:#x?} is symmetric, and {reach}", segment.addresses));
        }
        // Batches, and on most networks much else, are applied by their target.
        match if is_mapped { Ok(()) } else { self.world.start_progress_thread() } {
            Err(Error::Unavailable(reason)) => {
                static WARNING: Once = Once::new();
                let effect = "so an operation may wait until its target calls the library";
                if self.world.rank() == 0 {
                    WARNING.call_once(|| say(format_args!("warning: {reason}, {effect}")));
                }
                Ok(())
            }
            started => started,
        }
    }

    pub(crate) fn remove_segment(&self, start: usize) {
        let contexts = lock(&self.contexts);
        let all = contexts.values().map(|it| &**it).chain([&self.default]);
        // SAFETY: it holds no allocation, so the program has no address in it.
        all.for_each(|context| unsafe { context.segments.remove(start) });
    }
}

fn join(mpi_world: Option<i32>) -> Result<World> {
    let builder = Builder::new().declare(&[BATCHING]);
    // Asked before MPI may have changed the environment.
    let launched = Launcher::detect().size();
    let world = match mpi_world {
        // SAFETY: `c/mpi.c` keeps MPI running until the world has ended. The backend refuses a
        // progress thread below `MPI_THREAD_MULTIPLE`.
        #[cfg(feature = "mpi")]
        Some(handle) => unsafe { builder.adopt_mpi(handle) }.init()?,
        _ => builder.init()?,
    };
    match launched.filter(|&size| size > world.size()) {
        None => Ok(world),
        Some(size) => Err(Error::Invalid(format!(
            "MPI does not see the {size} PEs that were started: use MPI's own launcher"
        ))),
    }
}

/// Returns the thread level, or -1 after it has printed why it failed.
#[unsafe(no_mangle)]
extern "C" fn transport_shmem_init(routine: Routine, mpi_world: Option<&i32>) -> c_int {
    const FUNNELED: c_int = 1;
    const MULTIPLE: c_int = 3;
    let mut depth = lock(&DEPTH);
    if *depth == 0 {
        match Library::start(mpi_world.copied()) {
            Ok(library) => LIBRARY.store(Box::into_raw(Box::new(library)), Release),
            Err(error) => {
                routine.report(&error);
                return -1;
            }
        }
    }
    *depth += 1;
    routine.with(|it| Ok(if it.world.capabilities().any_thread { MULTIPLE } else { FUNNELED }))
}

/// `at_exit` ends all the initializations that are left.
#[unsafe(no_mangle)]
extern "C" fn transport_shmem_finalize(routine: Routine, at_exit: bool) {
    let library = LIBRARY.load(Acquire);
    if IS_ENDING.load(Relaxed) || at_exit && library.is_null() {
        return;
    }
    let mut depth = lock(&DEPTH);
    if !at_exit && *depth != 1 {
        routine.with(|library| library.world.barrier());
        return *depth -= 1;
    }
    routine.with(|library| library.world.clone().finalize());
    *depth = 0;
    LIBRARY.store(ptr::null_mut(), Release);
    IS_ENDING.store(at_exit, Relaxed);
    // The program's later exit handlers may still read the heap.
    if !at_exit {
        // SAFETY: it came from a box, and has been withdrawn.
        drop(unsafe { Box::from_raw(library) });
    }
}

#[unsafe(no_mangle)]
extern "C" fn transport_shmem_is_initialized() -> bool {
    !LIBRARY.load(Acquire).is_null()
}

#[unsafe(no_mangle)]
extern "C" fn transport_shmem_is_ending() -> bool {
    IS_ENDING.load(Relaxed)
}
