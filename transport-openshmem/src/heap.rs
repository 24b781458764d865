//! The symmetric heap. Every allocation is collective, so the heap can grow by a region when it is
//! full, and takes or pins no more memory than the program asks for.

use std::{collections::HashMap, ffi::c_int, ops::Range, ptr, sync::atomic::Ordering::Relaxed};

use transport::{Error, Max, Result, World, backend::lock, extend::FreeList};

use crate::{
    library::Library,
    routine::{IS_ENDING, Routine, say},
    segments::{PAGE, Page, Segment},
    teams::TeamHandle,
};

/// Blocks share no cache line.
const GRAIN: usize = 64;

/// A segment has at least this, or half of what there is already, so there are few to search.
const SMALLEST: usize = 1 << 20;

/// An empty segment up to this size is kept for the next allocation.
const KEPT: usize = 64 << 20;

struct Arena {
    addresses: Range<usize>,
    /// What its start is a multiple of on every PE.
    align: usize,
    free: FreeList,
}

impl Arena {
    fn is_empty(&self) -> bool {
        self.free.longest() == self.addresses.len()
    }
}

/// Every PE's has the same offsets.
pub(crate) struct Heap {
    arenas: Vec<Arena>,
    /// The size of each block by its address.
    blocks: HashMap<usize, usize>,
    used: usize,
    limit: usize,
    has_warned: bool,
}

impl Heap {
    /// Also gives its first segment. Collective.
    pub(crate) fn new(world: &World, limit: usize) -> Result<(Self, Segment)> {
        let (arenas, blocks, limit) =
            (Vec::new(), HashMap::new(), world.allreduce_one(limit, Max)?);
        let mut heap = Self { arenas, blocks, used: 0, limit, has_warned: false };
        heap.add_arena(world, SMALLEST, PAGE).map(|first| (heap, first))
    }

    fn add_arena(&mut self, world: &World, len: usize, align: usize) -> Result<Segment> {
        let (pages, align) = (len.div_ceil(PAGE), align.max(PAGE));
        let region = world.region::<Page>(pages + align / PAGE - 1)?;
        let mut segment = Segment::new(&region, region.local_ptr().expose_provenance())?;
        if align > PAGE {
            segment = segment.aligned(pages * PAGE, align)?;
        }
        let addresses = segment.addresses.clone();
        self.arenas.push(Arena { free: FreeList::new(addresses.len()), addresses, align });
        Ok(segment)
    }

    /// Says whether there were any.
    fn drop_empty_arenas(&mut self, library: &Library, longer_than: usize) -> bool {
        let is_spare = |arena: &mut Arena| arena.is_empty() && arena.addresses.len() > longer_than;
        let spare = self.arenas.extract_if(.., is_spare);
        spare.map(|arena| library.remove_segment(arena.addresses.start)).count() > 0
    }

    fn take(&mut self, size: usize, align: usize) -> Option<usize> {
        let mut arenas = self.arenas.iter_mut().filter(|arena| arena.align >= align);
        let address = arenas.find_map(|arena| {
            Some(
                arena.addresses.start + arena.free.take(size.next_multiple_of(GRAIN), align)?.start,
            )
        })?;
        self.blocks.insert(address, size);
        self.used += size;
        Some(address)
    }

    /// Zero on all PEs if there is no room. `replaced` bytes are about to be freed.
    fn allocate(
        &mut self,
        library: &Library,
        size: usize,
        align: usize,
        replaced: usize,
    ) -> Result<usize> {
        let (room, align) = ((self.limit + replaced).saturating_sub(self.used), align.max(GRAIN));
        if size > room {
            let limit = self.limit;
            return Ok(self.refuse(library, size, format!("SHMEM_SYMMETRIC_SIZE allows {limit}")));
        }
        if let Some(address) = self.take(size, align) {
            return Ok(address);
        }
        self.drop_empty_arenas(library, 0);
        let held: usize = self.arenas.iter().map(|arena| arena.addresses.len()).sum();
        let generous = (held / 2).max(SMALLEST).min(room);
        let mut added = self.add_arena(&library.world, size.max(generous), align);
        if generous > size && added.as_ref().is_err_and(|error| !error.is_fatal()) {
            added = self.add_arena(&library.world, size, align);
        }
        match added {
            Ok(segment) => {
                library.add_segment(&segment).map(|()| self.take(size, align).unwrap_or(0))
            }
            Err(error) if error.is_fatal() => Err(error),
            Err(error) => Ok(self.refuse(library, size, error.to_string())),
        }
    }

    fn refuse(&mut self, library: &Library, size: usize, reason: String) -> usize {
        if library.world.rank() == 0 && !std::mem::replace(&mut self.has_warned, true) {
            let used = self.used;
            say(format_args!(
                "warning: the heap holds {used} bytes, and has no room for {size}: {reason}"
            ));
        }
        0
    }

