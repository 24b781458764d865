//! The mock's windows. A key is an address, since all ranks are in one process. Writes wait for a
//! flush and then land in reverse, which the contract allows. A fence makes them land too, and
//! later ones at once.

use std::{
    ptr::{self, NonNull},
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use transport::{
    AtomicOp, Error, Result, Scalar,
    backend::{
        Atomic, Exposure, Place, Posted, Reach, Storage, Window, copy, execute_atomic, lock,
    },
};

use crate::mock::{Fault, MAX_TRANSFER};

/// Serialises the atomics of an adapter that is not coherent with the CPU.
static ADAPTER: Mutex<()> = Mutex::new(());

struct Write {
    /// The base of the window that posted it.
    window: usize,
    at: usize,
    bytes: Vec<u8>,
    /// Unless it is a put.
    atomic: Option<Atomic>,
}

/// The way from one rank to another, which all their windows share.
#[derive(Default)]
pub(crate) struct Link(Mutex<Queue>);

#[derive(Default)]
struct Queue {
    writes: Vec<Write>,
    fenced: bool,
}

pub(crate) struct MockWindow {
    fault: Fault,
    base: usize,
    attached: bool,
    is_last: bool,
    bases: Vec<usize>,
    links: Vec<Arc<Link>>,
}

impl MockWindow {
    pub(crate) fn new(exposure: &Exposure<'_>, fault: Fault, links: &[Arc<Link>]) -> Option<Self> {
        let base = match exposure.storage {
            Storage::Attach(base) => base.as_ptr(),
            _ if fault == Fault::DirtyMemory => vec![0xdd; exposure.bytes].leak().as_mut_ptr(),
            _ if fault == Fault::FirstAllocates && exposure.members.me == 0 => {
                vec![0; exposure.bytes].leak().as_mut_ptr()
            }
            _ => return None,
        };
        if fault == Fault::LeakedDescriptor {
            std::mem::forget(std::fs::File::open("/dev/null"));
        }
        static POOLED: AtomicUsize = AtomicUsize::new(0);
        // It fills in the fourth wave of `resources/many-teams` on three ranks.
        let is_pooled =
            fault == Fault::FillingPool && POOLED.fetch_add(exposure.bytes, Relaxed) < 68 << 20;
        if fault == Fault::LeakedMemory || is_pooled {
            std::hint::black_box(vec![1_u8; exposure.bytes].leak());
        }
        let links = exposure.members.ranks.iter().map(|&rank| links[rank].clone()).collect();
        let attached = matches!(exposure.storage, Storage::Attach(_));
        let is_last = exposure.members.me + 1 == exposure.members.ranks.len();
        Some(Self {
            fault,
            base: base.expose_provenance(),
            attached,
            is_last,
            bases: Vec::new(),
            links,
        })
    }

    fn address(&self, place: Place) -> usize {
        self.bases[place.member] + place.offset
    }

    fn post(&self, place: Place, bytes: Vec<u8>, atomic: Option<Atomic>) {
        let write = Write { window: self.base, at: self.address(place), bytes, atomic };
        let mut queue = lock(&self.links[place.member].0);
        if !queue.fenced || self.fault == Fault::OvertakingSignal && atomic.is_none() {
            return queue.writes.push(write);
        }
        self.land(vec![write]);
        if self.fault == Fault::OvertakingSignal {
            // The target gets time to look before a flush brings the data.
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    fn land(&self, writes: Vec<Write>) {
        for Write { at, bytes, atomic, .. } in writes.into_iter().rev() {
            let at = ptr::with_exposed_provenance_mut(at);
            // SAFETY: the place was in bounds when posted, and a window is closed only after a flush.
            unsafe {
                match atomic {
                    Some(mut atomic) => {
                        atomic.operand = bytes.as_ptr();
                        self.execute(at, atomic);
                    }
                    None => copy(at, bytes.as_ptr(), bytes.len()),
                }
            }
        }
    }

    /// # Safety
    /// As for [`execute_atomic`].
    unsafe fn execute(&self, at: *mut u8, mut atomic: Atomic) {
        match (self.fault, atomic.op, atomic.scalar) {
            (Fault::SignedMinimum, AtomicOp::Min, Scalar::U64) => atomic.scalar = Scalar::I64,
            (Fault::BlindCompareSwap, AtomicOp::CompareSwap, _) => atomic.op = AtomicOp::Swap,
            (Fault::TornAdd | Fault::ClaimsCoherence, AtomicOp::Add, scalar)
                if atomic.count == 1 =>
            {
                let _adapter = (self.fault == Fault::ClaimsCoherence).then(|| lock(&ADAPTER));
                let mut word = 0_u64;
                let word = (&raw mut word).cast();
                // SAFETY: the word has room for one cell of any type.
                return unsafe {
                    copy(word, at, scalar.size());
                    std::thread::sleep(Duration::from_micros(200));
                    execute_atomic(word, &atomic);
                    copy(at, word, scalar.size());
                };
            }
            _ => {}
        }
        // SAFETY: the caller's promise.
        unsafe { execute_atomic(at, &atomic) }
    }
}

// SAFETY: it touches only the bytes that it is told to, except where a fault moves them within a
// test's own guards. Memory that it allocates is never freed.
unsafe impl Window for MockWindow {
    fn base(&self) -> NonNull<u8> {
        NonNull::new(ptr::with_exposed_provenance_mut(self.base)).unwrap()
    }

    fn key(&self) -> Vec<u8> {
        let rounded = if self.fault == Fault::RoundedBase { self.base & !15 } else { self.base };
        [&[self.attached.into()], &rounded.to_ne_bytes()[..]].concat()
    }

    unsafe fn connect(&mut self, _member: usize, key: &[u8]) -> Result<Reach> {
        assert_eq!(key[0], u8::from(self.attached), "a key for another kind of storage");
        self.bases.push(usize::from_ne_bytes(key[1..].try_into().unwrap()));
        Ok(Reach::new(None, true))
    }

    fn connected(&mut self) -> Result<()> {
        match self.fault == Fault::LastFailsOnceConnected && self.is_last {
            true => Err(Error::Invalid("a window has failed on purpose".into())),
            false => Ok(()),
        }
    }

    unsafe fn put(&self, to: Place, data: *const u8, len: usize) -> Result<Posted> {
        // SAFETY: the caller's promise.
        let bytes = unsafe { std::slice::from_raw_parts(data, len.min(MAX_TRANSFER)) }.to_vec();
        self.post(to, bytes, None);
        Ok(Posted::Done)
    }

    unsafe fn get(&self, from: Place, data: *mut u8, len: usize) -> Result<Posted> {
        // SAFETY: the caller's promise.
        unsafe { copy(data, ptr::with_exposed_provenance(self.address(from)), len) };
        Ok(Posted::Done)
    }

    unsafe fn atomic(&self, place: Place, &atomic: &Atomic) -> Result<Posted> {
        let (at, len) = (self.address(place), atomic.count * atomic.scalar.size());
        // SAFETY: the caller's promise; an atomic without a result has operands.
        unsafe {
            if atomic.result.is_null() {
                let bytes = std::slice::from_raw_parts(atomic.operand, len).to_vec();
                self.post(place, bytes, Some(atomic));
            } else {
                self.execute(ptr::with_exposed_provenance_mut(at), atomic);
            }
        }
        Ok(Posted::Done)
    }

    fn flush(&self, member: usize) -> Result<Posted> {
        let queue = &mut lock(&self.links[member].0).writes;
        let mut due = Vec::from_iter(queue.extract_if(.., |write| write.window == self.base));
        queue.extend(due.pop_if(|_| self.fault == Fault::EarlyFlush));
        self.land(due);
        Ok(Posted::Done)
    }

    fn fence(&self, member: usize) -> Result<bool> {
        let mut queue = lock(&self.links[member].0);
        queue.fenced = matches!(self.fault, Fault::Fences | Fault::OvertakingSignal);
        if self.fault == Fault::Fences {
            self.land(std::mem::take(&mut queue.writes));
        }
        Ok(queue.fenced)
    }
}
