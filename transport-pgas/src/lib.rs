//! Remote calls, distributed arrays and global pointers. [`Pgas`] adds them to any team.
//!
//! - An [`Object`] has state on each rank, and [`Handler`]s that other ranks send to or call.
//! - [`Pgas::finish`] waits for all the work that those cause, and [`Pgas::run_tasks`] balances it.
//! - An [`Array`] is spread over the ranks, and used by global indices.
//! - A [`GlobalPtr`] points into any rank's [`Heap`], which is reached by one-sided operations.
//!
//! ```
//! use transport::prelude::*;
//!
//! transport::test(3, |world| {
//!     let names = world.object(Vec::<String>::new())?;
//!     let add = names.handler("add", |names, name: String| Ok(names.push(name)))?;
//!     let count = names.handler("count", |names, ()| Ok(names.len()))?;
//!     world.finish(|| add.send(0, format!("rank {}", world.rank())))?;
//!     assert_eq!(count.call(0, ()).wait()?, 3);
//!     Ok(())
//! });
//! ```

mod array;
mod calls;
mod heap;
mod tasks;

use std::path::Path;

pub use array::{Array, ArrayBuilder, Coordinates, Distribution, Local};
pub use calls::{Argument, Call, Handler, Object, Payload, Plain, PlainVec};
pub use heap::{GlobalPtr, Heap, HeapAtomics};
use transport_core::{Element, Number, Result, Team, record};

/// What this crate adds to a [`Team`]. Each method that returns a `Result` is collective.
pub trait Pgas: sealed::Sealed {
    /// Makes an object that has `state` on this rank. The library owns the state, until every
    /// member has dropped the object and its handlers, and a [`finish`](Self::finish) has ended.
    #[doc(alias("dist_object", "actor"))]
    #[track_caller]
    fn object<S: Send + 'static>(&self, state: S) -> Result<Object<S>> {
        let _call = record::enter_collective(self.team(), "object");
        Object::new(self.team(), state)
    }

    /// Runs `body`, and waits until every send to this team's objects has been handled and every
    /// call answered, also those that handlers make. Then it does what a barrier does.
    ///
    /// It fails on all members if any `body` fails, or a handler has failed on a send.
    ///
    /// Once `body` has returned, what this rank's other threads send or call leaves only after the end.
    #[track_caller]
    fn finish<R>(&self, body: impl FnOnce() -> Result<R>) -> Result<R> {
        calls::finish(self.team(), "finish", body, None)
    }

    /// Runs every member's `tasks`, and those that `run` pushes to its second argument, each once
    /// and on any member. Idle members steal from busy ones. It ends as a [`finish`](Self::finish).
    ///
    /// `run` is called on this thread, newest task first, and may wait. If it fails, the other
    /// tasks still run.
    #[doc(alias("work stealing", "task pool"))]
    #[track_caller]
    fn run_tasks<T: Payload>(
        &self,
        tasks: impl IntoIterator<Item = T>,
        run: impl FnMut(T, &mut Vec<T>) -> Result<()>,
    ) -> Result<()> {
        let _call = record::enter_untimed(self.team(), "run_tasks");
        tasks::run(self.team(), tasks.into_iter().collect(), run)
    }

    /// Starts making a zeroed array of `shape`, such as `1000` or `[rows, columns]`.
    fn array<T: Element>(&self, shape: impl Coordinates) -> ArrayBuilder<'_, T> {
        ArrayBuilder::new(self.team(), shape)
    }

    /// Reads a NumPy file into a new array of balanced blocks. For another distribution, or halos,
    /// make the array and call [`Array::load`].
    #[track_caller]
    fn load_array<T: Number>(&self, path: impl AsRef<Path>) -> Result<Array<T>> {
        let _call = record::enter_collective(self.team(), "load_array");
        array::load_new(self.team(), path.as_ref())
    }

    /// Makes a heap with room for `bytes` on this rank. The sizes may differ.
    #[track_caller]
    fn heap(&self, bytes: usize) -> Result<Heap> {
        let _call = record::enter_collective(self.team(), "heap");
        Heap::new(self.team(), bytes)
    }
}

impl Pgas for Team {}

mod sealed {
    use transport_core::Team;

    pub trait Sealed {
        fn team(&self) -> &Team;
    }

    impl Sealed for Team {
        fn team(&self) -> &Team {
            self
        }
    }
}
