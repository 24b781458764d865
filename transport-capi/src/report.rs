//! What a world tells the host about itself.

use std::ffi::c_char;

use transport::Error;

use crate::{
    arguments::write_struct,
    status::{call, transport_status},
    team::{team_of, transport_team},
};

/// The backend that a team runs on. A text that does not fit is cut short.
#[repr(C)]
pub struct transport_info {
    /// The sizeof this struct.
    pub size: usize,
    /// The backend as TRANSPORT_BACKEND names it.
    pub backend: [c_char; 64],
    /// The library and its version, or "".
    pub library: [c_char; 128],
    /// The library's provider, or "".
    pub provider: [c_char; 128],
    /// The adapter or interface, or "".
    pub device: [c_char; 128],
    /// Threads other than the one that started the world may communicate.
    pub any_thread: bool,
    /// Every member's memory is mapped into this process.
    pub mapped: bool,
    /// Puts and gets complete while their target calls nothing.
    pub passive_progress: bool,
    /// Zero.
    pub reserved: [u8; 5],
}

/// What this rank has done since its world started.
#[repr(C)]
pub struct transport_counters {
    /// The sizeof this struct.
    pub size: usize,
    /// Put calls.
    pub puts: u64,
    /// Get calls.
    pub gets: u64,
    /// Cells that direct atomics were applied to.
    pub atomics: u64,
    /// Bytes that puts wrote.
    pub bytes_put: u64,
    /// Bytes that gets read.
    pub bytes_got: u64,
    /// Flushes and fences.
    pub flushes: u64,
    /// Collective calls.
    pub collectives: u64,
    /// Messages sent for any purpose.
    pub messages: u64,
    /// Their bytes, with headers.
    pub message_bytes: u64,
    /// Aggregation buffers sent.
    pub buffer_flushes: u64,
}

fn c_text<const N: usize>(text: &str) -> [c_char; N] {
    let len = (0..N).rfind(|&len| text.is_char_boundary(len)).unwrap_or(0);
    std::array::from_fn(|i| if i < len { text.as_bytes()[i] as c_char } else { 0 })
}

/// Describes the backend.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn transport_read_info(
    team: Option<&transport_team>,
    info: *mut transport_info,
) -> transport_status {
    call(|| {
        let capabilities = team_of(team)?.capabilities();
        let ours = transport_info {
            size: 0,
            backend: c_text(&capabilities.backend),
            library: c_text(&capabilities.library),
            provider: c_text(&capabilities.provider),
            device: c_text(&capabilities.device),
            any_thread: capabilities.any_thread,
            mapped: capabilities.mapped,
            passive_progress: capabilities.passive_progress,
            reserved: [0; 5],
        };
        // SAFETY: the header's rules.
        unsafe { write_struct(info, &ours, "info") }
    })
}

/// Reads the counters, which need TRANSPORT_COUNTERS=1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn transport_read_counters(
    team: Option<&transport_team>,
    counters: *mut transport_counters,
) -> transport_status {
    call(|| {
        let off = || Error::Unavailable("counters are off: set TRANSPORT_COUNTERS=1".into());
        let read = team_of(team)?.counters().ok_or_else(off)?;
        let ours = transport_counters {
            size: 0,
            puts: read.puts,
            gets: read.gets,
            atomics: read.atomics,
            bytes_put: read.bytes_put,
            bytes_got: read.bytes_got,
            flushes: read.flushes,
            collectives: read.collectives,
            messages: read.messages,
            message_bytes: read.message_bytes,
            buffer_flushes: read.buffer_flushes,
        };
        // SAFETY: the header's rules.
        unsafe { write_struct(counters, &ours, "counters") }
    })
}
