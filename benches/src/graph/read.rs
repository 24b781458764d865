//! Reading Matrix Market files and edge lists.

use std::{
    fs::File,
    io::{BufRead, BufReader, Read},
    path::Path,
};

use encoding_rs_io::DecodeReaderBytesBuilder;
use transport::{Error, Result};

use super::whole::{Edge, Graph, Names, Room};

const LONGEST_LINE: usize = 1 << 20;

/// What can separate fields, besides white space.
const DELIMITERS: [char; 2] = [',', ';'];

/// With no edge longer, the sum of all distances cannot overflow.
const LONGEST_LENGTH: f64 = 1e280;

/// What the weights are for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Weights {
    Any,
    Lengths,
}

/// What a Matrix Market file has declared.
struct Matrix {
    pattern: bool,
    skew: bool,
    size: Option<Size>,
}

#[derive(Clone, Copy)]
struct Size {
    vertices: u64,
    entries: u64,
    line: usize,
}

struct Reader {
    weights: Weights,
    room: Room,
    /// The file's name says that it is a matrix, whose size line must not pass for an edge.
    needs_banner: bool,
    matrix: Option<Matrix>,
    entries: Vec<([u64; 2], f64)>,
}

pub(super) fn read(path: &Path, weights: Weights, room: Room) -> Result<Graph> {
    let file = File::open(path);
    let file = file.map_err(|error| Error::Invalid(format!("{}: {error}", path.display())))?;
    parse(path, file, weights, room)
}

pub(super) fn parse(path: &Path, file: impl Read, weights: Weights, room: Room) -> Result<Graph> {
    let at = |line: usize, why: String| Error::Invalid(format!("{}:{line}: {why}", path.display()));
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    let needs_banner = extension == "mtx" || extension == "mm";
    let mut reader = Reader { weights, room, needs_banner, matrix: None, entries: Vec::new() };

    let mut text = BufReader::new(DecodeReaderBytesBuilder::new().strip_bom(true).build(file));
    let (mut line, mut number) = (Vec::new(), 0);
    loop {
        line.clear();
        let len = text.by_ref().take(LONGEST_LINE as u64).read_until(b'\n', &mut line);
        match len.map_err(|error| at(number + 1, error.to_string()))? {
            0 => return reader.finish().map_err(|why| at(number.max(1), why)),
            LONGEST_LINE => return Err(at(number + 1, "the line is 1 MiB or longer".into())),
            _ => number += 1,
        }
        // A lone carriage return ends a line too, or a comment would swallow what follows it.
        for (index, part) in String::from_utf8_lossy(&line).trim_end().split('\r').enumerate() {
            number += usize::from(index > 0);
            reader.line(part.trim(), number).map_err(|why| at(number, why))?;
        }
    }
}

impl Reader {
    fn line(&mut self, line: &str, number: usize) -> Result<(), String> {
        if let Some(comment) = line.strip_prefix('%') {
            let comment = comment.trim_start_matches('%').to_ascii_lowercase();
            let is_first = self.matrix.is_none() && self.entries.is_empty();
            return match comment.strip_prefix("matrixmarket") {
                Some(words) if is_first => banner(words).map(|matrix| self.matrix = Some(matrix)),
                _ => Ok(()),
            };
        }
        match (&fields(line)?[..], &mut self.matrix) {
            ([], _) => Ok(()),
            (_, None) if self.needs_banner => {
                Err("expected a %%MatrixMarket line first; rename the file if it is an edge list"
                    .into())
            }
            (fields, Some(Matrix { size: size @ None, .. })) => {
                read_size(fields, number, self.room).map(|read| *size = Some(read))
            }
            (&[from, to], _) => self.entry([from, to], None),
            (&[from, to, weight], _) => self.entry([from, to], Some(weight)),
            (fields, _) => Err(format!(
                "expected two vertices and perhaps a weight, between spaces, tabs or commas, but \
                 found {} field(s) in {}",
                fields.len(),
                quoted(line)
            )),
        }
    }

    fn entry(&mut self, [from, to]: [&str; 2], given: Option<&str>) -> Result<(), String> {
        let ends = [whole(from, "a vertex")?, whole(to, "a vertex")?];
        let mut weight = given.map_or(Ok(1.0), |text| {
            let weight = text.parse().ok().filter(|weight: &f64| weight.is_finite());
            weight.ok_or_else(|| format!("a weight must be a finite number, not {}", quoted(text)))
        })?;
        let count = self.entries.len() as u64 + 1;
        if let Some(Matrix { pattern, skew, size: Some(Size { vertices, entries, line }) }) =
            self.matrix
        {
            if let Some(end) = ends.iter().find(|end| !(1..=vertices).contains(end)) {
                return Err(format!("vertex {end} is not from 1 to {vertices}"));
            } else if count > entries {
                return Err(format!("line {line} declares only {entries} entries"));
            } else if pattern && given.is_some() {
                return Err("an entry of a pattern matrix has no weight".into());
            } else if skew {
                // The entry stands for its negated mirror image too, and the lighter wins.
                weight = -weight.abs();
            }
        } else {
            self.room.require(0, count)?;
        }
        let is_length = self.weights == Weights::Lengths && ends[0] != ends[1];
        if is_length && weight < 0.0 {
            return Err(format!("sssp cannot take the negative weight {weight:?}"));
        } else if is_length && weight > LONGEST_LENGTH {
            return Err(format!("sssp takes weights up to {LONGEST_LENGTH:e}, not {weight:e}"));
        }
        // Adding zero turns -0 into +0.
        self.entries.push((ends, weight + 0.0));
        Ok(())
    }

