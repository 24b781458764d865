//! transport as a guest: a host lends its allgather, parks its threads, and keeps its own handlers.

mod process;

use std::{
    pin::Pin,
    sync::{
        Arc, Barrier, Mutex,
        mpsc::{self, Sender},
    },
    task::{Context, Poll, Wake, Waker},
    thread,
    time::Duration,
};

use transport::{Builder, Result, Sum, World};

fn main() -> Result<()> {
    let handlers = process::Handlers::install();
    host_three_ranks()?;
    Builder::new().set("TRANSPORT_PROGRESS", "thread").run(|world| {
        park_until_woken(world)?;
        let idle =
            world.allreduce_one(process::cpu_share(Duration::from_secs(1)), transport::Max)?;
        handlers.assert_untouched();
        if world.rank() == 0 {
            let (backend, percent) = (&world.capabilities().backend, 100.0 * idle);
            println!(
                "ok: an idle {backend} rank with a progress thread used {percent:.1}% of a core"
            );
        }
        Ok(())
    })?;
    handlers.assert_untouched();
    Ok(())
}

/// The host here is a set of threads, whose allgather is a shared table.
fn host_three_ranks() -> Result<()> {
    const RANKS: usize = 3;
    let host = Arc::new((Barrier::new(RANKS), Mutex::new(vec![Vec::new(); RANKS])));
    let start = |rank: usize| {
        let host = host.clone();
        let allgather = move |mine: &[u8], all: &mut [u8]| {
            let (barrier, table) = &*host;
            table.lock().unwrap()[rank] = mine.to_vec();
            barrier.wait();
            all.copy_from_slice(&table.lock().unwrap().concat());
            barrier.wait();
            Ok(())
        };
        thread::spawn(move || {
            let world = Builder::new().backend("shm").hosted(rank, RANKS, allgather).init()?;
            assert_eq!((world.rank(), world.allreduce_one(1 << rank, Sum)?), (rank, 0b111));
            world.finalize()
        })
    };
    std::array::from_fn::<_, RANKS, _>(start).into_iter().try_for_each(|rank| rank.join().unwrap())
}

struct Bell(Sender<()>);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.0.send(()).unwrap();
    }
}

/// Each rank polls a receive once, and then calls nothing until the progress thread wakes it.
fn park_until_woken(world: &World) -> Result<()> {
    let (bell, rung) = mpsc::channel();
    let waker = Waker::from(Arc::new(Bell(bell)));
    let mut receive = world.receive_async(None, 0);
    let mut poll = || Pin::new(&mut receive).poll(&mut Context::from_waker(&waker));
    assert!(poll().is_pending() && rung.try_recv().is_err(), "the future did not park");
    world.barrier()?;

    let pass_on = || world.send((world.rank() + 1) % world.size(), 0, &[world.rank()]);
    if world.rank() == 0 {
        pass_on()?;
    }
    rung.recv().unwrap();
    let Poll::Ready(message) = poll() else { panic!("the future was woken early") };
    assert_eq!((message?.source + 1) % world.size(), world.rank());
    if world.rank() == 0 { Ok(()) } else { pass_on() }
}
