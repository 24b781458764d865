//! Reports, traces, and the call sites that errors name.

#![cfg(all(feature = "shm", feature = "sim"))]

#[path = "../examples/slow.rs"]
#[expect(dead_code, reason = "its `main`")]
mod slow;

use std::{fs, path::Path, thread::sleep, time::Duration};

use serde_json::{Value, json};
use transport::{Builder, ContextOptions, Error, Result, prelude::*};

const NETWORK: &str = "sim:aries";

fn read(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// What the `variable` makes of a job.
fn recorded(
    (variable, backend, ranks): (&str, &str, usize),
    program: impl Fn(&World) -> Result<()> + Sync,
) -> Value {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("it's <a> file.json");
    Builder::new().backend(backend).set(variable, path.display()).test(ranks, program);
    read(&path)
}

fn report(backend: &str, ranks: usize, program: impl Fn(&World) -> Result<()> + Sync) -> Value {
    recorded(("TRANSPORT_REPORT", backend, ranks), program)
}

fn row<'a>(report: &'a Value, call: &str) -> &'a Value {
    let mut rows = report["sites"].as_array().unwrap().iter();
    rows.find(|row| row["call"] == call).unwrap_or_else(|| panic!("no {call} in {report:#}"))
}

/// The text of the line that a site names.
fn line_at(site: &Value) -> &'static str {
    let (file, line) = site.as_str().unwrap().rsplit_once(':').unwrap();
    let source = match file {
        _ if file.ends_with("slow.rs") => include_str!("../examples/slow.rs"),
        file!() => include_str!("report.rs"),
        _ => panic!("{site} is not the user's"),
    };
    source.lines().nth(line.parse::<usize>().unwrap() - 1).unwrap()
}

#[test]
fn each_slow_program_gets_its_advice_at_its_line() {
    for (habit, backend, kind, line) in [
        ("small", NETWORK, "batch", "counts.put_one(right, cell, 2)"),
        ("flush", NETWORK, "flush", "counts.flush("),
        ("flush", "shm", "flush", "counts.flush("),
        ("hot", NETWORK, "hot-rank", "counts.fetch_add("),
        ("late", "shm", "late-rank", "world.barrier("),
    ] {
        let report = report(backend, 4, |world| slow::be_slow(world, habit));
        let [advice] = &report["advice"].as_array().unwrap()[..] else { panic!("{report:#}") };
        assert_eq!(advice["kind"], kind);
        assert!(line_at(&advice["site"]).contains(line), "{advice}");
    }
    assert_eq!(report("shm", 4, |world| slow::be_slow(world, "small"))["advice"], json!([]));
}

#[test]
fn rows_have_their_calls_bytes_and_routes() {
    for (backend, direct, batched) in [("shm", "mapped", "mapped"), (NETWORK, "native", "batched")]
    {
        let report = report(backend, 3, |world| {
            let right = (world.rank() + 1) % world.size();
            let mut cells = world.atomics::<u64>(8, Ops::ADD)?;
            cells.put(right, 0, &[1; 8])?;
            let context = world.context_with(ContextOptions::new().batching(true))?;
            let plain = world.region::<u64>(1)?.in_context(&context);
            (0..500).try_for_each(|_| plain.put_one(right, 0, 1))?;
            cells.get_async(right, 0, vec![0; 2]).wait()?;
            world.send(right, 0, &[0_u8; 5])?;
            world.receive(None, 0)?;
            world.allreduce_one(1_u32, Sum)?;
            let phase = cells.aggregate(Add)?;
            let mut pusher = phase.pusher();
            (0..200_000).try_for_each(|index| pusher.push(right, index % 8, 1))?;
            drop(pusher);
            phase.finish()
        });
        let figures = |row: &Value| json!([row["calls"], row["bytes"], row["routes"]]);
        let sites = report["sites"].as_array().unwrap();
        let at = |text| sites.iter().find(|row| line_at(&row["site"]).contains(text)).unwrap();
        assert_eq!(figures(at("cells.put(")), json!([3, 192, {direct: 3}]));
        assert_eq!(figures(at("plain.put_one(")), json!([1500, 12000, {batched: 1500}]));
        assert_eq!(figures(row(&report, "get")), json!([3, 48, {direct: 3}]));
        assert_eq!(figures(row(&report, "send")), json!([3, 15, {"owner": 3}]));
        assert_eq!(figures(row(&report, "allreduce")), json!([3, 12, {}]));
        sites.iter().for_each(|row| assert!(!line_at(&row["site"]).is_empty()));

        let phase = row(&report, "aggregate");
        assert!(phase["buffers"]["fill"].as_f64() > Some(0.9), "{phase}");
        let sent = (192 + 12000 + 48 + 15 + phase["bytes"].as_u64().unwrap()) / 3;
        assert!(sent > 800_000);
        assert_eq!(report["traffic"]["bytes"], json!([[0, sent, 0], [0, 0, sent], [sent, 0, 0]]));
        assert_eq!(
            (&report["advice"], &report["modelled"]),
            (&json!([]), &json!(backend != "shm"))
        );
    }
}

