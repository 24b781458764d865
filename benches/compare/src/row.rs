//! One comparison, and its target.

use std::iter::once;

use serde::Serialize;

use crate::job::Job;

/// A job with its name in a table or legend.
pub(crate) type Named = (String, Job);

pub(crate) struct Row {
    pub(crate) table: &'static str,
    pub(crate) name: String,
    pub(crate) ours: Job,
    /// The fastest of these counts.
    pub(crate) rivals: Vec<Named>,
    /// A figure to stay within, which takes the place of the rivals.
    pub(crate) bound: Option<f64>,
    /// What the hardware allows. Where that is short of the target, 90% of it meets the row.
    pub(crate) limit: Option<Job>,
    pub(crate) target: Target,
}

/// At least `ratio` times as fast, or else no more than `slack_ns` slower.
#[derive(Clone, Copy, Serialize)]
pub(crate) struct Target {
    pub(crate) ratio: f64,
    pub(crate) slack_ns: Option<f64>,
}

impl Row {
    pub(crate) fn jobs(&self) -> impl Iterator<Item = &Job> {
        once(&self.ours).chain(self.rivals.iter().map(|(_, job)| job)).chain(&self.limit)
    }
}
