//! Every path through the safe layer passes the suite.

use transport::Builder;
use transport_conformance::names;

use crate::{builder, mock::Fault, mock::mock, passes, run};

#[test]
fn shm_with_one_rank() {
    passes(&builder("shm"), 1, "", &["capability/mapped"]);
}

#[test]
fn shm_with_two_ranks() {
    passes(&builder("shm"), 2, "", &["capability/passive-progress", "capability/cpu-coherence"]);
}

#[test]
fn shm_with_three_ranks_counting_and_checking() {
    let counting = builder("shm").set("TRANSPORT_COUNTERS", 1).set("TRANSPORT_CHECK", 1);
    passes(&counting, 3, "", &["resources/counters", "mismatch/collective"]);
}

#[test]
fn shm_with_five_ranks_unchecked() {
    passes(&builder("shm").set("TRANSPORT_CHECK", 0), 5, "", &["mismatch/region"]);
}

#[test]
fn shm_with_eight_ranks_reproducibly() {
    let reproducible = builder("shm").set("TRANSPORT_REPRODUCIBLE", 1);
    for ranks in [3, 6, 7, 8] {
        passes(&reproducible, ranks, "numerics/", &["numerics/float-sums-reproduce"]);
        passes(&reproducible, ranks, "reduce/", &[]);
    }
}

#[test]
fn shm_with_no_timer_to_hide_a_lost_wake_up() {
    let eager =
        builder("shm").set("TRANSPORT_SLEEP_AFTER", 1e-6).set("TRANSPORT_SLEEP_LIMIT", 86400);
    for progress in ["calls", "host", "thread"] {
        passes(
            &eager.clone().set("TRANSPORT_PROGRESS", progress),
            3,
            "sleeping/",
            &["sleeping/threads"],
        );
    }
}

#[test]
fn a_library_with_short_transfers() {
    let short = mock(Fault::None).set("TRANSPORT_MAX_TRANSFER", 64);
    passes(&short, 3, "", &["capability/max-regions"]);
}

#[test]
fn a_library_with_atomics_left_to_the_owner() {
    passes(&mock(Fault::None).set("TRANSPORT_ATOMICS", "owner"), 2, "", &[]);
}

#[test]
fn a_library_with_a_fence() {
    passes(&mock(Fault::Fences), 3, "ordering/", &["ordering/put-signal-async"]);
}

#[test]
fn messages_alone() {
    passes(&mock(Fault::OnlyMessages).set("TRANSPORT_CHECK", 0), 5, "", &[]);
}

#[test]
fn messages_alone_with_a_progress_thread() {
    let threaded = mock(Fault::OnlyMessages).set("TRANSPORT_PROGRESS", "thread");
    passes(
        &threaded,
        2,
        "",
        &["capability/progress-thread", "batching/leaves-by-the-progress-thread"],
    );
}

#[test]
fn progress_driven_by_the_host() {
    passes(&mock(Fault::OnlyMessages).set("TRANSPORT_PROGRESS", "host"), 3, "async/", &[]);
}

#[test]
fn shared_memory_within_two_nodes() {
    let composed = mock(Fault::None).backend("shm+mock").set("TRANSPORT_NODES", 2);
    passes(&composed.set("TRANSPORT_CHECK", 0), 5, "", &["capability/mapped"]);
}

/// More members than read each other's flags, and more peers than an exchange overlaps.
#[test]
fn collectives_on_wide_nodes() {
    let unchecked = |builder: Builder| builder.set("TRANSPORT_CHECK", 0);
    let composed = || unchecked(mock(Fault::None).backend("shm+mock"));
    for (builder, ranks) in [
        (unchecked(builder("shm")), 18),
        (composed().set("TRANSPORT_NODES", 2), 19),
        (composed().set("TRANSPORT_NODES", 6), 9),
    ] {
        for filter in ["collective/", "reduce/closure", "team/interleaved", "team/uneven"] {
            passes(&builder, ranks, filter, &[]);
        }
    }
}

#[test]
fn each_simulated_network() {
    for model in ["sim:aries", "sim:infiniband", "sim:ethernet"] {
        passes(&builder(model).set("TRANSPORT_CHECK", 0), 3, "", &[]);
    }
}

#[test]
fn the_hostile_simulator() {
    for seed in 1..=4 {
        let hostile = builder("sim:hostile").set("TRANSPORT_SIM_SEED", seed);
        let hostile = hostile.set("TRANSPORT_SOAK_SEED", seed).set("TRANSPORT_CHECK", seed / 4);
        let eager_keys = if seed % 2 == 0 { 1 } else { 32 };
        passes(&hostile.set("TRANSPORT_EAGER_KEYS", eager_keys), 2 + seed % 3, "", &[]);
    }
}

#[test]
fn long_cases_run_only_when_asked_for() {
    let brief = builder("shm").set("TRANSPORT_SOAK_SECONDS", 1);
    passes(&brief, 2, "long/soak", &["long/soak"]);
    let error = run(&brief, 1, "soak").0.unwrap_err().to_string();
    assert!(error.contains("no case matches \"soak\"") && error.contains("transfer"), "{error}");
}

#[test]
fn ten_thousand_regions_leak_nothing() {
    passes(&builder("shm"), 2, "long/full/many-regions", &[]);
}

#[test]
fn a_pool_that_fills_is_no_leak() {
    passes(&mock(Fault::FillingPool), 3, "resources/many-teams", &[]);
}

#[test]
fn names_are_distinct() {
    let names = names();
    assert_eq!(std::collections::HashSet::<_>::from_iter(&names).len(), names.len());
}