#[test]
fn recording_changes_no_route() {
    let messages = |builder: Builder| {
        builder.backend(NETWORK).set("TRANSPORT_COUNTERS", 1).test(2, |world| {
            let context = world.context_with(ContextOptions::new().batching(true))?;
            let cells = world.atomics::<u64>(64, Ops::ADD)?;
            let before = world.counters().unwrap().messages;
            (0..64).try_for_each(|index| cells.add(1 - world.rank(), index, 1))?;
            let direct = world.counters().unwrap().messages - before;
            let batching = cells.cast::<u8>()?.in_context(&context);
            (0..64).try_for_each(|index| batching.put_one(1 - world.rank(), index, 1))?;
            context.flush()?;
            world.barrier().map(|()| (direct, world.counters().unwrap().messages - before))
        })
    };
    let directory = tempfile::tempdir().unwrap();
    let reporting =
        Builder::new().set("TRANSPORT_REPORT", directory.path().join("r.json").display());
    assert_eq!(messages(reporting), messages(Builder::new()));
}

#[test]
fn a_trace_has_aligned_clocks_and_counts_what_it_drops() {
    let trace = recorded(("TRANSPORT_TRACE", "shm", 5), |world| {
        let cells = world.region::<u8>(1)?;
        if world.rank() == 3 {
            (0..50_000).try_for_each(|_| cells.put_one(0, 0, 1))?;
            sleep(Duration::from_millis(50));
        }
        world.barrier()
    });
    let named = |name: &'static str| {
        trace["traceEvents"].as_array().unwrap().iter().filter(move |event| event["name"] == name)
    };
    let dropped = trace["otherData"]["dropped"].as_u64().unwrap();
    assert!(dropped > 0);
    assert_eq!(named("put").count() as u64 + dropped, 50_000);
    let mut ranks = Vec::from_iter(named("barrier").map(|event| event["pid"].as_u64().unwrap()));
    ranks.sort_unstable();
    assert_eq!((ranks, named("process_name").count()), (vec![0, 1, 2, 3, 4], 5));
    assert!(named("barrier").all(|it| line_at(&it["args"]["site"]).contains("world.barrier()")));
}

#[test]
fn nobody_leaves_a_traced_barrier_before_the_last_has_come() {
    let trace = recorded(("TRANSPORT_TRACE", NETWORK, 6), |world| {
        transport::extend::charge(world, transport::backend::Work::Plain, world.rank() << 20);
        world.barrier()
    });
    let events = trace["traceEvents"].as_array().unwrap().iter();
    let times = events.filter(|event| event["name"] == "barrier").map(|event| {
        let start = event["ts"].as_f64().unwrap();
        (start, start + event["dur"].as_f64().unwrap())
    });
    let (starts, ends): (Vec<_>, Vec<_>) = times.unzip();
    assert_eq!(starts.len(), 6);
    assert!(starts.iter().all(|start| ends.iter().all(|end| start < end)), "{starts:?} {ends:?}");
}

