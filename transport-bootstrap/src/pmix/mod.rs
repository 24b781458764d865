//! A rank's side of PMIx, through `shim.c`.

use std::{
    ffi::{CStr, c_char, c_int, c_void},
    ptr,
    sync::{Condvar, Mutex, PoisonError},
};

use transport_core::{Error, Result, backend::lock};

use crate::{TICK, store::KeyValueStore};

type Take = unsafe extern "C" fn(&mut Vec<u8>, *const u8, usize);

unsafe extern "C" {
    fn transport_pmix_init(rank: &mut u32, size: &mut u32) -> c_int;
    fn transport_pmix_put(key: *const u8, bytes: *const u8, length: usize) -> c_int;
    fn transport_pmix_fence(done: extern "C" fn(c_int, *mut c_void)) -> c_int;
    #[expect(improper_ctypes, reason = "C only hands the vector's address back")]
    fn transport_pmix_get(rank: u32, key: *const u8, take: Take, into: &mut Vec<u8>) -> c_int;
    fn PMIx_Finalize(info: *const c_void, count: usize) -> c_int;
    fn PMIx_Abort(status: c_int, text: *const c_char, ranks: *mut c_void, count: usize) -> c_int;
    fn PMIx_Error_string(status: c_int) -> *const c_char;
}

/// The status of the fence, once it has ended. A process has one client, and so one fence.
static FENCE: (Mutex<Option<c_int>>, Condvar) = (Mutex::new(None), Condvar::new());

extern "C" fn fenced(status: c_int, _: *mut c_void) {
    *lock(&FENCE.0) = Some(status);
    FENCE.1.notify_all();
}

unsafe extern "C" fn take(into: &mut Vec<u8>, bytes: *const u8, length: usize) {
    // SAFETY: the shim passes a live byte object whose pointer is not null.
    into.extend(unsafe { std::slice::from_raw_parts(bytes, length) });
}

fn check(call: &'static str, status: c_int) -> Result<()> {
    if status == 0 {
        return Ok(());
    }
    // SAFETY: PMIx has a static string for every status, known or not.
    let text = unsafe { CStr::from_ptr(PMIx_Error_string(status)) };
    Err(Error::library(call, text.to_string_lossy()))
}

fn key(round: u64) -> String {
    format!("transport.{round}\0")
}

pub(crate) struct Client {
    place: (usize, usize),
}

impl Client {
    pub(crate) fn connect() -> Result<Self> {
        let (mut rank, mut size) = (0, 0);
        // SAFETY: a process connects once, so nothing else uses the shim's statics.
        check("PMIx_Init", unsafe { transport_pmix_init(&mut rank, &mut size) })?;
        Ok(Self { place: (rank as usize, size as usize) })
    }
}

impl KeyValueStore for Client {
    fn place(&self) -> (usize, usize) {
        self.place
    }

    fn begin(&mut self, round: u64, value: Option<&[u8]>) -> Result<()> {
        if let Some(value) = value {
            let key = key(round);
            // SAFETY: the key ends in NUL, and PMIx copies both before it returns.
            check("PMIx_Put", unsafe {
                transport_pmix_put(key.as_ptr(), value.as_ptr(), value.len())
            })?;
        }
        // SAFETY: `fenced` may run on any thread at any time.
        check("PMIx_Fence_nb", unsafe { transport_pmix_fence(fenced) })
    }

    fn ended(&mut self) -> Result<bool> {
        let woken = FENCE.1.wait_timeout_while(lock(&FENCE.0), TICK, |status| status.is_none());
        let status = woken.unwrap_or_else(PoisonError::into_inner).0.take();
        status.map_or(Ok(false), |status| check("PMIx_Fence_nb", status).map(|()| true))
    }

    fn fetch(&mut self, round: u64, rank: usize) -> Result<Vec<u8>> {
        let (key, mut part) = (key(round), Vec::new());
        // SAFETY: the key ends in NUL, and `take` gets `part` only during the call.
        check("PMIx_Get", unsafe {
            transport_pmix_get(rank as u32, key.as_ptr(), take, &mut part)
        })?;
        Ok(part)
    }

    fn fetches_in_barrier(&self) -> bool {
        true
    }

    fn finalize(&mut self) -> Result<()> {
        // SAFETY: an empty list may be null.
        check("PMIx_Finalize", unsafe { PMIx_Finalize(ptr::null(), 0) })
    }

    fn abort(&mut self, status: i32) -> Result<()> {
        let text = c"a rank ended the job";
        // SAFETY: a null list means every rank of the job.
        check("PMIx_Abort", unsafe { PMIx_Abort(status, text.as_ptr(), ptr::null_mut(), 0) })
    }
}
