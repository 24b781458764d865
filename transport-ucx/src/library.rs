//! UCX's context and worker: set-up, queries and teardown.

use std::{
    ffi::CStr,
    ptr::{null, null_mut},
    slice,
};

use transport_core::{Error, Result, backend::Startup};
use ucx_sys::*;

use crate::{report::resources, status::check};

/// The handles of one rank. Not `Sync`, so UCX's calls are serialised as it was promised.
///
/// Dropping it leaks them, because peers may still be writing through them.
pub(crate) struct Library {
    pub(crate) ucp: &'static Ucp,
    pub(crate) context: ucp_context_h,
    pub(crate) worker: ucp_worker_h,
}

impl Library {
    pub(crate) fn open(ucp: &'static Ucp, startup: &Startup, watch_peers: bool) -> Result<Self> {
        let mut context = open_context(ucp, startup, watch_peers, watch_peers)?;
        // SAFETY: the context is live.
        let report = capture(|stream| unsafe { ucp.ucp_context_print_info(context, stream) })?;
        let maps = resources(&report).any(|(name, _)| matches!(name, "posix" | "sysv" | "xpmem"));
        if watch_peers && !maps {
            // A worker warns, on standard output, of a setting for transports that it lacks.
            // SAFETY: nothing refers to the context yet.
            unsafe { ucp.ucp_cleanup(context) };
            context = open_context(ucp, startup, watch_peers, false)?;
        }
        let params = ucp_worker_params_t {
            field_mask: UCP_WORKER_PARAM_FIELD_THREAD_MODE.into(),
            thread_mode: UCS_THREAD_MODE_SERIALIZED,
            ..Default::default()
        };
        let mut worker = null_mut();
        // SAFETY: the context is live, and nothing else refers to it if this fails.
        unsafe {
            check(ucp, "ucp_worker_create", ucp.ucp_worker_create(context, &params, &mut worker))
                .inspect_err(|_| ucp.ucp_cleanup(context))?;
        }
        Ok(Self { ucp, context, worker })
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
            self.ucp.ucp_context_print_info(self.context, stream);
            self.ucp.ucp_worker_print_info(self.worker, stream);
        })
    }

    /// Drives UCX once, and says whether anything happened.
    pub(crate) fn progress(&self) -> bool {
        // SAFETY: the worker is live.
        unsafe { self.ucp.ucp_worker_progress(self.worker) > 0 }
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

    /// Destroys the worker, with any endpoints that it still has, and the context.
    ///
    /// # Safety
    ///
    /// No key or memory handle may be left, and `self` must not be used again.
    pub(crate) unsafe fn destroy(&self) {
        // SAFETY: the caller's promise.
        unsafe {
            self.ucp.ucp_worker_destroy(self.worker);
            self.ucp.ucp_cleanup(self.context);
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

/// What `print` writes to the stream that it is given.
fn capture(print: impl FnOnce(*mut libc::FILE)) -> Result<String> {
    let (mut text, mut len) = (null_mut(), 0);
    let failed = |call| Error::library(call, std::io::Error::last_os_error());
    // SAFETY: closing the stream leaves `len` bytes at `text`, to free.
    unsafe {
        let stream = libc::open_memstream(&raw mut text, &raw mut len);
        if stream.is_null() {
            return Err(failed("open_memstream"));
        }
        print(stream);
        if libc::fclose(stream) != 0 {
            return Err(failed("fclose"));
        }
        let printed = String::from_utf8_lossy(slice::from_raw_parts(text.cast(), len)).into();
        libc::free(text.cast());
        Ok(printed)
    }
}

fn open_context(
    ucp: &Ucp,
    startup: &Startup,
    watch_peers: bool,
    watch_memory: bool,
) -> Result<ucp_context_h> {
    let defaults = [
        (startup.loopback, c"NET_DEVICES", c"lo"),
        // Without this, asking to hear of failures would rule out shared memory.
        (watch_memory, c"MM_ERROR_HANDLING", c"y"),
        (watch_peers, c"KEEPALIVE_INTERVAL", c"1s"),
    ];
    let user_set = |name: &CStr| std::env::var_os(format!("UCX_{}", name.to_string_lossy()));
    let fields = UCP_PARAM_FIELD_FEATURES
        | UCP_PARAM_FIELD_ESTIMATED_NUM_EPS
        | UCP_PARAM_FIELD_ESTIMATED_NUM_PPN;
    let params = ucp_params_t {
        field_mask: fields.into(),
        features: (UCP_FEATURE_RMA | UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64 | UCP_FEATURE_AM).into(),
        estimated_num_eps: startup.size(),
        estimated_num_ppn: startup.ranks_on_machine,
        ..Default::default()
    };
    let (mut config, mut context) = (null_mut(), null_mut());
    // SAFETY: the configuration is used only between its reading and its release.
    unsafe {
        check(ucp, "ucp_config_read", ucp.ucp_config_read(null(), null(), &mut config))?;
        let mut wanted = defaults.iter().filter(|(on, name, _)| *on && user_set(name).is_none());
        let outcome = wanted
            .try_for_each(|(_, name, value)| {
                let status = ucp.ucp_config_modify(config, name.as_ptr(), value.as_ptr());
                check(ucp, "ucp_config_modify", status)
            })
            .and_then(|()| {
                match ucp.ucp_init_version(
                    UCP_API_MAJOR,
                    UCP_API_MINOR,
                    &params,
                    config,
                    &mut context,
                ) {
                    UCS_ERR_NO_DEVICE => Err(Error::Unavailable(NO_DEVICE.into())),
                    status => check(ucp, "ucp_init", status),
                }
            });
        ucp.ucp_config_release(config);
        outcome.map(|()| context)
    }
}

const NO_DEVICE: &str = "UCX has no usable transport: check UCX_TLS and UCX_NET_DEVICES against \
    `ucx_info -d` (a job on one machine uses only loopback unless UCX_NET_DEVICES is set)";
