//! Making the executable's global and static variables symmetric.
//!
//! Where neighbours map regions, the variables are copied into one, whose pages are then mapped in
//! their place. Otherwise they are attached where they are. A forked child gets a copy of its own.

use std::{
    cell::Cell,
    ffi::{c_int, c_void},
    io,
    mem::ManuallyDrop,
    ops::Range,
    ptr, slice,
    sync::{Mutex, OnceLock},
};

use transport::{
    And, Error, Max, Or, Result, World,
    backend::{Scope, lock},
};

use crate::{
    library::Library,
    routine::say,
    segments::{PAGE, Page, Segment},
};

/// The variables whose pages are shared now. That lasts beyond `shmem_finalize`, where a private
/// copy could take more memory than there is.
static SHARED: Mutex<Vec<Segment>> = Mutex::new(Vec::new());

/// Called as the library is loaded, so that no handler of the program runs on shared pages in a
/// child. Returns zero, or an error's number.
#[unsafe(no_mangle)]
extern "C" fn transport_shmem_watch_forks() -> c_int {
    static REGISTERED: OnceLock<c_int> = OnceLock::new();
    // SAFETY: they are plain functions, and this library is never unloaded.
    *REGISTERED.get_or_init(|| unsafe {
        libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child))
    })
}

/// Collective.
pub(crate) fn expose(world: &World) -> Result<Vec<Segment>> {
    if let code @ 1.. = transport_shmem_watch_forks() {
        return Err(Error::library("pthread_atfork", io::Error::from_raw_os_error(code)));
    }
    make_private()?;
    let (me, mut ranges) = (world.rank(), writable_pages());
    let is_neighbour = |pe| pe != me && world.node(pe).ok() == world.node(me).ok();
    let maps = world.capabilities_for(Scope::new(true, false)).mapped;
    let shares = world.allreduce_one(maps && (0..world.size()).any(is_neighbour), Or)?;
    ranges.resize(world.allreduce_one(ranges.len(), Max)?, 0..0);
    let expose_range =
        |range: Range<usize>| match shares.then(|| share(world, &range)).transpose()? {
            Some(Some(segment)) => Ok(segment),
            _ => {
                let start = ptr::with_exposed_provenance_mut(range.start);
                // SAFETY: the executable's pages last as long as the process.
                Segment::new(&unsafe { world.attach_raw(start, range.len() / PAGE) }?, range.start)
            }
        };
    ranges.into_iter().map(expose_range).collect()
}

/// `None` on all PEs unless each can. Collective.
fn share(world: &World, range: &Range<usize>) -> Result<Option<Segment>> {
    let region = match world.region::<Page>(range.len() / PAGE) {
        Err(error) if !error.is_fatal() => return Ok(None),
        region => region?,
    };
    let alias = Mapping::alias(region.local_ptr().cast(), range.len());
    if !world.allreduce_one(alias.is_ok(), And)? {
        return Ok(None);
    }
    let (segment, alias) = (Segment::new(&region, range.start)?, alias?);
    // SAFETY: no other thread writes the variables during `shmem_init`, and no other PE yet.
    unsafe { alias.filled_from(range.start).move_to(range.start) }?;
    lock(&SHARED).push(segment.clone());
    forget_registrations(range);
    Ok(Some(segment))
}

/// Gives the variables private pages again, in place of those of an earlier initialization.
fn make_private() -> io::Result<()> {
    while let Some(range) = shared_ranges().pop() {
        forget_registrations(&range);
        // SAFETY: no other thread writes them during `shmem_init`, and no other PE any more.
        unsafe { Mapping::copy_of(&range)?.move_to(range.start) }?;
        lock(&SHARED).pop();
    }
    Ok(())
}

fn shared_ranges() -> Vec<Range<usize>> {
    lock(&SHARED).iter().map(|segment| segment.addresses.clone()).collect()
}

/// The libraries' registration caches do not notice pages that `mremap` replaces, but hook this.
fn forget_registrations(shared: &Range<usize>) {
    // SAFETY: shared pages keep their contents. The hooks have run even if the kernel refuses.
    let _ =
        unsafe { libc::madvise(shared.start as *mut c_void, shared.len(), libc::MADV_DONTNEED) };
}

type Copies = io::Result<Vec<(usize, Mapping)>>;

// Not a static, which is itself shared if this library is linked statically. With no destructor it
// also serves a fork at exit.
thread_local!(static COPIES: Cell<Option<ManuallyDrop<Copies>>> = const { Cell::new(None) });

fn take_copies() -> Copies {
    COPIES.take().map_or(Ok(Vec::new()), ManuallyDrop::into_inner)
}

