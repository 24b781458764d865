//! Tagged messages, and the buffers that hold what arrives.

use std::ffi::c_void;

use transport::{Message, Result};

use crate::{
    arguments::{Out, Span, given},
    request::{transport_request, waiting},
    status::{call, free, transport_status},
    team::{team_of, transport_team},
};

/// In place of a rank to receive from: whichever has sent.
pub const TRANSPORT_ANY_RANK: usize = -1_isize as usize;

/// Bytes whose number the receiver could not know.
pub struct transport_buffer {
    /// Wide, so that the bytes are aligned for any C type.
    words: Vec<u128>,
    bytes: usize,
}

impl transport_buffer {
    pub(crate) fn new(bytes: &[u8]) -> Self {
        Self { words: transport::bytemuck::pod_collect_to_vec(bytes), bytes: bytes.len() }
    }
}

/// Sends `bytes` bytes to `rank` under `tag`, without waiting for a receive. One thread's messages
/// to one rank under one tag arrive in order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn transport_send(
    team: Option<&transport_team>,
    rank: usize,
    tag: u64,
    data: *const c_void,
    bytes: usize,
    request: *mut *mut transport_request,
) -> transport_status {
    // SAFETY: the header's rules.
    unsafe {
        waiting(request, |ending| {
            let (team, data) = (team_of(team)?, Span::<u8>::new(data, bytes, "data")?);
            match ending.blocks() {
                true => team.send(rank, tag, data.as_ref()),
                false => ending.complete(team, team.send_async(rank, tag, data.as_ref())),
            }
        })
    }
}

/// Receives a message under `tag` from the rank `from`, or from TRANSPORT_ANY_RANK. The optional
/// `source` gets its sender.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn transport_receive(
    team: Option<&transport_team>,
    from: usize,
    tag: u64,
    source: *mut usize,
    message: *mut *mut transport_buffer,
    request: *mut *mut transport_request,
) -> transport_status {
    // SAFETY: the header's rules.
    unsafe {
        waiting(request, |ending| {
            let (out, team) = (Out::handle(message, "message")?, team_of(team)?);
            let source = (!source.is_null()).then(|| Out::new(source, "source")).transpose()?;
            let deliver = move |message: Message| -> Result<()> {
                source.map_or(Ok(()), |source| source.set(message.source))?;
                out.give(transport_buffer::new(&message.bytes))
            };
            let from = Some(from).filter(|&from| from != TRANSPORT_ANY_RANK);
            match ending.blocks() {
                true => deliver(team.receive(from, tag)?),
                false => ending.deliver(team, team.receive_async(from, tag), deliver),
            }
        })
    }
}

/// The buffer's bytes, which are aligned for any type and last until it is freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn transport_buffer_read(
    buffer: Option<&transport_buffer>,
    data: *mut *const c_void,
    bytes: *mut usize,
) -> transport_status {
    // SAFETY: the header's rules.
    call(|| unsafe {
        let (buffer, bytes) = (given(buffer, "buffer")?, Out::new(bytes, "bytes")?);
        Out::new(data, "data")?.set(buffer.words.as_ptr().cast())?;
        bytes.set(buffer.bytes)
    })
}

/// Frees the buffer.
#[unsafe(no_mangle)]
pub extern "C" fn transport_buffer_free(buffer: Option<Box<transport_buffer>>) -> transport_status {
    free(buffer)
}
