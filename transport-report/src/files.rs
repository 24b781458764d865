//! The files that a report or a trace goes to.

use std::{
    fs::{self, File},
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
};

use transport_core::{Error, Result};

use crate::settings::{Config, Format, REPORT, TRACE};

/// Whether the files can be written. An earlier run's stay as they are until this one has ended.
pub(crate) fn check(config: &Config) -> Result<()> {
    let report = config.report.as_ref().and_then(Format::path);
    [(REPORT, report), (TRACE, config.trace.as_ref())].into_iter().try_for_each(|(name, path)| {
        let Some(path) = path else { return Ok(()) };
        let probed = match File::create_new(path) {
            Ok(_) => fs::remove_file(path),
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                File::options().append(true).create(true).open(path).map(drop)
            }
            Err(error) => Err(error),
        };
        probed.map_err(|error| Error::Invalid(format!("{name}: cannot write {path:?}: {error}")))
    })
}

/// The part of a rank `alone` goes beside `path`, with the rank in its name.
pub(crate) fn write(
    path: &Path,
    alone: Option<usize>,
    fill: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
) -> Result<()> {
    let path = alone.map_or_else(|| path.to_owned(), |rank| with_rank(path, rank));
    let written = File::create(&path).map(BufWriter::new).and_then(|mut file| {
        fill(&mut file)?;
        file.flush()
    });
    written.map_err(|error| Error::Invalid(format!("cannot write {path:?}: {error}")))
}

fn with_rank(path: &Path, rank: usize) -> PathBuf {
    let mut name = path.file_stem().unwrap_or_default().to_owned();
    name.push(format!(".rank{rank}"));
    path.extension().into_iter().for_each(|extension| name.extend([".".as_ref(), extension]));
    path.with_file_name(name)
}
