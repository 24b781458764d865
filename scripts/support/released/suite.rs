//! Runs the conformance suite that it was built with.

use transport::{Error, Result};
use transport_conformance::Verdict;

fn main() -> Result<()> {
    transport::run(|world| {
        let counts = transport_conformance::run(world, "", &mut |outcome| {
            if world.rank() == 0 && matches!(outcome.verdict, Verdict::Failed(_)) {
                eprintln!("{outcome}");
            }
        })?;
        if world.rank() == 0 {
            println!("the release's suite gives {counts:?}");
        }
        let has_passed = counts.failed == 0 && counts.passed > 0;
        has_passed.then_some(()).ok_or_else(|| Error::other("the release's suite failed"))
    })
}
