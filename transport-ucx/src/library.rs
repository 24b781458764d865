//! UCX's worker: set-up, queries and teardown.

use std::{ffi::CStr, mem::ManuallyDrop, os::fd::RawFd, ptr::null_mut, slice, sync::Arc};

use transport_core::{Error, Result, environment::with_defaults};
use ucx_sys::*;

use crate::{context::Context, report::capture, status::check};

/// The handles of one worker. Not `Sync`, so UCX's calls are serialised as it was promised.
///
/// Dropping it leaks them, because peers may still be writing through them.
pub(crate) struct Library {
    pub(crate) ucp: &'static Ucp,
    pub(crate) context: ManuallyDrop<Arc<Context>>,
    pub(crate) worker: ucp_worker_h,
}

impl Library {
    pub(crate) fn open(context: Arc<Context>) -> Result<Self> {
        let ucp = context.ucp;
        let params = ucp_worker_params_t {
            field_mask: UCP_WORKER_PARAM_FIELD_THREAD_MODE.into(),
            thread_mode: UCS_THREAD_MODE_SERIALIZED,
            ..Default::default()
        };
        let mut worker = null_mut();
        // SAFETY: the context is live.
        let status = with_defaults(&context.queues.defaults, || unsafe {
            ucp.ucp_worker_create(context.handle, &params, &mut worker)
        });
        check(ucp, "ucp_worker_create", status)?;
        Ok(Self { ucp, context: ManuallyDrop::new(context), worker })
    }

    /// Whether UCX granted calls from any thread, one at a time.
    pub(crate) fn any_thread(&self) -> Result<bool> {
        let granted = self.query(UCP_WORKER_ATTR_FIELD_THREAD_MODE, 0)?.thread_mode;
        Ok(granted >= UCS_THREAD_MODE_SERIALIZED)
    }

    pub(crate) fn address(&self, network_only: bool) -> Result<Vec<u8>> {
        let fields = UCP_WORKER_ATTR_FIELD_ADDRESS | UCP_WORKER_ATTR_FIELD_ADDRESS_FLAGS;
        let flags = if network_only { UCP_WORKER_ADDRESS_FLAG_NET_ONLY } else { 0 };
        let attr = self.query(fields, flags)?;
        // SAFETY: the query allocated an address of this length, which is ours to release.
        unsafe {
            let address = slice::from_raw_parts(attr.address.cast(), attr.address_length).to_vec();
            self.ucp.ucp_worker_release_address(self.worker, attr.address);
            Ok(address)
        }
    }

    fn query(&self, fields: u32, address_flags: u32) -> Result<ucp_worker_attr_t> {
        let mut attr =
            ucp_worker_attr_t { field_mask: fields.into(), address_flags, ..Default::default() };
        // SAFETY: the worker is live.
        let status = unsafe { self.ucp.ucp_worker_query(self.worker, &mut attr) };
        check(self.ucp, "ucp_worker_query", status).map(|()| attr)
    }

    /// UCX's own description of the context and the worker. No query gives the same facts.
    pub(crate) fn report(&self) -> Result<String> {
        // SAFETY: the handles are live.
        capture(|stream| unsafe {
            self.ucp.ucp_context_print_info(self.context.handle, stream);
            self.ucp.ucp_worker_print_info(self.worker, stream);
        })
    }

    /// Drives UCX once, and says whether anything happened.
    pub(crate) fn progress(&self) -> bool {
        // SAFETY: the worker is live.
        unsafe { self.ucp.ucp_worker_progress(self.worker) > 0 }
    }

    /// Clears the worker's descriptor, and gives it unless there is work to do first. The context
    /// must have `UCP_FEATURE_WAKEUP`.
    pub(crate) fn arm(&self) -> Result<Option<RawFd>> {
        let mut descriptor = -1;
        // SAFETY: the worker is live.
        unsafe {
            let status = self.ucp.ucp_worker_get_efd(self.worker, &mut descriptor);
            check(self.ucp, "ucp_worker_get_efd", status)?;
            match self.ucp.ucp_worker_arm(self.worker) {
                UCS_ERR_BUSY => Ok(None),
                status => check(self.ucp, "ucp_worker_arm", status).map(|()| Some(descriptor)),
            }
        }
    }

    /// The status of the call that `returned` this, once it has completed. That frees its request.
    ///
    /// # Safety
    ///
    /// `returned` must come from a call on this worker, and must not have been collected.
    #[inline]
    pub(crate) unsafe fn collect(&self, returned: ucs_status_ptr_t) -> Option<ucs_status_t> {
        match ucs_ptr_status(returned) {
            // SAFETY: by the caller's promise this is a live request.
            UCS_INPROGRESS => unsafe {
                let status = self.ucp.ucp_request_check_status(returned);
                (status != UCS_INPROGRESS).then(|| {
                    self.ucp.ucp_request_free(returned);
                    status
                })
            },
            status => Some(status),
        }
    }

    /// Destroys the worker, with any endpoints that it still has, and the context if no other
    /// worker uses it.
    ///
    /// # Safety
    ///
    /// No key or memory handle may be left, and `self` must not be used again.
    pub(crate) unsafe fn destroy(&mut self) {
        // SAFETY: the caller's promise.
        unsafe {
            self.ucp.ucp_worker_destroy(self.worker);
            ManuallyDrop::drop(&mut self.context);
        }
    }
}

pub(crate) fn functions() -> Result<&'static Ucp> {
    load().map_err(|error| Error::Unavailable(format!("UCX cannot be loaded: {error}")))
}

pub(crate) fn version(ucp: &Ucp) -> String {
    // SAFETY: UCX returns a static string.
    unsafe { CStr::from_ptr(ucp.ucp_get_version_string()) }.to_string_lossy().into_owned()
}
