//! A pool of tasks with work stealing, by lifelines.
//!
//! A rank that runs dry asks the ranks 1, 2, 4 and so on places after it, and then rests. Each
//! remembers the request until it has tasks to spare. So nobody polls, a rank talks to log P others,
//! and the pool ends as any `finish` does.

use std::{
    mem::take,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use transport_core::{Result, Team, backend::Work, extend, record};

use crate::{
    Handler, Object, Payload,
    calls::{IdleWork, finish},
};

/// How long a busy rank aims to go between looks at the network.
const POLL_EVERY: Duration = Duration::from_micros(50);

/// The most tasks between two looks, in case they suddenly get longer.
const LONGEST_STRIDE: usize = 256;

/// What handlers leave for the worker.
struct Inbox<T> {
    tasks: Vec<T>,
    /// The ranks that have asked this one, and those that this one has asked.
    thieves: Vec<usize>,
    victims: Vec<usize>,
    /// Whether tasks on this rank hold the round open.
    is_held: bool,
}

struct Worker<T, F> {
    run: F,
    /// The oldest first. Those are given away, since they are likely to have the most descendants.
    stack: Vec<T>,
    inbox: Object<Inbox<T>>,
    has_news: Arc<AtomicBool>,
    steal: Handler<usize>,
    give: Handler<T>,
}

pub(crate) fn run<T: Payload>(
    team: &Team,
    stack: Vec<T>,
    run: impl FnMut(T, &mut Vec<T>) -> Result<()>,
) -> Result<()> {
    let inbox =
        Inbox { tasks: Vec::new(), thieves: Vec::new(), victims: Vec::new(), is_held: true };
    let (inbox, has_news) = (Object::new(team, inbox)?, Arc::new(AtomicBool::new(true)));
    let steal = inbox.handler("steal", |inbox, thief: usize| {
        inbox.thieves.extend(Some(thief).filter(|thief| !inbox.thieves.contains(thief)));
        Ok(())
    })?;
    let (runtime, news) = (inbox.runtime().clone(), has_news.clone());
    let give = inbox.handler_with("give", move |inbox, task: T, call| {
        if !std::mem::replace(&mut inbox.is_held, true) {
            runtime.stream.hold();
        }
        inbox.victims.retain(|&victim| victim != call.source());
        inbox.tasks.push(task);
        news.store(true, Relaxed);
        Ok(())
    })?;
    inbox.runtime().stream.hold();
    let mut worker = Worker { run, stack, inbox, has_news, steal, give };
    finish(team, "run_tasks", || Ok(()), Some(&mut worker))
}

impl<T: Payload, F: FnMut(T, &mut Vec<T>) -> Result<()>> IdleWork for Worker<T, F> {
    fn is_due(&self) -> bool {
        self.has_news.load(Relaxed)
    }

    /// Runs tasks until there are none.
    fn run(&mut self) -> Result<()> {
        let (team, mut children) = (self.inbox.team().clone(), Vec::new());
        let (mut outcome, mut stride, mut last) = (Ok(()), 1, team.now());
        loop {
            outcome = outcome.and(self.share());
            if self.stack.is_empty() && self.rest()? {
                return outcome;
            }
            let left = record::leave();
            for _ in 0..stride {
                let Some(task) = self.stack.pop() else { break };
                outcome = outcome.and((self.run)(task, &mut children));
                self.stack.append(&mut children);
            }
            drop(left);
            // A simulated network would take polls with no work between them for a deadlock.
            extend::charge(&team, Work::Plain, stride);
            team.progress()?;
            self.inbox.runtime().stream.note_activity()?;
            let before = std::mem::replace(&mut last, team.now());
            stride = if last - before < POLL_EVERY { 2 * stride } else { stride / 2 };
            stride = stride.clamp(1, LONGEST_STRIDE);
        }
    }
}

impl<T: Payload, F> Worker<T, F> {
    /// Takes what has arrived, and deals an equal share to each thief.
    fn share(&mut self) -> Result<()> {
        let thieves = self.inbox.with(|inbox| {
            self.stack.append(&mut inbox.tasks);
            let served = inbox.thieves.len().min(self.stack.len().saturating_sub(1));
            Vec::from_iter(inbox.thieves.drain(..served))
        })?;
        if thieves.is_empty() {
            return Ok(());
        }
        let count = self.stack.len() / (thieves.len() + 1) * thieves.len();
        let gifts = self.stack.drain(..count).zip(thieves.iter().cycle());
        let sent =
            gifts.map(|(task, &thief)| self.give.send(thief, task)).fold(Ok(()), Result::and);
        self.inbox.runtime().writer().flush().and(sent)
    }

    /// Asks for tasks, and lets the round end unless some have come meanwhile.
    fn rest(&self) -> Result<bool> {
        let (me, size) = (self.inbox.team().rank(), self.inbox.team().size());
        let lifelines =
            (0..size.next_power_of_two().ilog2()).map(|power| (me + (1 << power)) % size);
        self.inbox.with(|inbox| {
            if !inbox.tasks.is_empty() {
                return Ok(false);
            }
            for victim in lifelines {
                if !inbox.victims.contains(&victim) {
                    inbox.victims.push(victim);
                    self.steal.send(victim, me)?;
                }
            }
            self.has_news.store(false, Relaxed);
            if take(&mut inbox.is_held) {
                self.inbox.runtime().stream.release();
            }
            Ok(true)
        })?
    }
}
