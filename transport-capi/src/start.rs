//! The start and end of a world.

use std::ffi::{c_char, c_int, c_void};

use transport::{Builder, Error, Result, extend};
use transport_report::symbols;

use crate::{
    arguments::{Out, UserData, given, read_struct, text},
    status::{call, transport_status},
    team::transport_team,
};

/// Choices that override the environment.
#[repr(C)]
pub struct transport_options {
    /// The sizeof this struct.
    pub size: usize,
    /// Optional: a backend as TRANSPORT_BACKEND names it.
    pub backend: *const c_char,
    /// Optional: texts such as "TRANSPORT_PROGRESS=thread", ended by NULL.
    pub settings: *const *const c_char,
}

/// Fills `all` with the `bytes` at `mine` of each rank, in rank order, and returns 0 on success.
pub type transport_allgather_fn = Option<
    unsafe extern "C" fn(
        mine: *const c_void,
        all: *mut c_void,
        bytes: usize,
        context: *mut c_void,
    ) -> c_int,
>;

struct CallSites;

impl extend::Binding for CallSites {
    fn locate(&self) -> usize {
        symbols::return_address()
    }

    fn describe(&self, site: usize) -> String {
        symbols::describe(site)
    }
}

unsafe fn start(
    options: *const transport_options,
    world: *mut *mut transport_team,
    join: impl FnOnce(Builder) -> Result<Builder>,
) -> transport_status {
    // SAFETY: the header's rules.
    call(|| unsafe {
        let out = Out::handle(world, "world")?;
        let world = join(configure(options)?)?.init()?;
        extend::set_binding(&world, &CallSites);
        out.give(transport_team { team: (*world).clone(), world: Some(world) })
    })
}

unsafe fn configure(options: *const transport_options) -> Result<Builder> {
    let mut builder = Builder::new();
    if options.is_null() {
        return Ok(builder);
    }
    // SAFETY: the header's rules.
    unsafe {
        let transport_options { backend, mut settings, .. } = read_struct(options, "options")?;
        while let Some(&setting) = settings.as_ref().filter(|setting| !setting.is_null()) {
            let setting = text(setting, "settings")?;
            let malformed = || Error::Invalid(format!("the setting {setting:?} is not NAME=value"));
            let (name, value) = setting.split_once('=').ok_or_else(malformed)?;
            (builder, settings) = (builder.set(name, value), settings.add(1));
        }
        if !backend.is_null() {
            builder = builder.backend(text(backend, "backend")?);
        }
    }
    Ok(builder)
}

/// Starts a world among the launcher's ranks. Collective. `options` is optional.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn transport_init(
    options: *const transport_options,
    world: *mut *mut transport_team,
) -> transport_status {
    // SAFETY: the header's rules.
    unsafe { start(options, world, Ok) }
}

/// Starts a world on the communicator that MPI_Comm_c2f has named `comm`. Collective.
///
/// The host must not finalize MPI before this world. Below MPI_THREAD_MULTIPLE it must not call MPI
/// while another thread is in a call on this world.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn transport_init_mpi(
    options: *const transport_options,
    comm: i32,
    world: *mut *mut transport_team,
) -> transport_status {
    #[cfg(feature = "mpi")]
    // SAFETY: the caller's promise, above.
    let adopt = |builder: Builder| Ok(unsafe { builder.adopt_mpi(comm) });
    #[cfg(not(feature = "mpi"))]
    let adopt = |_| {
        Err(Error::Unavailable(format!("adopting communicator {comm} needs the feature `mpi`")))
    };
    // SAFETY: the header's rules.
    unsafe { start(options, world, adopt) }
}

/// Starts a world of `size` ranks that find each other through the host's `allgather`. Collective.
///
/// The callback runs inside this call and transport_finalize, so `context` must last until then.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn transport_init_hosted(
    options: *const transport_options,
    rank: usize,
    size: usize,
    allgather: transport_allgather_fn,
    context: *mut c_void,
    world: *mut *mut transport_team,
) -> transport_status {
    let hosted = |builder: Builder| {
        let (allgather, context) = (given(allgather, "allgather")?, UserData(context));
        Ok(builder.hosted(rank, size, move |mine: &[u8], all: &mut [u8]| {
            let (from, to) = (mine.as_ptr().cast(), all.as_mut_ptr().cast());
            // SAFETY: `all` has a block for each rank.
            match unsafe { allgather(from, to, mine.len(), context.get()) } {
                0 => Ok(()),
                code => Err(Error::library("the host's allgather", format!("it returned {code}"))),
            }
        }))
    };
    // SAFETY: the header's rules.
    unsafe { start(options, world, hosted) }
}

/// Completes every operation and ends the world. Collective.
///
/// Its handles, `world` among them, must still be freed. Other calls on them fail.
#[unsafe(no_mangle)]
pub extern "C" fn transport_finalize(world: Option<&transport_team>) -> transport_status {
    let split = || Error::Invalid("only a world can be finalized, not a team split from it".into());
    call(|| given(world, "world")?.world.clone().ok_or_else(split)?.finalize())
}

/// Ends the whole job with `status`. Returns only if `team` is NULL.
#[unsafe(no_mangle)]
pub extern "C" fn transport_abort(team: Option<&transport_team>, status: i32) -> transport_status {
    call(|| given(team, "team")?.team.abort(status))
}
