//! Each deliberately broken backend is caught, by a case that passes without the fault.

use transport_conformance::Verdict;

use crate::{
    mock::{Fault, mock},
    run,
};

macro_rules! caught {
    ($($test:ident: $fault:ident by $case:literal saying $words:literal;)*) => {$(
        #[test]
        fn $test() {
            wrong_answer(Fault::$fault, $case, $words);
        }
    )*};
}

caught! {
    a_flush_that_returns_early: EarlyFlush by "ordering/flush-is-seen" saying "words";
    a_signal_that_overtakes_its_data: OvertakingSignal by "ordering/put-signal-async" saying "words";
    a_signal_that_overtakes_data_of_any_form: OvertakingSignal by "signal/data-first-in-each" saying "before their signal";
    an_add_that_is_not_atomic: TornAdd by "contention/single-and-slice" saying "rank";
    an_unsigned_minimum_taken_as_signed: SignedMinimum by "numerics/unsigned" saying "u64 atomic";
    a_compare_swap_that_does_not_compare: BlindCompareSwap by "atomic/u32" saying "compare-swap";
    memory_that_is_not_zeroed: DirtyMemory by "region/zeroed" saying "a new region";
    a_base_that_is_rounded_down: RoundedBase by "attach/unaligned-base" saying "guards";
    a_corrupted_message: CorruptMessage by "message/sizes" saying "a message of";
    a_barrier_that_does_not_wait: EarlyBarrier by "collective/barrier" saying "left a barrier";
    a_sum_that_saturates: SaturatingSum by "numerics/narrow-sums" saying "is 255, expected 2";
    overclaimed_mapping: ClaimsMapped by "capability/mapped" saying "expected Cpu";
    overclaimed_order: ClaimsOrder by "capability/ordered-puts" saying "the later of two puts";
    overclaimed_coherence: ClaimsCoherence by "capability/cpu-coherence" saying "CPU and network";
    an_overclaimed_transfer_size: ClaimsLongTransfers by "capability/size" saying "after the puts";
    overclaimed_passive_progress: ClaimsPassiveProgress by "capability/passive" saying "calling nothing";
}

#[test]
#[cfg(target_os = "linux")]
fn a_leaked_descriptor() {
    wrong_answer(Fault::LeakedDescriptor, "resources/many-regions", "descriptors grew");
}

#[test]
#[cfg(target_os = "linux")]
fn leaked_memory() {
    wrong_answer(Fault::LeakedMemory, "resources/many-teams", "resident bytes grew");
}

/// The case fails on every rank's count, names a rank, and leaves a world that ends cleanly.
#[track_caller]
fn wrong_answer(fault: Fault, case: &str, words: &str) {
    let builder = mock(fault).set("TRANSPORT_CASE_TIMEOUT", 16).set("TRANSPORT_CHECK", 0);
    let (summaries, outcomes) = run(&builder, 3, case);
    let Verdict::Failed(reason) = &outcomes[0].verdict else { panic!("missed: {}", outcomes[0]) };
    assert!(reason.starts_with("rank ") && reason.contains(words), "{reason}");
    assert_eq!(summaries.unwrap().iter().map(|summary| summary.failed).collect::<Vec<_>>(), [1; 3]);
}

#[test]
fn a_lost_message_is_named_by_the_watchdog() {
    let builder = mock(Fault::LostMessage).set("TRANSPORT_CASE_TIMEOUT", 1);
    let error = run(&builder, 2, "message/sizes").0.unwrap_err().to_string();
    assert!(error.contains("message/sizes is stuck"), "{error}");
}

#[test]
fn a_repeated_message_ends_the_run() {
    let error = run(&mock(Fault::RepeatedMessage), 2, "message/sizes").0.unwrap_err().to_string();
    assert!(error.contains("message/sizes") && error.contains("malformed"), "{error}");
}
