//! Registers a backend from outside the repository, and runs the conformance suite on it.

mod datagram;

use transport::{Builder, Error, Result};

fn main() -> Result<()> {
    Builder::new().register("datagram", datagram::start).backend("datagram").run(|world| {
        let leader = world.rank() == 0;
        let summary = transport_conformance::run(world, "", &mut |outcome| {
            if leader {
                eprintln!("{outcome}");
            }
        })?;
        if summary.failed > 0 {
            return Err(Error::other(format!("{} cases failed", summary.failed)));
        }
        if leader {
            println!("ok: {} passes {} cases", world.capabilities().backend, summary.passed);
        }
        Ok(())
    })
}
