//! Where the program's calls come from, for reports, warnings and errors.

use std::{
    cell::Cell,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use transport::{World, extend};
use transport_report::symbols;

/// While it is set, each routine notes its return address, which is cheaper than unwinding.
#[unsafe(export_name = "transport_shmem_is_recording")]
static IS_RECORDING: AtomicBool = AtomicBool::new(false);

thread_local!(static SITE: Cell<usize> = const { Cell::new(0) });

#[unsafe(no_mangle)]
extern "C" fn transport_shmem_note_site(return_address: usize) {
    SITE.set(return_address);
}

struct CallSites;

impl extend::Binding for CallSites {
    fn locate(&self) -> usize {
        Some(SITE.get()).filter(|&site| site != 0).unwrap_or_else(symbols::return_address)
    }

    fn describe(&self, site: usize) -> String {
        symbols::describe(site)
    }
}

pub(crate) fn bind(world: &World) {
    SITE.set(0);
    IS_RECORDING.store(transport_report::is_recording(world.settings()), Relaxed);
    extend::set_binding(world, &CallSites);
}

pub(crate) fn is_recording() -> bool {
    IS_RECORDING.load(Relaxed)
}
