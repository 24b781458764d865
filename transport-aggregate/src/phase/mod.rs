//! Phases of aggregated operations on a region.

mod apply;
mod gather;
mod open;
mod opener;
mod private;
mod probe;
mod session;
mod updates;

use std::borrow::Borrow;

pub use apply::Apply;
pub use gather::Gather;
pub use opener::Opener;
pub use private::Private;
use transport_core::{AtomicOp, Atomics, Element, Number, Region, Result};
pub use updates::Phase;

use crate::Options;

/// A [`Region`] or an [`Atomics`].
pub trait Array<T: Element>: sealed::Array<T> {}

impl<T: Element> Array<T> for Region<T> {}
impl<T: Number> Array<T> for Atomics<T> {}

mod sealed {
    use transport_core::{Exclusive, extend::Channel, phase::Opening};

    use super::{Atomics, Element, Number, Region, Result};

    type Entered<'a, T> = Result<(Channel, Exclusive<'a, T>)>;

    pub trait Array<T: Element>: Send + Sync + Sized {
        fn as_region(&self) -> &Region<T>;

        fn enter(&mut self, opening: Opening) -> impl Future<Output = Entered<'_, T>> + Send;
    }

    impl<T: Element> Array<T> for Region<T> {
        fn as_region(&self) -> &Region<T> {
            self
        }

        fn enter(&mut self, opening: Opening) -> impl Future<Output = Entered<'_, T>> + Send {
            opening.exclusive(self)
        }
    }

    impl<T: Number> Array<T> for Atomics<T> {
        fn as_region(&self) -> &Region<T> {
            self
        }

        fn enter(&mut self, opening: Opening) -> impl Future<Output = Entered<'_, T>> + Send {
            opening.exclusive_atomics(self)
        }
    }
}

/// Opens phases on a [`Region`] or an [`Atomics`]. Opening is collective, and completes every
/// member's earlier operations.
///
/// The short forms use exclusive mode, so they need the rank's only handle to the region.
/// [`phase`](Self::phase) and [`shared_phase`](Self::shared_phase) lead to options and to the
/// `_async` forms.
///
/// No direct operation runs during an exclusive phase:
///
/// ```compile_fail,E0502
/// # use transport_aggregate::Aggregate;
/// # fn f(mut counts: transport_core::Atomics<u64>) -> transport_core::Result<()> {
/// let phase = counts.aggregate(transport_core::Add)?;
/// counts.add(0, 0, 1)?;
/// phase.finish()
/// # }
/// ```
pub trait Aggregate<T: Element>: Array<T> {
    /// Starts opening a phase, in the mode that `options` give.
    fn phase(&mut self, options: Options) -> Opener<'_, T, Self> {
        Opener::unique(self, options)
    }

    /// Starts opening a phase in shared mode, during which direct operations may run too.
    fn shared_phase(&self, options: Options) -> Opener<'_, T, Self> {
        Opener::shared(self, options)
    }

    /// [`Opener::aggregate`] with the default options.
    #[track_caller]
    fn aggregate(&mut self, op: impl Into<AtomicOp>) -> Result<Phase<'_, T>>
    where
        T: Number,
        Self: Borrow<Atomics<T>>,
    {
        self.phase(Options::new()).aggregate(op)
    }

    /// [`Opener::scatter`] with the default options.
    #[track_caller]
    fn scatter(&mut self) -> Result<Phase<'_, T>> {
        self.phase(Options::new()).scatter()
    }

    /// [`Opener::gather`] with the default options.
    #[track_caller]
    fn gather(&mut self) -> Result<Gather<'_, T>> {
        self.phase(Options::new()).gather()
    }

    /// [`Opener::apply`] with the default options.
    #[track_caller]
    fn apply<'a, V: Element>(
        &'a mut self,
        action: impl FnMut(usize, &mut T, V) + Send + 'a,
    ) -> Result<Apply<'a, T, V>> {
        self.phase(Options::new()).apply(action)
    }
}

impl<T: Element, R: Array<T>> Aggregate<T> for R {}
