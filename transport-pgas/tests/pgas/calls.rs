use std::{
    collections::HashMap,
    pin::pin,
    sync::Arc,
    task::{Context, Poll, Waker},
    thread,
};

use transport::{
    Result,
    pgas::{Call, Plain, PlainVec},
    prelude::*,
};

use super::{everywhere, next, on};

#[test]
fn sends_and_calls_of_any_length_run_once_and_in_order() {
    everywhere(|world| {
        let log = world.object(vec![Vec::<usize>::new(); world.size()])?;
        let add = log.handler("add", |log, (source, text): (usize, String)| {
            assert!(text.bytes().all(|byte| byte == b'x'));
            log[source].push(text.len());
            Ok(log[source].len())
        })?;
        let lens = Vec::from_iter((0..300).map(|at| if at % 100 == 7 { 70_000 + at } else { at }));
        world.finish(|| {
            for (at, &len) in lens.iter().enumerate() {
                for rank in 0..world.size() {
                    let argument = (world.rank(), "x".repeat(len));
                    match at % 50 {
                        0 => assert_eq!(add.call(rank, argument).wait()?, at + 1),
                        _ => add.send(rank, argument)?,
                    }
                }
            }
            Ok(())
        })?;
        log.with(|log| assert!(log.iter().all(|seen| *seen == lens)))
    });
}

#[test]
fn plain_values_and_slices_travel_as_they_are() {
    everywhere(|world| {
        let object = world.object(())?;
        let swap =
            object.handler("swap", |(), Plain([a, b]): Plain<[u64; 2]>| Ok(Plain([b, a])))?;
        let reverse = object.slice_handler("reverse", |(), items: &[u32]| {
            Ok(PlainVec(items.iter().rev().copied().collect()))
        })?;
        assert_eq!(swap.call(next(world), Plain([1, u64::MAX])).wait()?, Plain([u64::MAX, 1]));
        let calls = [0, 1, 3, 255, 256, 257, 100_000]
            .map(|len| (len, reverse.call(next(world), Vec::from_iter(0..len))));
        for (len, call) in calls {
            assert!(call.wait()?.0.into_iter().eq((0..len).rev()));
        }
        Ok(())
    });
}

#[test]
fn finish_waits_for_what_handlers_send() {
    everywhere(|world| {
        let (visits, size) = (world.object(0_usize)?, world.size());
        let spread =
            visits.handler_with("spread", move |visits, depth: usize, call: Call<_>| {
                *visits += 1;
                let targets = [*visits, *visits + depth].into_iter().filter(|_| depth > 0);
                targets
                    .map(|rank| rank % size)
                    .try_for_each(|it| call.handler().send(it, depth - 1))
            })?;
        for round in 1..=3 {
            world.finish(|| if world.rank() == 0 { spread.send(0, 9) } else { Ok(()) })?;
            assert_eq!(world.allreduce_one(visits.with(|it| *it)?, Sum)?, round * 1023);
            world.barrier()?;
        }
        Ok(())
    });
}

#[test]
fn a_handler_can_call_on_and_reply_with_the_answer() {
    everywhere(|world| {
        let (object, right) = (world.object(world.rank())?, next(world));
        let walk = object.handler_with("walk", move |me, steps: u32, call| {
            if steps == 0 {
                return call.reply(Ok(*me));
            }
            let onward = call.handler().call(right, steps - 1);
            call.reply_after(onward);
            Ok(())
        })?;
        let calls = Vec::from_iter((0..40).map(|steps| walk.call(world.rank(), steps)));
        for (steps, call) in calls.into_iter().enumerate() {
            assert_eq!(call.wait()?, (world.rank() + steps) % world.size());
        }
        Ok(())
    });
}

#[test]
fn a_kept_call_is_answered_by_a_later_handler_or_by_the_program() {
    everywhere(|world| {
        let (waiting, size) = (world.object(Vec::<Call<(), usize>>::new())?, world.size());
        let meet = waiting.handler_with("meet", move |waiting, (), call| {
            waiting.push(call);
            let all = waiting.drain(..if waiting.len() == size { size } else { 0 });
            all.map(|call| (call.source(), call)).try_for_each(|(rank, call)| call.reply(Ok(rank)))
        })?;
        assert_eq!(meet.call(0, ()).wait()?, world.rank());
        world.barrier()?;

        let keep = waiting.handler_with("keep", |waiting, (), call| {
            waiting.push(call);
            Ok(())
        })?;
        let request = keep.call(next(world), ());
        let kept = loop {
            world.progress()?;
            if let Some(call) = waiting.with(Vec::pop)? {
                break call;
            }
        };
        kept.reply(Ok(7))?;
        assert_eq!(request.wait()?, 7);
        Ok(())
    });
}

