//! What the command prints. Only rank 0 prints results.

use std::{
    fmt::Display,
    io::{self, Write},
    time::Duration,
};

use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use transport::{Error, Result, World};

/// Prints an error in one write, so that the lines of several ranks do not mix.
pub(crate) fn complain(message: impl Display) {
    // With standard error closed there is nobody left to tell.
    let _ = io::stderr().write_all(format!("transport: {message}\n").as_bytes());
}

/// Standard output, below which a terminal shows that work is going on.
pub(crate) struct Output(Option<ProgressBar>);

impl Output {
    pub(crate) fn new(world: &World) -> Self {
        Self((world.rank() == 0).then(ProgressBar::hidden))
    }

    pub(crate) fn with_progress(world: &World, what: &str) -> Result<Self> {
        let style = ProgressStyle::with_template("{spinner} {msg}: {pos} done in {elapsed}");
        let bar = ProgressBar::new_spinner().with_style(style.map_err(Error::other)?);
        let bar = (world.rank() == 0).then(|| bar.with_message(what.to_owned()));
        // Seldom, since the ticking thread shares a core with what is being measured.
        let shown = bar.iter().filter(|bar| !bar.is_hidden());
        shown.for_each(|bar| bar.enable_steady_tick(Duration::from_millis(500)));
        Ok(Self(bar))
    }

    /// For work whose amount is known, which [`set_progress`](Self::set_progress) then gives.
    pub(crate) fn with_bar(world: &World, what: &str) -> Result<Self> {
        let style = ProgressStyle::with_template("{msg}: {bar:40} {pos}/{len}, {eta} left");
        let bar = ProgressBar::no_length().with_style(style.map_err(Error::other)?);
        Ok(Self((world.rank() == 0).then(|| bar.with_message(what.to_owned()))))
    }

    pub(crate) fn set_progress(&self, done: usize, total: usize) {
        if let Some(bar) = &self.0 {
            bar.set_length(total as u64);
            bar.set_position(done as u64);
        }
    }

    pub(crate) fn advance(&self) {
        self.0.iter().for_each(|bar| bar.inc(1));
    }

    pub(crate) fn line(&self, text: impl Display) -> Result<()> {
        let Some(bar) = &self.0 else { return Ok(()) };
        match bar.suspend(|| io::stdout().write_all(format!("{text}\n").as_bytes())) {
            // The reader has seen enough, as `head` does.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            written => Ok(written?),
        }
    }

    pub(crate) fn json(&self, object: &impl Serialize) -> Result<()> {
        self.line(serde_json::to_string(object).map_err(Error::other)?)
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        self.0.iter().for_each(ProgressBar::finish_and_clear);
    }
}
