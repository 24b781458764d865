//! One-sided communication behind one trait: put, get, atomics and collectives over shared memory,
//! MPI, libfabric and UCX.
//!
//! ```
//! use transport::prelude::*;
//!
//! transport::run(|world| {
//!     let counter = world.atomics::<u64>(1, Ops::ADD)?;
//!     let ticket = counter.fetch_add(0, 0, 1)?;
//!     assert_eq!(world.allreduce_one(ticket, Max)?, world.size() as u64 - 1);
//!     Ok(())
//! })?;
//! # Ok::<(), transport::Error>(())
//! ```
//!
//! Start with [`run`], and then see [`Team`], [`Region`], [`Atomics`] and [`aggregate`].
//!
//! The features `shm`, `sim` (both on by default), `mpi`, `ofi` and `ucx` choose the backends that
//! are compiled in, and `pmix` lets Open MPI's `mpirun` start the others. `TRANSPORT_BACKEND` or a
//! [`Builder`] chooses among them at run time. The feature `pgas` adds the module of that name: remote calls,
//! distributed arrays and global pointers.

mod builder;
mod choice;
#[cfg(doctest)]
mod manual;
mod settings;
mod simulated;
mod start;
mod survey;
mod thread_job;
mod wireup;

pub use builder::Builder;
pub use start::start_backend;
pub use transport_core::{
    Add, And, AtomicOp, Atomics, Bytewise, Context, ContextOptions, Counters, Element, Error,
    Exclusive, Key, LogicalAnd, LogicalOr, LogicalXor, Max, Message, Min, Nbi, Number, OneSided,
    Ops, Or, Product, ReduceOp, Reduction, Region, Request, Result, Scalar, Settings, Stride, Sum,
    Team, Value, World, Xor, backend, bytemuck, extend,
};
/// ```
/// #[derive(Clone, Copy, transport::Pod, transport::Zeroable)]
/// #[repr(C)]
/// struct Edge(u32, f32);
/// ```
///
/// Padding is refused, and so is a field that not all bits are valid for:
///
/// ```compile_fail,E0080
/// #[derive(Clone, Copy, transport::Pod, transport::Zeroable)]
/// #[repr(C)]
/// struct Edge(u8, f32);
/// ```
///
/// ```compile_fail,E0277
/// #[derive(Clone, Copy, transport::Pod, transport::Zeroable)]
/// #[repr(transparent)]
/// struct Wrapper<T>(T);
/// transport::bytemuck::cast::<u8, Wrapper<bool>>(2);
/// ```
pub use transport_derive::Pod;
pub use transport_derive::Zeroable;
#[cfg(feature = "pgas")]
pub use transport_pgas as pgas;

// A glob, so that our derives take the place of bytemuck's, which have the names of its traits.
pub use self::marker_traits::*;
mod marker_traits {
    pub use transport_core::{Pod, Zeroable};
}

/// Aggregation: write the plain loop of tiny remote updates, and get the strategy that suits the
/// network.
///
/// - [`Aggregate`](aggregate::Aggregate) opens a phase on a region: atomic updates, assignments,
///   reads, or a closure of your own at the owner.
/// - [`Exchange`](aggregate::Exchange) carries items of any plain type between all ranks.
/// - [`Layout`](aggregate::Layout) maps a global index to its owner.
/// - [`Options`](aggregate::Options), the [`SETTINGS`](aggregate::SETTINGS) and a
///   [`Profile`](aggregate::Profile) override the [`Choice`](aggregate::Choice) that is made otherwise.
///
/// ```
/// use transport::{Result, prelude::*};
///
/// fn count(counts: &mut Atomics<u64>, keys: &[(usize, usize)]) -> Result<()> {
///     let phase = counts.aggregate(Add)?;
///     let mut updates = phase.pusher();
///     for &(rank, index) in keys {
///         updates.push(rank, index, 1)?;
///     }
///     drop(updates);
///     phase.finish()
/// }
/// ```
pub mod aggregate {
    pub use transport_aggregate::{
        Aggregate, Apply, Array, Choice, Exchange, Fetcher, Gather, Kind, Layout, Mode, Opener,
        Options, Outbox, Phase, Profile, Pusher, Reader, Round, SETTINGS, Strategy, Tuned,
        check_settings, choices,
    };
}

/// What most programs need.
pub mod prelude {
    #[cfg(feature = "pgas")]
    pub use crate::pgas::Pgas;
    pub use crate::{
        Add, And, Atomics, Max, Min, Ops, Or, Product, Region, Sum, Team, World, Xor,
        aggregate::Aggregate,
    };
}

/// Runs `program` as one rank of the job that this process was started in. See [`Builder::run`].
#[track_caller]
pub fn run<T: Send>(program: impl Fn(&World) -> Result<T> + Sync) -> Result<T> {
    Builder::new().run(program)
}

/// Joins the job, for a host that owns `main`. See [`Builder::init`].
pub fn init() -> Result<World> {
    Builder::new().init()
}

/// Runs `program` on `ranks` ranks inside a `#[test]`. See [`Builder::test`].
#[track_caller]
pub fn test<T: Send>(ranks: usize, program: impl Fn(&World) -> Result<T> + Sync) -> Vec<T> {
    Builder::new().test(ranks, program)
}