#[test]
fn a_file_that_cannot_be_written_is_refused_at_the_start() {
    let directory = tempfile::tempdir().unwrap();
    let old = directory.path().join("old.json");
    fs::write(&old, "kept").unwrap();
    let missing = directory.path().join("missing/file.html");
    for (settings, cause) in [
        ([missing.to_str().unwrap(), "0"], "missing/file.html"),
        ([old.to_str().unwrap(), directory.path().to_str().unwrap()], "TRANSPORT_TRACE: cannot"),
        ([old.to_str().unwrap(); 2], "other than the report's"),
        (["report.txt", "0"], "FILE.html or FILE.json"),
    ] {
        let builder = Builder::new().set("TRANSPORT_REPORT", settings[0]);
        let ran = |_: &World| -> Result<()> { panic!("the program has run") };
        let error = builder.set("TRANSPORT_TRACE", settings[1]).try_test(2, ran).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
    assert_eq!(fs::read_to_string(old).unwrap(), "kept");
}

#[test]
fn names_stay_text_in_the_page() {
    struct Markup;
    impl transport::extend::Binding for Markup {
        fn locate(&self) -> usize {
            1
        }

        fn describe(&self, _: usize) -> String {
            "<script>\"a\"&b.c:1".into()
        }
    }
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("page.HTML");
    Builder::new().backend("shm").set("TRANSPORT_REPORT", path.display()).test(2, |world| {
        transport::extend::set_binding(world, &Markup);
        slow::be_slow(world, "flush")
    });
    let page = fs::read_to_string(path).unwrap();
    assert!(page.contains("<code>&lt;script&gt;&quot;a&quot;&amp;b.c:1</code>"), "{page}");
    assert!(!page.contains("<script") && page.contains("<title>rank 1 to rank 0: 7.81 KiB<"));
}

#[test]
fn a_rank_that_fails_gives_its_own_part() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("report.json");
    let builder = Builder::new().backend("shm").set("TRANSPORT_REPORT", path.display());
    let failed = builder.try_test(3, |world| {
        world.allgather(&[1_u8])?;
        world.barrier()?;
        if world.rank() == 2 { Err(Error::other("no luck")) } else { world.receive(Some(2), 0) }
    });
    assert!(failed.is_err());
    let part = read(&directory.path().join("report.rank2.json"));
    assert_eq!((&part["only_rank"], &row(&part, "allgather")["calls"]), (&json!(2), &json!(1)));
    assert!(!directory.path().join("report.rank1.json").exists());
}

#[test]
fn timeouts_and_mismatches_name_the_call_site() {
    let site = |line: u32| format!("{}:{line}", file!());
    for check in [0, 1] {
        let builder = Builder::new().backend("shm").set("TRANSPORT_CHECK", check);
        builder.test(2, |world| {
            let line = line!() + 2;
            let error = match world.rank() {
                0 => world.region::<u8>(1).map(drop),
                _ => world.reclaim(),
            };
            let sites = format!("(rank 0 at {}, rank 1 at {})", site(line), site(line + 1));
            let error = error.unwrap_err().to_string();
            assert!(error.ends_with(&sites), "{error}");
            world.barrier()
        });
    }
    let builder = Builder::new().backend("shm").set("TRANSPORT_TIMEOUT", 0.2);
    type Stall = fn(&World) -> (Result<()>, u32);
    let stalls: [Stall; 2] = [
        |world| (world.receive(Some(0), 0).map(drop), line!()),
        |world| (world.receive_async(Some(0), 0).wait().map(drop), line!()),
    ];
    for stall in stalls {
        let ended = builder.try_test(1, |world| {
            let (error, line) = stall(world);
            let error = error.unwrap_err();
            assert!(matches!(error, Error::Timeout { call: "receive", .. }));
            assert!(error.to_string().ends_with(&format!("(at {})", site(line))), "{error}");
            Err::<(), _>(Error::other("as expected"))
        });
        assert!(ended.unwrap_err().to_string().ends_with("as expected"));
    }
}
