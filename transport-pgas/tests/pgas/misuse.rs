use transport::{
    Error,
    pgas::{Call, Plain},
    prelude::*,
};

use super::{assert_refused, everywhere, next, on};

#[test]
fn an_error_or_a_panic_reaches_the_caller_or_finish_and_the_object_goes_on() {
    everywhere(|world| {
        let total = world.object(0)?;
        let add = total.handler("add up", |total, value: i32| match value {
            -1 => Err(Error::other("no debts")),
            -2 => panic!("worse"),
            _ => Ok(std::mem::replace(total, *total + value)),
        })?;
        let (there, last) = (format!("rank {}", next(world)), world.size() - 1);
        assert_refused(add.call(next(world), -1).wait(), &[&there, "\"add up\"", "no debts"]);
        assert_refused(
            add.call(next(world), -2).wait(),
            &[&there, "\"add up\"", "panicked: worse"],
        );
        for (bad, cause) in [(-1, "no debts"), (-2, "worse")] {
            let sent =
                world.finish(|| [1, bad, 1].into_iter().try_for_each(|it| add.send(last, it)));
            assert_refused(sent, &[&format!("rank {last}"), "\"add up\"", cause]);
        }
        world.finish(|| Ok(()))?;
        assert_eq!(add.call(last, 0).wait()?, 4 * world.size() as i32);
        Ok(())
    });
}

#[test]
fn a_body_that_fails_on_one_rank_fails_finish_on_all() {
    everywhere(|world| {
        let body = || if world.rank() == 0 { Err(Error::other("bad line")) } else { Ok(()) };
        assert_refused(world.finish(body), &["bad line"]);
        let _object = world.object(())?;
        assert_refused(world.finish(body), &["bad line"]);
        world.finish(|| Ok(()))
    });
}

#[test]
fn different_objects_or_handlers_are_refused_on_all_ranks() {
    on("shm").test(3, |world| {
        let odd = world.rank() == 1;
        let made = if odd { world.object(0_u8).map(drop) } else { world.object(0_u16).map(drop) };
        assert_refused(made, &["u8", "u16"]);
        let object = world.object(())?;
        let name = if odd { "left" } else { "right" };
        assert_refused(object.handler(name, |(), ()| Ok(())), &["left", "right"]);
        let typed = match odd {
            true => object.handler("get", |(), _: u32| Ok(())).map(drop),
            false => object.handler("get", |(), _: String| Ok(())).map(drop),
        };
        assert_refused(typed, &["u32", "String"]);
        assert!(object.handler("fine", |(), ()| Ok(true))?.call(next(world), ()).wait()?);
        Ok(())
    });
}

#[test]
fn bad_calls_are_errors_that_leave_the_object_usable() {
    /// Postcard cannot tell which it is.
    #[derive(serde::Serialize, serde::Deserialize)]
    #[serde(untagged)]
    enum Untagged {
        Number(u8),
    }

    everywhere(|world| {
        let (object, right) = (world.object(())?, next(world));
        let echo = object.handler("echo", |(), value: Plain<u8>| Ok(value))?;
        let vague = object.handler("vague", |(), _: Untagged| Ok(()))?;
        let rude = object.handler_with("rude", |(), (), _: Call<(), u8>| Ok(()))?;
        let inner = echo.clone();
        let blocks = object.handler("blocks", move |(), ()| inner.call(0, Plain(1)).wait())?;

        assert_refused(echo.send(world.size(), Plain(1)), &["out of range"]);
        assert_refused(echo.call(usize::MAX, Plain(1)).wait(), &["out of range"]);
        assert_refused(vague.call(right, Untagged::Number(1)).wait(), &["vague", "cannot decode"]);
        assert_refused(rude.call(right, ()).wait(), &["rude", "without a reply"]);
        assert_refused(blocks.call(right, ()).wait(), &["cannot wait inside a handler"]);
        let waited = object.with(|()| echo.call(right, Plain(1)).wait())?;
        assert_refused(waited, &["cannot wait inside `with`"]);
        assert_refused(object.with(|()| object.with(|()| ()))?, &["borrowed already"]);
        assert_refused(object.with(|()| world.finish(|| Ok(())))?, &["cannot wait"]);
        assert_eq!(echo.call(right, Plain(9)).wait()?, Plain(9));
        Ok(())
    });
}

#[test]
fn a_value_past_the_limit_is_refused_before_it_is_read() {
    on("shm").test(1, |world| {
        let take = world.object(())?.slice_handler("take", |(), _: &[u8]| Ok(()))?;
        assert_refused(take.send(0, vec![0; (1 << 30) + 1]), &["1 GiB"]);
        Ok(())
    });
}

#[test]
#[should_panic(expected = "cannot wait inside `with`")]
fn a_barrier_inside_with_fails_the_world_and_does_not_hang() {
    on("sim:infiniband").test(2, |world| world.object(())?.with(|()| world.barrier())?);
}

#[test]
fn a_rank_that_ends_early_is_noticed_although_it_has_objects() {
    let ended =
        on("shm").set("TRANSPORT_CHECK", 0).set("TRANSPORT_TIMEOUT", 20).try_test(2, |world| {
            let _array = world.array::<u8>(10).build()?;
            if world.rank() == 0 { Ok(()) } else { world.barrier() }
        });
    let error = ended.unwrap_err().to_string();
    assert!(error.contains("finalize") && !error.contains("timed out"), "{error}");
}
