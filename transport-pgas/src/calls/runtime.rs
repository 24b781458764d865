//! What all objects of a team share on one rank.

use std::sync::{
    Arc, Mutex, Weak,
    atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
};

use thread_local::ThreadLocal;
use transport_aggregate::internal::{Stream, Writer};
use transport_core::{Error, Result, Team, backend::lock, extend, runtime};

use super::{
    dispatch::{Table, Unanswered},
    envelope::Envelope,
    finish::finish,
    payload::Encode,
    pending::Pending,
};

/// It lives from a team's first object until all are freed, or the world ends. So a rank that has
/// dropped its handles still serves the others.
pub(crate) struct Runtime {
    pub(crate) team: Team,
    pub(crate) stream: Stream,
    writers: ThreadLocal<Writer>,
    writer_count: AtomicUsize,
    /// Held while handlers run and by the outermost `with`, so objects may be borrowed in any order.
    pub(super) table: Mutex<Table>,
    pub(super) pending: Pending,
    pub(super) unanswered: Mutex<Unanswered>,
    /// Whether handlers have replied, so that somebody is waiting for what is buffered.
    pub(super) has_replied: AtomicBool,
    /// The first failure of a send since the last `finish`, and how many there were.
    pub(super) failure: Mutex<Option<(String, u64)>>,
    pub(super) is_finishing: Mutex<()>,
}

#[derive(Default)]
struct Slot(Mutex<Weak<Runtime>>);

impl Runtime {
    pub(super) fn of(team: &Team) -> Option<Arc<Self>> {
        lock(&extend::memo::<Slot>(team).0).upgrade()
    }

    /// Collective.
    pub(super) fn open(team: &Team, call: &'static str) -> Result<Arc<Self>> {
        let stream = Stream::open(team, call)?;
        let runtime = Arc::new_cyclic(|weak: &Weak<Self>| {
            stream.set_server(weak.clone());
            Self {
                team: team.clone(),
                stream,
                writers: ThreadLocal::new(),
                writer_count: AtomicUsize::new(0),
                table: Mutex::default(),
                pending: Pending::new(weak.clone()),
                unanswered: Mutex::default(),
                has_replied: AtomicBool::new(false),
                failure: Mutex::default(),
                is_finishing: Mutex::default(),
            }
        });
        *lock(&extend::memo::<Slot>(team).0) = Arc::downgrade(&runtime);
        let own = runtime.clone();
        let finalize = move || {
            // Nobody is left to wait for the replies that handlers have put off.
            own.stream.ignore_holds();
            let finished = finish(&own.team, "finalize", || Ok(()), None);
            own.close();
            finished
        };
        runtime::set_finalizer(team, Some(Box::new(finalize)));
        Ok(runtime)
    }

    /// Frees everything. Nothing may be in flight on any member.
    pub(super) fn close(&self) {
        self.stream.close();
        *lock(&extend::memo::<Slot>(&self.team).0) = Weak::new();
        runtime::set_finalizer(&self.team, None);
        let table = std::mem::take(&mut *lock(&self.table));
        drop(table);
        let unanswered = std::mem::take(&mut *lock(&self.unanswered));
        drop(unanswered);
    }

    /// This thread's.
    #[inline(always)]
    pub(crate) fn writer(&self) -> &Writer {
        self.writers.get().unwrap_or_else(|| self.new_writer())
    }

    #[cold]
    fn new_writer(&self) -> &Writer {
        self.writer_count.fetch_add(1, Relaxed);
        self.writers.get_or(|| self.stream.writer())
    }

    /// Sends what a caller may be about to wait for, whichever thread has buffered it.
    pub(super) fn flush_calls(&self) -> Result<()> {
        self.writer().flush()?;
        if self.writer_count.load(Relaxed) > 1 { self.stream.flush_all() } else { Ok(()) }
    }

    /// Answers the call `slot` of `source` with a value, or else with why there is none.
    pub(super) fn reply(
        &self,
        source: usize,
        slot: u32,
        value: Result<&impl Encode>,
    ) -> Result<()> {
        self.has_replied.store(true, Relaxed);
        let post = |envelope: Envelope, payload: &[u8]| {
            envelope.encode(|trailer| self.writer().post(source, [payload, trailer]))
        };
        value
            .and_then(|value| value.encode(|payload| post(Envelope::Reply { slot }, payload)))
            .or_else(|error: Error| post(Envelope::Failure { slot }, error.to_string().as_bytes()))
    }
}
