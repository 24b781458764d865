//! UCX's context, and the defaults that we change in it.

use std::{
    env,
    ffi::{CStr, CString},
    ptr::{null, null_mut},
};

use transport_core::{
    Error, Result,
    backend::Startup,
    environment::{may_inspect_peers, with_defaults},
    limits,
    rdma::Devices,
    sleeps,
};
use ucx_sys::*;

use crate::{
    queues::Queues,
    report::{capture, is_adapter, resources},
    status::check,
};

const NO_DEVICE: &str = "UCX has no usable transport: check UCX_TLS and UCX_NET_DEVICES against \
    `ucx_info -d` (the sockets of a job on one machine keep to loopback unless UCX_NET_DEVICES is \
    set)";

/// What to ask of UCX.
#[derive(Clone)]
pub(crate) struct Wishes<'a> {
    pub(crate) startup: &'a Startup,
    pub(crate) devices: Devices,
    /// Such as `mlx5_0:1`.
    pub(crate) adapter: Option<&'a str>,
    pub(crate) watch_peers: bool,
    /// Atomics of 32 bits, as well as those of 64.
    pub(crate) narrow_atomics: bool,
}

/// A context, which its workers keep alive.
pub(crate) struct Context {
    pub(crate) ucp: &'static Ucp,
    pub(crate) handle: ucp_context_h,
    pub(crate) queues: Queues,
}

// SAFETY: it is opened with `mt_workers_shared`, so UCX locks it.
unsafe impl Send for Context {}
// SAFETY: as for `Send`.
unsafe impl Sync for Context {}

impl Context {
    pub(crate) fn open(ucp: &'static Ucp, wishes: &Wishes<'_>) -> Result<Self> {
        let Wishes { startup, devices, adapter, watch_peers, .. } = *wishes;
        let named = adapter.or(startup.loopback.then_some("lo"));
        let mut context = Self::configure(ucp, wishes, named, watch_peers)?;
        let mut report = context.report()?;

        let maps = resources(&report).any(|(name, _)| matches!(name, "posix" | "sysv" | "xpmem"));
        let has_adapter = |report: &str| resources(report).any(|(name, _)| is_adapter(name));
        let unwanted = devices == Devices::Sockets && has_adapter(&report);
        // A worker warns, on standard output, of a setting for transports that it lacks.
        if unwanted || watch_peers && !maps {
            let links = resources(&report).filter(|&(name, _)| name == "tcp");
            let links = Vec::from_iter(links.map(|(_, link)| link)).join(",");
            drop(context);
            let named = if unwanted && !links.is_empty() { Some(&*links) } else { named };
            context = Self::configure(ucp, wishes, named, watch_peers && maps)?;
            report = context.report()?;
        }
        let variables = Vec::from_iter(env::vars_os().flat_map(|(name, _)| name.into_string()));
        context.queues = Queues::new(&report, &variables);
        let refusal = match (devices, has_adapter(&report)) {
            (Devices::Adapters, false) => {
                Some("UCX has no transport for the adapter (see `ucx_info -d` and UCX_TLS)".into())
            }
            (Devices::Sockets, true) => {
                Some("UCX_TLS or UCX_NET_DEVICES insists on the adapter".into())
            }
            // A worker that cannot fill its pools tries again for ever.
            (_, true) => limits::locked_memory(context.queues.pins()),
            _ => None,
        };
        refusal.map_or(Ok(context), |reason| Err(Error::Unavailable(reason)))
    }

    fn report(&self) -> Result<String> {
        // SAFETY: the context is live.
        capture(|stream| unsafe { self.ucp.ucp_context_print_info(self.handle, stream) })
    }

    fn configure(
        ucp: &'static Ucp,
        wishes: &Wishes<'_>,
        devices: Option<&str>,
        watch_memory: bool,
    ) -> Result<Self> {
        let Wishes { startup, adapter, watch_peers, narrow_atomics, .. } = *wishes;
        let devices = devices.and_then(|names| CString::new(names).ok());
        let defaults = [
            (c"NET_DEVICES", devices.as_deref()),
            // We say ourselves that UCX cannot drive it.
            (c"WARN_INVALID_CONFIG", adapter.map(|_| c"n")),
            // Without this, asking to hear of failures would rule out shared memory.
            (c"MM_ERROR_HANDLING", watch_memory.then_some(c"y")),
            (c"KEEPALIVE_INTERVAL", watch_peers.then_some(c"1s")),
        ];
        // `ucp_config_modify` knows these by names that differ between versions.
        let variables = [
            // This leaves files after SIGKILL.
            (!may_inspect_peers(startup)).then(|| ("UCX_POSIX_USE_PROC_LINK", "n".to_owned())),
            // Idle registrations must not take the room that regions need.
            adapter
                .and_then(|_| limits::lockable())
                .map(|room| ("UCX_RCACHE_MAX_SIZE", (room / 4).to_string())),
        ];
        let variables: Vec<_> = variables.into_iter().flatten().collect();

        let fields = UCP_PARAM_FIELD_FEATURES
            | UCP_PARAM_FIELD_MT_WORKERS_SHARED
            | UCP_PARAM_FIELD_ESTIMATED_NUM_EPS
            | UCP_PARAM_FIELD_ESTIMATED_NUM_PPN;
        let narrow = if narrow_atomics { UCP_FEATURE_AMO32 } else { 0 };
        let wakeup = if sleeps(&startup.settings) { UCP_FEATURE_WAKEUP } else { 0 };
        let params = ucp_params_t {
            field_mask: fields.into(),
            features: (UCP_FEATURE_RMA | UCP_FEATURE_AMO64 | UCP_FEATURE_AM | narrow | wakeup)
                .into(),
            estimated_num_eps: startup.size(),
            estimated_num_ppn: startup.ranks_on_machine,
            mt_workers_shared: 1,
            ..Default::default()
        };
        let (mut config, mut handle) = (null_mut(), null_mut());
        // SAFETY: the configuration is used only between its reading and its release.
        with_defaults(&variables, || unsafe {
            check(ucp, "ucp_config_read", ucp.ucp_config_read(null(), null(), &mut config))?;
            let wanted = defaults.into_iter().filter(|(name, _)| !is_set(name));
            let outcome = wanted
                .filter_map(|(name, value)| Some((name.as_ptr(), value?.as_ptr())))
                .try_for_each(|(name, value)| {
                    check(ucp, "ucp_config_modify", ucp.ucp_config_modify(config, name, value))
                })
                .and_then(|()| {
                    match ucp.ucp_init_version(
                        UCP_API_MAJOR,
                        UCP_API_MINOR,
                        &params,
                        config,
                        &mut handle,
                    ) {
                        UCS_ERR_NO_DEVICE => Err(Error::Unavailable(NO_DEVICE.into())),
                        status => check(ucp, "ucp_init", status),
                    }
                });
            ucp.ucp_config_release(config);
            outcome.map(|()| Self { ucp, handle, queues: Queues::default() })
        })
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: every worker has been destroyed, after all keys and memory handles.
        unsafe { self.ucp.ucp_cleanup(self.handle) }
    }
}

/// Whether the user has set one of UCX's variables, named without `UCX_`.
pub(crate) fn is_set(name: &CStr) -> bool {
    env::var_os(format!("UCX_{}", name.to_string_lossy())).is_some()
}
