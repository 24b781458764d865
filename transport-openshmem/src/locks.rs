//! Locks, as Mellor-Crummey and Scott's queue: they are fair, and a PE waits on its own memory.
//!
//! A lock's 8 bytes are two words. On the lock's home PE, the first names the last PE in the queue.
//! On a PE in the queue, the second names the next, and has a bit that grants the lock. A PE's name
//! is its number plus one.

use transport::{Atomics, Error, Result};

use crate::{library::Library, routine::Routine};

const GRANTED: u32 = 1;

struct Lock<'a> {
    words: &'a Atomics<u32>,
    library: &'a Library,
    address: *const u32,
    home: usize,
    me: usize,
}

impl<'a> Lock<'a> {
    fn new(library: &'a Library, address: *const u32) -> Result<Self> {
        let (me, size) = (library.world.rank(), library.world.size());
        let segment = library.default.locate_cells(address, 2, me)?.segment;
        // By its place, so that an array of locks is spread over the PEs.
        let home = (address.addr() - segment.addresses.start) / 8 % size;
        Ok(Self { words: &segment.words, library, address, home, me })
    }

    /// The index of the first word on `pe`.
    fn at(&self, pe: usize) -> Result<usize> {
        self.library.default.locate_cells(self.address, 2, pe).map(|target| target.offset)
    }

    fn name(&self) -> u32 {
        self.me as u32 + 1
    }

    /// By a fetch, which takes effect without a flush.
    fn tell(&self, name: u32, bits: u32) -> Result<()> {
        let pe = name as usize - 1;
        self.words.fetch_add(pe, self.at(pe)? + 1, bits).map(drop)
    }

    fn set(&self) -> Result<()> {
        let last = self.words.swap(self.home, self.at(self.home)?, self.name())?;
        if last != 0 {
            self.tell(last, self.name() << 1)?;
            self.words.wait_until(self.at(self.me)? + 1, |word| word & GRANTED != 0)?;
        }
        Ok(())
    }

    fn try_set(&self) -> Result<bool> {
        let is_set = self.words.compare_swap(self.home, self.at(self.home)?, 0, self.name())? == 0;
        // A program that keeps trying must let the holder run.
        if is_set { Ok(true) } else { self.library.world.progress().map(|_| false) }
    }

    fn clear(&self) -> Result<()> {
        self.library.default.quiet()?;
        let last = self.words.compare_swap(self.home, self.at(self.home)?, self.name(), 0)?;
        let own = self.at(self.me)? + 1;
        if last == 0 {
            return Err(Error::Invalid(format!("the lock at {:p} is not set", self.address)));
        }
        if last != self.name() {
            self.words.wait_until(own, |word| word > GRANTED)?;
        }
        match self.words.swap(self.me, own, 0)? >> 1 {
            0 => Ok(()),
            next => self.tell(next, GRANTED),
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn transport_shmem_set_lock(routine: Routine, lock: *const u32) {
    routine.with(|library| Lock::new(library, lock)?.set());
}

#[unsafe(no_mangle)]
extern "C" fn transport_shmem_try_lock(routine: Routine, lock: *const u32) -> bool {
    routine.with(|library| Lock::new(library, lock)?.try_set())
}

#[unsafe(no_mangle)]
extern "C" fn transport_shmem_clear_lock(routine: Routine, lock: *const u32) {
    routine.with(|library| Lock::new(library, lock)?.clear());
}
