//! Ending the job when a routine fails, since few of them can return an error.

use std::{
    ffi::{CStr, c_char, c_int},
    fmt::Display,
    io::{self, Write},
    ptr, slice,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use transport::{Error, Result};
use transport_bootstrap::{Launcher, report};

use crate::library::Library;

/// Set once the library has been ended for the program. Its exit handlers may then still free and
/// finalize, which does nothing.
pub(crate) static IS_ENDING: AtomicBool = AtomicBool::new(false);

/// The name of the routine that the program has called.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Routine(*const c_char);

impl Routine {
    #[inline(always)]
    pub(crate) fn run<T>(self, work: impl FnOnce() -> Result<T>) -> T {
        match work() {
            Ok(value) => value,
            Err(error) => self.fail(error),
        }
    }

    /// [`run`](Self::run), once the library has been initialized.
    #[inline(always)]
    pub(crate) fn with<T>(self, work: impl FnOnce(&'static Library) -> Result<T>) -> T {
        self.run(|| work(Library::get()?))
    }

    #[cold]
    #[inline(never)]
    pub(crate) fn fail(self, error: Error) -> ! {
        self.report(&error);
        end_job(1)
    }

    pub(crate) fn report(self, error: &Error) {
        // The program's output first, as the launcher may end this PE while it waits its turn.
        flush_streams();
        if report::should_print(error, own_number()) {
            // SAFETY: it is the name of a C function.
            let name = unsafe { CStr::from_ptr(self.0) };
            say(format_args!("{}: {error}", name.to_string_lossy()));
        }
    }
}

fn own_number() -> usize {
    Library::get().map_or_else(|_| Launcher::detect().rank(), |library| library.world.rank())
}

pub(crate) fn say(message: impl Display) {
    // With standard error closed there is nobody left to tell.
    let _ =
        io::stderr().write_all(format!("transport: PE {}: {message}\n", own_number()).as_bytes());
}

fn flush_streams() {
    // SAFETY: null means every stream. One that cannot be written does not keep the job from ending.
    unsafe { libc::fflush(ptr::null_mut()) };
}

fn end_job(status: c_int) -> ! {
    IS_ENDING.store(true, Relaxed);
    flush_streams();
    Library::get().map_or_else(|_| std::process::exit(status), |it| it.world.abort(status))
}

#[unsafe(no_mangle)]
extern "C" fn transport_shmem_global_exit(routine: Routine, status: c_int) -> ! {
    routine.with(|_| Ok(()));
    end_job(status)
}

/// A PE's number as the program gave it, among `size`.
#[inline(always)]
pub(crate) fn checked_pe(pe: c_int, size: usize) -> Result<usize> {
    #[cold]
    fn refuse(pe: c_int, size: usize) -> Error {
        Error::Invalid(format!("PE {pe} is out of range: there are {size} PEs"))
    }
    if (pe as usize) < size { Ok(pe as usize) } else { Err(refuse(pe, size)) }
}

/// The program's array, whose pointer may be anything if it is empty.
///
/// # Safety
/// Otherwise it must be null, or valid for `len` elements for as long as the slice is used.
#[inline(always)]
pub(crate) unsafe fn input<'a, T>(start: *const T, len: usize) -> Result<&'a [T]> {
    // SAFETY: the caller's promise.
    checked_array(start.cast_mut(), len).map(|start| unsafe { slice::from_raw_parts(start, len) })
}

/// [`input`], to write to.
///
/// # Safety
/// The same.
#[inline(always)]
pub(crate) unsafe fn output<'a, T>(start: *mut T, len: usize) -> Result<&'a mut [T]> {
    // SAFETY: the caller's promise.
    checked_array(start, len).map(|start| unsafe { slice::from_raw_parts_mut(start, len) })
}

#[inline(always)]
fn checked_array<T>(start: *mut T, len: usize) -> Result<*mut T> {
    #[cold]
    fn refuse(start: usize, len: usize) -> Error {
        Error::Invalid(format!("there can be no array of {len} element(s) at {start:#x}"))
    }
    match len {
        0 => Ok(ptr::dangling_mut()),
        _ if !start.is_null() && len <= isize::MAX as usize / size_of::<T>() => Ok(start),
        _ => Err(refuse(start.addr(), len)),
    }
}