/// The copy is made now, since the parent may go on before the child runs.
extern "C" fn before_fork() {
    let shared = shared_ranges();
    let copies = shared.iter().map(|range| Ok((range.start, Mapping::copy_of(range)?)));
    COPIES.set(Some(ManuallyDrop::new(copies.collect())));
}

extern "C" fn in_parent() {
    drop(take_copies());
}

extern "C" fn in_child() {
    // SAFETY: the child has one thread, and each copy holds what was there.
    let install = |(start, copy): (usize, Mapping)| unsafe { copy.move_to(start) };
    if let Err(error) = take_copies().and_then(|copies| copies.into_iter().try_for_each(install)) {
        say(format_args!("a forked child cannot have variables of its own: {error}"));
        // SAFETY: it runs nothing of the program, which would write to the parent's.
        unsafe { libc::_exit(1) };
    }
    // Dropping them would free the parent's pages.
    std::mem::forget(std::mem::take(&mut *lock(&SHARED)));
    Library::forget();
}

/// Pages that are unmapped when this is dropped. `mremap` is a raw system call, because the
/// hook of UCX before 1.14 loses its last argument.
struct Mapping {
    start: *mut c_void,
    len: usize,
}

impl Mapping {
    fn checked(start: *mut c_void, len: usize) -> io::Result<Self> {
        if start == libc::MAP_FAILED {
            Err(io::Error::last_os_error())
        } else {
            Ok(Self { start, len })
        }
    }

    /// A second mapping of the same pages, which fails unless they are shared.
    fn alias(start: *mut c_void, len: usize) -> io::Result<Self> {
        // SAFETY: with an old size of zero, nothing is unmapped.
        Self::checked(
            unsafe { libc::syscall(libc::SYS_mremap, start, 0_usize, len, libc::MREMAP_MAYMOVE) }
                as _,
            len,
        )
    }

    fn copy_of(range: &Range<usize>) -> io::Result<Self> {
        let (access, flags) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: a new mapping, and the ranges here are the executable's.
        unsafe {
            let start = libc::mmap(ptr::null_mut(), range.len(), access, flags, -1, 0);
            Self::checked(start, range.len()).map(|copy| copy.filled_from(range.start))
        }
    }

    /// # Safety
    /// As many bytes must be readable at `address`.
    unsafe fn filled_from(self, address: usize) -> Self {
        // SAFETY: the caller's promise.
        unsafe {
            self.start.copy_from_nonoverlapping(ptr::with_exposed_provenance(address), self.len)
        };
        self
    }

    /// # Safety
    /// It must hold what the pages at `address` do, and nobody may be writing those.
    unsafe fn move_to(self, address: usize) -> io::Result<()> {
        let (flags, to) = (libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED, address as *mut c_void);
        // SAFETY: the caller's promise.
        let moved =
            unsafe { libc::syscall(libc::SYS_mremap, self.start, self.len, self.len, flags, to) };
        Self::checked(moved as _, self.len).map(|moved| std::mem::forget((self, moved)))
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: exactly what was mapped.
        if unsafe { libc::munmap(self.start, self.len) } != 0 {
            say(format_args!("warning: munmap failed: {}", io::Error::last_os_error()));
        }
    }
}

/// The executable's writable segments as whole pages, without what the loader has made read-only.
fn writable_pages() -> Vec<Range<usize>> {
    unsafe extern "C" fn first(
        info: *mut libc::dl_phdr_info,
        _: usize,
        found: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader gives a valid description, and `found` is the one below.
        unsafe { found.cast::<Option<libc::dl_phdr_info>>().write(Some(*info)) };
        1
    }
    let mut executable = None::<libc::dl_phdr_info>;
    // SAFETY: the first object is the executable, whose headers stay mapped.
    let (base, headers, page) = unsafe {
        libc::dl_iterate_phdr(Some(first), (&raw mut executable).cast());
        let Some(info) = executable else { return Vec::new() };
        let headers = slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
        (info.dlpi_addr as usize, headers, libc::sysconf(libc::_SC_PAGESIZE) as usize)
    };
    let of_kind = |kind, flags| {
        let chosen =
            headers.iter().filter(move |it| it.p_type == kind && it.p_flags & flags == flags);
        chosen.map(|it| base + it.p_vaddr as usize..base + (it.p_vaddr + it.p_memsz) as usize)
    };
    let frozen = of_kind(libc::PT_GNU_RELRO, 0).next().unwrap_or_default();
    let ranges = of_kind(libc::PT_LOAD, libc::PF_W).filter_map(|Range { start, end }| {
        let start = if frozen.contains(&start) { frozen.end } else { start };
        (start < end).then(|| start / page * page..end.next_multiple_of(page))
    });
    ranges.collect()
}
