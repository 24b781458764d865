//! The smallest executor that notices a lost wake-up: it polls only what has been woken.

use std::{
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    task::{Context, Poll, Wake, Waker},
};

use transport::Result;

use crate::trial::Trial;

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, SeqCst);
    }
}

/// Runs `futures` side by side, and returns their results in order.
pub(crate) fn join<T>(
    trial: &Trial<'_>,
    futures: impl IntoIterator<Item = impl Future<Output = Result<T>> + Send>,
) -> Result<Vec<T>> {
    let task = |future| (Box::pin(future), Arc::new(Woken(AtomicBool::new(true))), None);
    let mut tasks: Vec<(Pin<Box<_>>, _, Option<T>)> = futures.into_iter().map(task).collect();
    while tasks.iter().any(|(_, _, result)| result.is_none()) {
        for (future, woken, result) in &mut tasks {
            if result.is_none() && woken.0.swap(false, SeqCst) {
                let waker = Waker::from(woken.clone());
                if let Poll::Ready(ready) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
                    *result = Some(ready?);
                }
            }
        }
        // A progress thread must manage without help.
        if trial.has_progress_thread() {
            std::thread::yield_now();
        } else {
            trial.progress()?;
        }
    }
    Ok(tasks.into_iter().filter_map(|(_, _, result)| result).collect())
}

pub(crate) fn block_on(
    trial: &Trial<'_>,
    future: impl Future<Output = Result<()>> + Send,
) -> Result<()> {
    join(trial, [future]).map(drop)
}