    /// Its arena, its offset there, and its size.
    fn block(&self, address: usize) -> Result<(usize, usize, usize)> {
        let arena = self.arenas.iter().position(|arena| arena.addresses.contains(&address));
        let found = arena.zip(self.blocks.get(&address));
        let unknown = || Error::Invalid(format!("{address:#x} is no block of the symmetric heap"));
        let (arena, &size) = found.ok_or_else(unknown)?;
        Ok((arena, address - self.arenas[arena].addresses.start, size))
    }

    /// Gives the block at `address` another size where it is, if that can be. Zero frees it.
    fn resize(&mut self, address: usize, new: usize) -> Result<bool> {
        let (arena, start, old) = self.block(address)?;
        if new > old + self.limit.saturating_sub(self.used) {
            return Ok(false);
        }
        let [old_end, new_end] = [old, new].map(|size| start + size.next_multiple_of(GRAIN));
        let free = &mut self.arenas[arena].free;
        if new_end < old_end {
            free.give(new_end..old_end);
        } else if !free.take_at(old_end..new_end) {
            return Ok(false);
        }
        self.used = self.used - old + new;
        self.blocks.remove(&address);
        self.blocks.extend((new > 0).then_some((address, new)));
        Ok(true)
    }

    fn reallocate(
        &mut self,
        library: &Library,
        old: usize,
        size: usize,
        align: usize,
    ) -> Result<usize> {
        if old == 0 {
            return self.allocate(library, size, align, 0);
        }
        let (mut new, kept) = (if size == 0 { 0 } else { old }, self.block(old)?.2);
        if !self.resize(old, size)? {
            new = self.allocate(library, size, align, kept)?;
            if new != 0 {
                // SAFETY: both are blocks, and the new one is the longer.
                unsafe { ptr::copy_nonoverlapping(pointer(old), pointer(new), kept) };
                self.resize(old, 0)?;
            }
        }
        if self.drop_empty_arenas(library, KEPT) {
            library.world.reclaim()?;
        }
        Ok(new)
    }
}

fn pointer(address: usize) -> *mut u8 {
    ptr::with_exposed_provenance_mut(address)
}

/// A barrier that fails unless all PEs have the same `arguments`.
fn agree(world: &World, arguments: [usize; 4]) -> Result<()> {
    let mut most = [arguments, arguments.map(|it| !it)];
    world.flush()?;
    world.allreduce_in_place(most.as_flattened_mut(), Max)?;
    let (most, least) = (most[0], most[1].map(|it| !it));
    let differs = |what| Err(Error::Mismatch(format!("the PEs gave different {what}")));
    match (0..4).find(|&at| least[at] != most[at]) {
        None => Ok(()),
        Some(0) => differs(format!("sizes, from {} to {}", least[0], most[0])),
        Some(1) => differs(format!("alignments, from {} to {}", least[1], most[1])),
        Some(_) => differs("blocks".into()),
    }
}

/// Allocates if `old` is null, and frees if `size` is zero.
#[unsafe(no_mangle)]
extern "C" fn transport_shmem_reallocate(
    routine: Routine,
    old: *mut u8,
    size: usize,
    align: usize,
    is_zeroed: bool,
) -> *mut u8 {
    if IS_ENDING.load(Relaxed) {
        return ptr::null_mut();
    }
    routine.with(|library| {
        if old.is_null() && size == 0 || !align.is_power_of_two() {
            return Ok(ptr::null_mut());
        }
        let mut heap = lock(&library.heap);
        let (arena, offset, _) = if old.is_null() { (!0, 0, 0) } else { heap.block(old.addr())? };
        agree(&library.world, [size, align, arena, offset])?;
        let new = pointer(heap.reallocate(library, old.addr(), size, align)?);
        if is_zeroed && !new.is_null() {
            // SAFETY: it is a block of this size.
            unsafe { new.write_bytes(0, size) };
        }
        // No put may arrive before this PE has written the block.
        if size > 0 && (is_zeroed || !old.is_null()) {
            library.world.sync()?;
        }
        Ok(new)
    })
}

/// Where `address` of the member `pe` is mapped here, or null.
#[unsafe(no_mangle)]
extern "C" fn transport_shmem_pointer(
    routine: Routine,
    team: TeamHandle,
    address: *mut u8,
    pe: c_int,
) -> *mut u8 {
    routine.with(|library| {
        let Some(members) = team.find()? else { return Ok(ptr::null_mut()) };
        let target = library.default.locate(address, 0, members.world_pe(pe)?)?;
        let start = target.segment.bytes.ptr_at(target.pe);
        let there = start.map_or(ptr::null_mut(), |start| start.wrapping_add(target.offset));
        Ok(if target.pe == library.world.rank() { address } else { there })
    })
}

#[unsafe(no_mangle)]
extern "C" fn transport_shmem_is_accessible(
    routine: Routine,
    address: *const u8,
    pe: c_int,
) -> bool {
    routine.with(|library| {
        let region = library.default.segments.find(address.addr(), 0).map(|it| &it.bytes);
        // Another executable has other statics, and most likely not as many.
        Ok(region.is_some_and(|it| it.len_at(pe as usize).is_ok_and(|len| len == it.local_len())))
    })
}
