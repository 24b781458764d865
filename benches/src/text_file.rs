//! A file as text, whatever its compression and byte-order mark.

use std::io::{self, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// It fails once `file` has unpacked to more than `room` bytes.
pub(crate) fn text_of<'a>(mut file: impl Read + 'a, room: u128) -> io::Result<Box<dyn Read + 'a>> {
    let mut start = Vec::new();
    file.by_ref().take(GZIP_MAGIC.len() as u64).read_to_end(&mut start)?;
    let is_gzip = start == GZIP_MAGIC;
    let file = io::Cursor::new(start).chain(file);
    let bytes: Box<dyn Read> = match is_gzip {
        true => Box::new(Gunzip { decoder: MultiGzDecoder::new(file), total: 0, room }),
        false => Box::new(file),
    };
    Ok(Box::new(DecodeReaderBytesBuilder::new().strip_bom(true).build(bytes)))
}

/// A small file can unpack to very much, such as blank lines that count against no other limit.
struct Gunzip<R> {
    decoder: MultiGzDecoder<R>,
    total: u128,
    room: u128,
}

impl<R: Read> Read for Gunzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let damaged = |error| io::Error::other(format!("gzip cannot unpack the file: {error}"));
        let len = self.decoder.read(buffer).map_err(damaged)?;
        self.total += len as u128;
        if self.total > self.room {
            return Err(io::Error::other(format!(
                "the file unpacks to more than the {} MiB of memory that is available",
                self.room >> 20
            )));
        }
        Ok(len)
    }
}
