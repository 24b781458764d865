//! Getting and reading the text in which UCX describes a context or a worker.

use std::{ptr::null_mut, slice};

use transport_core::{Error, Result};

/// UCX's transports that stay within a node. Those of them that have atomics use the CPU's.
const WITHIN_NODE: [&str; 6] = ["self", "sysv", "posix", "xpmem", "cma", "knem"];

pub(crate) fn within_node(transport: &str) -> bool {
    WITHIN_NODE.contains(&transport)
}

pub(crate) fn is_adapter(transport: &str) -> bool {
    let for_gpus = ["cuda", "gdr", "rocm", "ze_"].iter().any(|start| transport.starts_with(start));
    !within_node(transport) && transport != "tcp" && !for_gpus
}

pub(crate) fn is_verbs(transport: &str) -> bool {
    ["rc_", "ud_", "dc_"].iter().any(|start| transport.starts_with(start))
}

pub(crate) fn lines(report: &str) -> impl Iterator<Item = &str> {
    report.lines().map(|line| line.trim_start_matches(['#', ' ']))
}

/// The transports that a context's report lists, each with its device.
pub(crate) fn resources(report: &str) -> impl Iterator<Item = (&str, &str)> {
    let listed = lines(report).filter(|line| line.starts_with("resource "));
    listed.filter_map(|line| line.split_whitespace().last()?.split_once('/'))
}

/// What `print` writes to the stream that it is given.
pub(crate) fn capture(print: impl FnOnce(*mut libc::FILE)) -> Result<String> {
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
