//! One thread's figures, by call site.

use std::{collections::BTreeMap, ptr, time::Duration};

use super::{Caller, Recorder};
use crate::engine::Engine;

/// How an operation reaches its target.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Route {
    /// By this CPU, through shared memory.
    Mapped,
    /// By the library's own operation.
    Native,
    /// In a message with many others.
    Batched,
    /// In a message of its own.
    Owner,
}

impl Route {
    /// Their names, in order.
    pub const NAMES: [&str; 4] = ["mapped", "native", "batched", "owner"];
}

/// What advice must know of a call.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Kind {
    Write,
    /// A write that a batching context would have held back.
    SmallWrite,
    Flush,
    /// With the bytes that this rank brings.
    Collective(usize),
    /// The first step of a collective, which is counted at its second.
    Agreement,
    #[default]
    Other,
}

/// What the calls from one site have done.
#[derive(Debug, Clone, Default)]
pub struct Figures {
    /// How many there were.
    pub calls: u64,
    /// What they moved, or brought to a collective.
    pub bytes: u64,
    /// The operations or buffers that took each [`Route`].
    pub routes: [u64; 4],
    /// The bytes of the operations on each other world rank.
    pub targets: BTreeMap<usize, u64>,
    /// The time inside them.
    pub time: Duration,
    /// Whether they wait for all members of a team.
    pub is_collective: bool,
    /// Writes that could have shared a batch with an earlier one.
    pub mergeable: u64,
    /// Flushes that came after one write, and that after a flush.
    pub lone_flushes: u64,
    /// The buffers of the phases that they opened.
    pub buffers: u64,
    /// The sum of how full those were.
    pub fill: f64,
    /// How long pushers waited for room to send.
    pub credit_wait: Duration,
}

impl Figures {
    /// Adds an operation. It has no `target` if that is this rank.
    pub(crate) fn add(&mut self, route: Route, target: Option<usize>, bytes: usize) {
        self.routes[route as usize] += 1;
        self.bytes += bytes as u64;
        if let Some(target) = target {
            *self.targets.entry(target).or_default() += bytes as u64;
        }
    }
}

/// When a call began on the world's clock, and how long it took.
pub type Event = (Duration, Duration);

/// One thread's calls from one site.
#[derive(Debug, Clone)]
pub struct Row {
    /// Such as `src/main.rs:12`, if it is known.
    pub site: Option<String>,
    /// The function that was called.
    pub call: &'static str,
    /// Tells the threads of a rank apart.
    pub thread: usize,
    /// Their totals.
    pub figures: Figures,
    /// The site of the write before the last lone flush.
    pub flushed: Option<String>,
    /// The calls that a trace has had room for.
    pub events: Vec<Event>,
    /// How many more there were.
    pub dropped: u64,
}

struct Entry {
    caller: Caller,
    figures: Figures,
    flushed: Option<Caller>,
    events: Vec<Event>,
    dropped: u64,
}

#[derive(Default)]
pub(super) struct Log {
    entries: Vec<Entry>,
    /// By the addresses of the site and of the name.
    positions: BTreeMap<[usize; 3], usize>,
    /// The last two calls, the later one first, and where that one was.
    recent: [Kind; 2],
    last: Option<Caller>,
    /// Whether only writes have followed the last small one.
    could_merge: bool,
}

impl Log {
    fn entry(&mut self, caller: Caller) -> &mut Entry {
        let Caller { name, location, foreign } = caller;
        let key = [ptr::from_ref(location).addr(), foreign, name.as_ptr().addr()];
        let position = *self.positions.entry(key).or_insert_with(|| {
            let (figures, flushed, events, dropped) = Default::default();
            self.entries.push(Entry { caller, figures, flushed, events, dropped });
            self.entries.len() - 1
        });
        &mut self.entries[position]
    }

    pub(super) fn figures(&mut self, caller: Caller) -> &mut Figures {
        &mut self.entry(caller).figures
    }

    pub(super) fn count(&mut self, caller: Caller, kind: Kind) {
        let (recent, last) = (self.recent, self.last.replace(caller));
        self.recent = [kind, recent[0]];
        let could_merge = self.could_merge;
        self.could_merge = kind == Kind::SmallWrite || kind == Kind::Write && could_merge;
        let Entry { figures, flushed, .. } = self.entry(caller);
        figures.calls += u64::from(kind != Kind::Agreement);
        match (kind, recent) {
            (Kind::SmallWrite, _) if could_merge => figures.mergeable += 1,
            (Kind::Flush, [Kind::Write | Kind::SmallWrite, Kind::Flush]) => {
                (figures.lone_flushes, *flushed) = (figures.lone_flushes + 1, last);
            }
            (Kind::Collective(bytes), _) => {
                (figures.is_collective, figures.bytes) = (true, figures.bytes + bytes as u64);
            }
            (Kind::Agreement, _) => figures.is_collective = true,
            _ => {}
        }
    }

    pub(super) fn is_in_write(&self) -> bool {
        self.recent[0] == Kind::Write
    }

    pub(super) fn time(&mut self, recorder: &Recorder, caller: Caller, event: Event) {
        let entry = self.entry(caller);
        entry.figures.time += event.1;
        match recorder.is_tracing() {
            true if recorder.admits_event(entry.events.len()) => entry.events.push(event),
            is_tracing => entry.dropped += u64::from(is_tracing),
        }
    }

    pub(super) fn into_rows(self, engine: &Engine, thread: usize) -> impl Iterator<Item = Row> {
        self.entries.into_iter().map(move |Entry { caller, figures, flushed, events, dropped }| {
            let (site, flushed) = (caller.site(engine), flushed.and_then(|it| it.site(engine)));
            Row { site, call: caller.name, thread, figures, flushed, events, dropped }
        })
    }
}
