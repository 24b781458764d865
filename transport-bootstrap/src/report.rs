//! Which of the ranks that fail should say why.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    thread::sleep,
    time::Duration,
};

use transport_core::Error;

use crate::{Launcher, worlds};

/// Lets the launcher see a dead peer before it hears from those that have missed it.
const HEAD_START: Duration = Duration::from_millis(200);

/// Another launcher has ended a failed job by then. Open MPI's takes a second.
const JOB_ENDS_WITHIN: Duration = Duration::from_secs(2);

/// Whether `error` may be only what another rank's end looks like from here.
pub fn may_be_effect(error: &Error) -> bool {
    matches!(error, Error::PeerFailed { .. } | Error::Library { .. })
}

/// Whether this rank, which is about to end with `error`, should print it.
///
/// Our launcher admits each message once, and none that only follows from a known failure. Others
/// cannot be asked, so a rank that probably has nothing new to say first waits to be ended.
pub fn should_print(error: &Error, rank: usize) -> bool {
    let is_effect = may_be_effect(error);
    if is_effect {
        sleep(HEAD_START);
    }
    let mut digest = DefaultHasher::new();
    match error {
        Error::Remote { reason, .. } => reason.hash(&mut digest),
        error => error.to_string().hash(&mut digest),
    }
    worlds::claim_report(digest.finish(), is_effect).unwrap_or_else(|| {
        let launcher = Launcher::detect();
        if !launcher.is_own() && launcher.size() != Some(1) {
            let on_all =
                matches!(error, Error::Remote { .. } | Error::Mismatch(_) | Error::TooLarge { .. });
            let turn = u32::from(is_effect) + u32::from(rank != 0 && (is_effect || on_all));
            sleep(JOB_ENDS_WITHIN * turn);
        }
        true
    })
}
