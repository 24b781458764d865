//! What precedes the data in a NumPy file: a prefix, and a Python dictionary as text.

use std::io::Read;

use transport_core::{Error, Number, Scalar};

use crate::array::builder::MAX_DIMENSIONS;

const MAGIC: &[u8] = b"\x93NUMPY";

/// NumPy itself refuses more than 10,000.
const MAX_BYTES: usize = 1 << 16;

#[derive(Debug, PartialEq)]
pub(super) struct Header {
    pub(super) shape: Vec<usize>,
    /// Whether the first index changes fastest.
    pub(super) is_fortran: bool,
    /// Whether the bytes of each element are in the other order than this machine's.
    pub(super) is_swapped: bool,
    /// Where the data starts.
    pub(super) len: usize,
}

const NATIVE: char = if cfg!(target_endian = "big") { '>' } else { '<' };

/// NumPy's code for `T`, such as `f8`.
pub(super) fn code<T: Number>() -> String {
    let kind = match T::SCALAR {
        Scalar::F32 | Scalar::F64 => 'f',
        Scalar::I8 | Scalar::I16 | Scalar::I32 | Scalar::I64 => 'i',
        _ => 'u',
    };
    format!("{kind}{}", size_of::<T>())
}

/// Whether `code` is NumPy's for some numbers of the size of `T`. Gives the size of their parts,
/// which is what a byte order applies to.
pub(super) fn check_code<T>(code: &str) -> transport_core::Result<usize> {
    match code.split_at_checked(1) {
        Some((kind @ ("b" | "i" | "u" | "f" | "c"), size))
            if size == size_of::<T>().to_string() =>
        {
            Ok(size_of::<T>().div_ceil(if kind == "c" { 2 } else { 1 }))
        }
        _ => Err(Error::Invalid(format!(
            "{code:?} is no dtype for numbers of {} bytes",
            size_of::<T>()
        ))),
    }
}

/// Version 1.0, padded so that the data is aligned to 64 bytes.
pub(super) fn encode(code: &str, shape: &[usize]) -> Vec<u8> {
    let shape: String = shape.iter().map(|len| format!("{len},")).collect();
    let text = format!("{{'descr': '{NATIVE}{code}', 'fortran_order': False, 'shape': ({shape})}}");
    let width = (10 + text.len() + 1).next_multiple_of(64) - 11;
    let text = format!("{text:width$}\n");
    [MAGIC, &[1, 0], &(text.len() as u16).to_le_bytes(), text.as_bytes()].concat()
}

/// The start of `file`, which holds any header that is not too long.
pub(super) fn read_start(file: impl Read) -> std::io::Result<Vec<u8>> {
    let mut start = Vec::new();
    file.take(MAX_BYTES as u64).read_to_end(&mut start).map(|_| start)
}

/// The error completes "cannot load the file:".
pub(super) fn decode(wanted: &str, start: &[u8]) -> Result<Header, String> {
    let (text, len) = dictionary(start)?;
    let field = |key| {
        let (_, rest) = text.split_once(&format!("'{key}'")).unwrap_or_default();
        let value = rest.trim_start().strip_prefix(':').map(str::trim_start);
        value.ok_or_else(|| format!("its header has no '{key}'"))
    };
    let damaged = |key| format!("its header has a damaged '{key}'");

    let descr = field("descr")?.strip_prefix('\'').and_then(|rest| rest.split_once('\''));
    let (descr, _) = descr.ok_or("it holds records, not plain numbers")?;
    if descr.trim_start_matches(['<', '>', '|', '=']) != wanted {
        return Err(format!("its dtype is {descr:?}, and the array needs \"{NATIVE}{wanted}\""));
    }
    let is_swapped = descr.starts_with(['<', '>']) && !descr.starts_with(NATIVE);

    let is_fortran = match field("fortran_order")? {
        value if value.starts_with("True") => true,
        value if value.starts_with("False") => false,
        _ => return Err(damaged("fortran_order")),
    };

    let lens = field("shape")?.strip_prefix('(').and_then(|rest| rest.split_once(')'));
    let lens = lens.ok_or_else(|| damaged("shape"))?.0.trim().split_terminator(',');
    // Python 2 wrote an `L` after long integers.
    let shape =
        lens.map(|len| len.trim().trim_end_matches('L').parse().map_err(|_| damaged("shape")));
    let shape: Vec<usize> = shape.collect::<Result<_, _>>()?;
    if !(1..=MAX_DIMENSIONS).contains(&shape.len()) {
        return Err(format!("it has {} dimensions, not 1 to {MAX_DIMENSIONS}", shape.len()));
    }
    Ok(Header { shape, is_fortran, is_swapped, len })
}

/// The dictionary's text, and where it ends.
fn dictionary(start: &[u8]) -> Result<(String, usize), String> {
    let truncated = || "it is truncated: it ends within its header".to_owned();
    let Some(rest) = start.strip_prefix(MAGIC) else {
        return Err(match start {
            [] => "it is empty".into(),
            _ if MAGIC.starts_with(start) => truncated(),
            [b'P', b'K', ..] => "it is a zip or .npz archive: unpack the .npy file in it".into(),
            [0x1f, 0x8b, ..] => "it is compressed by gzip: unpack it first".into(),
            _ => "it is not a .npy file: it does not start with \"\\x93NUMPY\"".into(),
        });
    };
    let (len, prefix) = match *rest {
        [1, _, a, b, ..] => (u16::from_le_bytes([a, b]).into(), 10),
        [2 | 3, _, a, b, c, d, ..] => (u32::from_le_bytes([a, b, c, d]) as usize, 12),
        [major @ (0 | 4..), ..] => {
            return Err(format!("its format is version {major}, not 1 to 3"));
        }
        _ => return Err(truncated()),
    };
    if len > MAX_BYTES - prefix {
        return Err(format!("its header of {len} bytes is past the limit of 64 KiB"));
    }
    let text = start.get(prefix..prefix + len).ok_or_else(truncated)?;
    if !text.ends_with(b"\n") {
        return Err("its header does not end in a newline: was it copied as text?".into());
    }
    Ok((String::from_utf8_lossy(text).replace('"', "'"), prefix + len))
}
