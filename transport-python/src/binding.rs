//! Python's lines as call sites, and its signals as the end of a wait.

use std::{
    cell::Cell,
    collections::BTreeMap,
    sync::Mutex,
    time::{Duration, Instant},
};

use pyo3::prelude::*;
use transport::{Result, backend::lock, extend::Binding};

use crate::errors::{check_kept, interrupt};

/// How often an idle wait takes the GIL to look for signals.
const CHECK_EVERY: Duration = Duration::from_millis(50);

/// Each site that has been seen, and its number.
static SITES: Mutex<BTreeMap<String, usize>> = Mutex::new(BTreeMap::new());

thread_local!(static LAST_CHECK: Cell<Option<Instant>> = const { Cell::new(None) });

pub(crate) struct Interpreter;

impl Binding for Interpreter {
    fn locate(&self) -> usize {
        let find = |py: Python<'_>| -> PyResult<Option<String>> {
            py.import("transport._sites")?.call_method0("call_site")?.extract()
        };
        // Python also runs signal handlers here, and their exceptions must not be lost.
        let site = Python::try_attach(|py| find(py).map_err(interrupt).ok()).flatten().flatten();
        site.map_or(0, |site| {
            let mut sites = lock(&SITES);
            let next = sites.len() + 1;
            *sites.entry(site).or_insert(next)
        })
    }

    fn describe(&self, site: usize) -> String {
        let sites = lock(&SITES);
        sites.iter().find(|(_, number)| **number == site).map(|it| it.0.clone()).unwrap_or_default()
    }

    fn check_interrupt(&self) -> Result<()> {
        let now = Instant::now();
        if LAST_CHECK.get().is_some_and(|last| now < last + CHECK_EVERY) {
            return Ok(());
        }
        LAST_CHECK.set(Some(now));
        check_kept()?;
        Python::try_attach(|py| py.check_signals().map_err(interrupt)).unwrap_or(Ok(()))
    }
}
