//! A file as lines of text, whatever its line ending.

use std::io::{self, BufRead, BufReader, Read};

use super::{Fault, Room};
use crate::text_file::text_of;

pub(super) const LONGEST_LINE: usize = 1 << 20;

#[derive(Clone, Default)]
pub(super) struct Line {
    /// From 1.
    pub(super) number: usize,
    pub(super) text: String,
}

pub(super) struct Lines<'a> {
    text: BufReader<Box<dyn Read + 'a>>,
    bytes: Vec<u8>,
    line: Line,
    is_put_back: bool,
    /// A line feed would now be the second half of a line ending.
    after_return: bool,
}

impl<'a> Lines<'a> {
    pub(super) fn new(file: impl Read + 'a, room: Room) -> io::Result<Self> {
        Ok(Self {
            text: BufReader::new(text_of(file, room.0)?),
            bytes: Vec::new(),
            line: Line::default(),
            is_put_back: false,
            after_return: false,
        })
    }

    /// The next line, which must have fewer than `longest` bytes.
    pub(super) fn next(&mut self, longest: usize) -> Result<Option<&Line>, Fault> {
        if std::mem::take(&mut self.is_put_back) {
            return Ok(Some(&self.line));
        }
        let number = self.line.number + 1;
        self.bytes.clear();
        loop {
            let buffer =
                self.text.fill_buf().map_err(|error| Fault::at(number, error.to_string()))?;
            if buffer.is_empty() && self.bytes.is_empty() {
                return Ok(None);
            } else if std::mem::take(&mut self.after_return) && buffer.starts_with(b"\n") {
                self.text.consume(1);
                continue;
            }
            let end = buffer.iter().position(|&byte| byte == b'\n' || byte == b'\r');
            let (len, is_whole) = (end.unwrap_or(buffer.len()), end.is_some() || buffer.is_empty());
            self.bytes.extend_from_slice(&buffer[..len]);
            self.after_return = buffer.get(len) == Some(&b'\r');
            self.text.consume(len + usize::from(end.is_some()));
            if self.bytes.len() >= longest {
                let why = format!("the line is {} MiB or longer", longest >> 20);
                return Err(Fault::at(number, why));
            } else if is_whole {
                self.line.number = number;
                self.line.text.replace_range(.., &String::from_utf8_lossy(&self.bytes));
                return Ok(Some(&self.line));
            }
        }
    }

    /// Makes `next` give the same line again.
    pub(super) fn put_back(&mut self) {
        self.is_put_back = true;
    }

    /// Of the line that was read last.
    pub(super) fn number(&self) -> usize {
        self.line.number
    }
}
