//! The choice of strategy: by capabilities, by a probe, and by each kind of override.

use transport::{
    Builder, Result,
    aggregate::{Choice, Kind, Mode, Options, Profile, Strategy, Tuned, choices},
    backend::{AtomicCost, Capabilities, Exposure, Scalar, Scope, Site, Transport, Window, Work},
    prelude::*,
};

use crate::on;
use Strategy::{Buffered, Direct};

/// What phases of additions, assignments and gathers really use.
fn chosen(world: &World, options: Options) -> Result<[Choice; 3]> {
    let mut cells = world.atomics::<u64>(8, Ops::ADD)?;
    let phase = cells.phase(options).aggregate(Add)?;
    phase.pusher().push(0, 0, 1)?;
    let atomics = phase.choice().clone();
    phase.finish()?;
    assert_eq!(cells.load(0, 0)?, world.size() as u64);
    let phase = cells.phase(options).scatter()?;
    let assignments = phase.choice().clone();
    phase.finish()?;
    let phase = cells.phase(options).gather()?;
    let gathers = phase.choice().clone();
    phase.finish().map(|()| [atomics, assignments, gathers])
}

fn agreed(builder: Builder, options: Options) -> [Choice; 3] {
    let all = builder.test(3, |world| chosen(world, options));
    assert!(all.iter().all(|choices| *choices == all[0]));
    all[0].clone()
}

fn shared() -> Options {
    Options::new().mode(Mode::Shared)
}

#[test]
fn only_shared_atomics_in_an_incoherent_adapter_go_direct() {
    let strategies = |builder, options| agreed(builder, options).map(|choice| choice.strategy);
    assert_eq!(strategies(on("sim:aries"), shared()), [Direct, Buffered, Buffered]);
    assert_eq!(strategies(on("sim:aries"), Options::new()), [Buffered; 3]);
    for backend in ["sim:infiniband", "sim:ethernet", "shm"] {
        assert_eq!(strategies(on(backend), shared()), [Buffered; 3]);
    }
    let software = on("sim:aries").set("TRANSPORT_ATOMICS", "software");
    assert_eq!(strategies(software, shared()), [Buffered; 3]);
}

#[test]
fn what_is_announced_is_what_phases_use() {
    on("sim:aries").test(2, |world| {
        let announced = choices(world)?;
        for used in [chosen(world, Options::new())?, chosen(world, shared())?].concat() {
            assert!(announced.contains(&used), "{used}");
        }
        Ok(())
    });
}

/// A simulated network that does not say where its atomics run.
struct Secretive(Box<dyn Transport>);

// SAFETY: it passes every message on unchanged.
unsafe impl Transport for Secretive {
    fn capabilities(&self, scope: Scope) -> Capabilities {
        let mut capabilities = self.0.capabilities(scope);
        capabilities.set_atomics(Scalar::U64, Ops::all(), AtomicCost::new(Site::Unknown, false));
        capabilities
    }

    fn send(&self, peer: usize, parts: &[&[u8]]) -> Result<bool> {
        self.0.send(peer, parts)
    }

    fn progress(&self, deliver: &mut dyn FnMut(&[u8])) -> Result<bool> {
        self.0.progress(deliver)
    }

    unsafe fn expose(&self, exposure: &Exposure<'_>) -> Result<Option<Box<dyn Window>>> {
        // SAFETY: the caller's promise.
        unsafe { self.0.expose(exposure) }
    }

    fn finalize(&self) -> Result<()> {
        self.0.finalize()
    }

    fn now(&self) -> Option<std::time::Duration> {
        self.0.now()
    }

    fn idle(&self) -> bool {
        self.0.idle()
    }

    fn charge(&self, work: Work, count: usize) {
        self.0.charge(work, count);
    }
}

#[test]
fn a_probe_decides_where_the_library_does_not_say() {
    for (costs, expected) in [("latency=20000", Buffered), ("latency=100", Direct)] {
        let mut settings = transport::Settings::default();
        settings.set("TRANSPORT_SIM_COSTS", costs);
        let ranks = transport_sim::run("aries", 4, &settings, |backend, startup| {
            let world = World::start(Box::new(Secretive(backend)), startup)?;
            let choices = [chosen(&world, shared())?, chosen(&world, shared())?];
            world.finalize().map(|()| choices)
        });
        for [atomics, ..] in ranks.unwrap().into_iter().flat_map(Result::unwrap) {
            assert!(atomics.strategy == expected && atomics.reason.contains("probe"), "{atomics}");
        }
    }
}

#[test]
fn code_comes_before_the_environment_and_that_before_a_profile() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut profile = Profile::new("shm");
    for kind in [Kind::Atomics, Kind::Assignments] {
        profile.set(kind, Mode::Shared, Tuned::new(Direct, Some(32))).unwrap();
    }
    profile.save(&file).unwrap();
    let with_profile = |backend| on(backend).set("TRANSPORT_PROFILE", file.path().display());
    let summary = |builder, options| agreed(builder, options).map(|c| (c.strategy, c.buffer));

    let builder = with_profile("shm").set("TRANSPORT_BUFFER", "gathers=99");
    assert_eq!(summary(builder, shared()), [(Direct, 32), (Direct, 32), (Buffered, 99)]);
    let builder = with_profile("shm").set("TRANSPORT_STRATEGY", "direct,atomics=buffered");
    let builder = builder.set("TRANSPORT_BUFFER", 64);
    assert_eq!(summary(builder.clone(), shared()), [(Buffered, 64), (Direct, 64), (Direct, 64)]);
    assert_eq!(summary(builder, shared().strategy(Buffered).buffer(7)), [(Buffered, 7); 3]);

    let refused = with_profile("sim:aries").try_test(2, |world| chosen(world, shared()));
    assert!(refused.unwrap_err().to_string().contains("made on the backend shm, but this is sim"));
}