    fn finish(self) -> Result<Graph, String> {
        let found = self.entries.len() as u64;
        let (vertices, names) = match self.matrix.map(|matrix| matrix.size) {
            Some(None) => return Err("the file ends before the matrix's size".into()),
            Some(Some(Size { entries, line, .. })) if found < entries => {
                return Err(format!(
                    "the file ends after {found} of the {entries} entries that line {line} declares"
                ));
            }
            Some(Some(size)) => (size.vertices as usize, Names::From(1)),
            None if found == 0 => return Err("the file has no edges".into()),
            None => {
                let mut names: Vec<_> = self.entries.iter().flat_map(|&(ends, _)| ends).collect();
                names.sort_unstable();
                names.dedup();
                names.shrink_to_fit();
                self.room.require(names.len() as u64, found)?;
                (names.len(), Names::Listed(names))
            }
        };
        let vertex = |name: u64| match &names {
            Names::From(first) => (name - first) as u32,
            Names::Listed(names) => names.partition_point(|&other| other < name) as u32,
        };
        let edge = |([from, to], weight): ([u64; 2], f64)| Edge {
            from: vertex(from),
            to: vertex(to),
            weight,
        };
        let edges = self.entries.into_iter().map(edge).collect();
        Ok(Graph::new(vertices, names, edges))
    }
}

fn banner(words: &str) -> Result<Matrix, String> {
    let words = fields(words.trim_start().trim_start_matches(DELIMITERS))?;
    let expect = |position: usize, default, valid: &[&str]| {
        let word = words.get(position).copied().unwrap_or(default);
        let complaint = || format!("expected {}, not {}", valid.join(" or "), quoted(word));
        valid.contains(&word).then_some(word).ok_or_else(complaint)
    };
    expect(0, "", &["matrix"])?;
    expect(1, "", &["coordinate"])?;
    let field = expect(2, "", &["pattern", "integer", "real", "double"])?;
    let symmetry = expect(3, "general", &["general", "symmetric", "skew-symmetric", "hermitian"])?;
    Ok(Matrix { pattern: field == "pattern", skew: symmetry == "skew-symmetric", size: None })
}

fn read_size(fields: &[&str], line: usize, room: Room) -> Result<Size, String> {
    let &[rows, columns, entries] = fields else {
        let found = quoted(&fields.join(" "));
        return Err(format!("expected the numbers of rows, columns and entries, not {found}"));
    };
    let (rows, columns) = (whole(rows, "a size")?, whole(columns, "a size")?);
    let entries = whole(entries, "a size")?;
    if rows != columns || rows == 0 {
        return Err(format!("a graph needs a square matrix with rows, not {rows} by {columns}"));
    }
    room.require(rows, entries).map(|()| Size { vertices: rows, entries, line })
}

/// The fields before any comment. Empty ones at the end are a spreadsheet's padding.
fn fields(line: &str) -> Result<Vec<&str>, String> {
    // A mark must stand alone, or the weights `50%` and `#N/A` would be misread.
    let starts_comment = |&at: &usize| {
        let after = line[at + 1..].chars().next();
        at == 0
            || line[..at].ends_with(char::is_whitespace) && after.is_none_or(char::is_whitespace)
    };
    let comment = line.match_indices(['#', '%']).map(|(at, _)| at).find(starts_comment);
    let data = &line[..comment.unwrap_or(line.len())];
    let data = data.trim_end_matches(|c: char| DELIMITERS.contains(&c) || c.is_whitespace());
    if !data.is_empty() && data.split(DELIMITERS).any(|field| field.trim().is_empty()) {
        return Err(format!("a field is empty in {}", quoted(line)));
    }
    Ok(data.split(DELIMITERS).flat_map(str::split_whitespace).map(unquoted).collect())
}

fn unquoted(field: &str) -> &str {
    field.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(field)
}

fn whole(text: &str, what: &str) -> Result<u64, String> {
    let complaint = |_| format!("{what} must be a whole number below 2^64, not {}", quoted(text));
    text.parse().map_err(complaint)
}

fn quoted(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