#[test]
fn a_call_can_be_awaited() {
    everywhere(|world| {
        let double = world.object(())?.handler("double", |(), value: i32| Ok(2 * value))?;
        let mut call = pin!(double.call(next(world), -4));
        let reply = loop {
            if let Poll::Ready(reply) = call.as_mut().poll(&mut Context::from_waker(Waker::noop()))
            {
                break reply?;
            }
            world.progress()?;
        };
        assert_eq!(reply, -8);
        Ok(())
    });
}

#[test]
fn threads_send_and_call_at_once() {
    for progress in ["calls", "thread"] {
        on("shm").set("TRANSPORT_PROGRESS", progress).test(3, |world| {
            let table = world.object(HashMap::<u64, u64>::new())?;
            let add = table.handler("add", |table, key: u64| {
                Ok(*table.entry(key).and_modify(|count| *count += 1).or_insert(1))
            })?;
            let work = || -> Result<()> {
                (0..3000).try_for_each(|key| match key % 100 {
                    50 => add.call(key as usize % 3, key).wait().map(drop),
                    _ => add.send(key as usize % 3, key),
                })
            };
            world.finish(|| {
                thread::scope(|scope| {
                    [(); 3]
                        .map(|()| scope.spawn(work))
                        .into_iter()
                        .try_for_each(|it| it.join().unwrap())
                })
            })?;
            table.with(|table| assert!(table.len() == 1000 && table.values().all(|&it| it == 9)))
        });
    }
}

#[test]
fn an_object_serves_until_every_rank_has_dropped_it() {
    everywhere(|world| {
        let marker = Arc::new(());
        let ask = world.object(marker.clone())?.handler("ask", |_, ()| Ok(true))?;
        let ask = (world.rank() == 0).then_some(ask);
        world.finish(|| Ok(()))?;
        assert_eq!(Arc::strong_count(&marker), 2);
        if let Some(ask) = ask {
            assert!(ask.call(next(world), ()).wait()?);
        }
        world.finish(|| Ok(()))?;
        assert_eq!(Arc::strong_count(&marker), 1);
        let again = world.object(5)?.handler("ask", |value, ()| Ok(*value))?;
        assert_eq!(again.call(next(world), ()).wait()?, 5);
        Ok(())
    });
}

#[test]
fn teams_have_objects_of_their_own() {
    everywhere(|world| {
        let half = world.split(world.rank() as u64 % 2, 0)?;
        let inner = half.object(world.rank())?.handler("who", |me, ()| Ok(*me))?;
        let outer = world.object(())?.handler_with("ask", move |(), (), call| {
            call.reply_after(inner.call(0, ()));
            Ok(())
        })?;
        assert_eq!(outer.call(next(world), ()).wait()?, next(world) % 2);
        world.finish(|| Ok(()))
    });
}

#[test]
fn what_a_handler_passes_on_keeps_its_order_whichever_thread_runs_it() {
    on("shm").set("TRANSPORT_PROGRESS", "thread").set("TRANSPORT_BUFFER", 1000).test(3, |world| {
        let next = world.object(0_u32)?;
        let check = next.handler("check", |next, number: u32| {
            assert_eq!(std::mem::replace(next, number + 1), number);
            Ok(())
        })?;
        // It sends little, so that its buffers stay open.
        let pass = world
            .object(())?
            .handler("pass", move |(), (number, _): (u32, String)| check.send(2, number))?;
        world.finish(|| {
            (0..20_000).try_for_each(|number| match world.rank() {
                0 => pass.send(1, (number, "x".repeat(500))),
                _ if number % 500 == 0 => {
                    thread::sleep(std::time::Duration::from_millis(2));
                    world.progress().map(drop)
                }
                _ => Ok(()),
            })
        })
    });
}

#[test]
fn a_long_run_of_slow_handlers_is_no_stall() {
    on("sim:infiniband").set("TRANSPORT_TIMEOUT", 0.5).test(3, |world| {
        let compute = world.object(Team::clone(world))?.handler("compute", |team, ()| {
            let end = team.now() + std::time::Duration::from_millis(50);
            while team.now() < end {
                transport::extend::charge(team, transport::backend::Work::Plain, 100_000);
            }
            team.progress().map(drop)
        })?;
        world.finish(|| (0..30).filter(|_| world.rank() == 0).try_for_each(|_| compute.send(1, ())))
    });
}
