//! What the ranks have published, fetched when it is needed.

use std::{fmt, sync::Arc};

use crate::error::Result;

/// An entry from each rank, such as its address. Clones are handles to the same entries.
#[derive(Clone)]
pub struct Directory(Arc<dyn Fn(usize) -> Result<Vec<u8>> + Send + Sync>);

impl Directory {
    /// A directory whose entries `fetch` gives, by rank.
    pub fn new(fetch: impl Fn(usize) -> Result<Vec<u8>> + Send + Sync + 'static) -> Self {
        Self(Arc::new(fetch))
    }

    /// The entry of `rank`, until the world ends. Each call may ask the launcher, which answers
    /// without the help of that rank. Do not call it from the `progress` of a bootstrap's call.
    pub fn get(&self, rank: usize) -> Result<Vec<u8>> {
        (self.0)(rank)
    }
}

impl fmt::Debug for Directory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Directory").finish_non_exhaustive()
    }
}
