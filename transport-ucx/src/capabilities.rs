//! What UCX reveals about itself, and the promises that follow.

use transport_core::{
    Ops, Result, Scalar,
    backend::{AtomicCost, Capabilities, Scope, Site},
};

use crate::{
    atomic::Working,
    library::{Library, version},
    report::{is_adapter, is_verbs, lines, resources, within_node},
};

/// With UCX's headers, this just fits one segment of its TCP transport.
pub(crate) const MAX_MESSAGE: usize = 64 * 1024 - 64;

/// The largest single transfer, which keeps clear of the 32-bit lengths inside UCX's transports.
const MAX_TRANSFER: usize = 1 << 30;

/// Which atomics a worker chose. A job goes by the greatest among its ranks.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Atomics {
    /// The CPU's: the caller's on shared memory, else the target's inside its progress.
    Cpu,
    Adapter,
    Unknown,
}

impl Atomics {
    pub(crate) const ALL: [Self; 3] = [Self::Cpu, Self::Adapter, Self::Unknown];
}

#[derive(Debug)]
pub(crate) struct Traits {
    pub(crate) version: String,
    /// Transports with their devices.
    resources: Vec<(String, String)>,
    any_thread: bool,
    pub(crate) atomics: Atomics,
    /// The atomics that work on every rank.
    pub(crate) working: Working,
    /// Whether peers on a node can map each other's allocated memory.
    pub(crate) mapped: bool,
}

impl Traits {
    pub(crate) fn of(library: &Library, narrow: bool) -> Result<Self> {
        Ok(Self::parse(version(library.ucp), &library.report()?, library.any_thread()?, narrow))
    }

    fn parse(version: String, report: &str, any_thread: bool, narrow: bool) -> Self {
        let resources = resources(report)
            .map(|(transport, device)| (transport.to_owned(), device.to_owned()))
            .collect();
        // A list such as "0:self/memory, 2:rc_mlx5/mlx5_0:1". With none, UCX emulates them.
        let on_cpu = |entry: &str| entry.split([':', '/']).nth(1).is_some_and(within_node);
        let atomics = match lines(report).find_map(|line| line.strip_prefix("atomics:")) {
            Some(list) if list.split_whitespace().all(on_cpu) => Atomics::Cpu,
            Some(_) => Atomics::Adapter,
            None => Atomics::Unknown,
        };
        Self {
            version,
            resources,
            any_thread,
            atomics,
            working: Working { ops: Ops::all(), narrow },
            mapped: false,
        }
    }

    /// The transports that reach other nodes.
    pub(crate) fn networks(&self) -> impl Iterator<Item = &str> {
        self.resources.iter().map(|(transport, _)| &**transport).filter(|name| !within_node(name))
    }

    /// Whether one worker of a rank can reach the memory of another, as `self` and `cma` cannot.
    pub(crate) fn joins_workers(&self) -> bool {
        let is_memory = |(name, _): &(String, String)| matches!(&**name, "posix" | "sysv");
        self.networks().next().is_some() || self.resources.iter().any(is_memory)
    }

    pub(crate) fn has_adapter(&self) -> bool {
        self.networks().any(is_adapter)
    }

    /// Whether the worker's descriptor shows all traffic. UCX insists on that only for tag matching.
    pub(crate) fn has_events(&self) -> bool {
        self.networks().all(|name| !is_adapter(name) || is_verbs(name))
    }

    /// Whether a worker that is asked for 64-bit atomics alone might use the adapter's.
    ///
    /// UCX uses them only if the adapter has every operation at every width that was asked for.
    /// Plain verbs lacks swap and the bitwise ones at any width, but mlx5 has each width or not.
    pub(crate) fn should_ask_for_less(&self) -> bool {
        let mlx5 = self.networks().any(|name| matches!(name, "rc_mlx5" | "dc_mlx5"));
        self.working.narrow && self.atomics == Atomics::Cpu && mlx5
    }

    pub(crate) fn capabilities(&self, scope: Scope) -> Capabilities {
        let all = scope.same_node || self.networks().next().is_none();
        let usable = || self.resources.iter().filter(|(name, _)| all || !within_node(name));
        let mut caps = Capabilities::new("ucx");
        caps.library = format!("UCX {}", self.version);
        caps.provider = distinct(usable().map(|(transport, _)| transport));
        caps.device = distinct(usable().map(|(_, device)| device));
        caps.any_thread = self.any_thread;
        caps.max_message = MAX_MESSAGE;
        caps.max_transfer = MAX_TRANSFER;
        caps.mapped = self.mapped && scope.same_node && !scope.attached;
        // Even an adapter needs the target's help to connect on first use, and UCX does not say
        // when it emulates an operation with messages.
        caps.passive_progress = caps.mapped && self.atomics == Atomics::Cpu;
        let cost = match self.atomics {
            Atomics::Cpu if caps.mapped => AtomicCost::new(Site::Cpu, true),
            Atomics::Cpu => AtomicCost::new(Site::Software, true),
            Atomics::Adapter => AtomicCost::new(Site::Adapter, false),
            Atomics::Unknown => AtomicCost::new(Site::Unknown, false),
        };
        for &scalar in Scalar::ALL {
            let native = self.working.on(scalar);
            let ops = if cost.site == Site::Cpu { scalar.ops() } else { native };
            caps.set_atomics(scalar, ops, cost);
        }
        caps
    }
}

fn distinct<'a>(names: impl Iterator<Item = &'a String>) -> String {
    let names: std::collections::BTreeSet<_> = names.map(String::as_str).collect();
    Vec::from_iter(names).join(",")
}

#[cfg(test)]
mod tests {
    use transport_core::AtomicOp;

    use super::*;

    const RESOURCES: &str = "\
        #      resource 0  :  md 0  dev 0  flags -- self/memory\n\
        #      resource 1  :  md 1  dev 0  flags -- posix/memory\n\
        #      resource 2  :  md 2  dev 1  flags -- rc_mlx5/mlx5_0:1\n";

    fn traits(atomics: &str) -> Traits {
        let parsed = Traits::parse("1.13.1".into(), &format!("{RESOURCES}{atomics}"), true, true);
        Traits { mapped: true, ..parsed }
    }

    fn add(traits: &Traits, scope: Scope) -> AtomicCost {
        traits.capabilities(scope).atomic(Scalar::U64, AtomicOp::Add)
    }

    #[test]
    fn adapter_atomics_are_not_coherent_even_on_this_node() {
        let traits = traits("#   atomics: 2:rc_mlx5/mlx5_0:1\n");
        let near = Scope::new(true, false);
        assert_eq!(add(&traits, near), AtomicCost::new(Site::Adapter, false));
        assert!(!traits.capabilities(near).passive_progress);
        let far = traits.capabilities(Scope::default());
        assert_eq!((&*far.provider, &*far.device), ("rc_mlx5", "mlx5_0:1"));
    }

    #[test]
    fn cpu_atomics_need_the_target_unless_mapped() {
        for line in ["#   atomics: 0:self/memory, 1:posix/memory\n", "#   atomics: \n"] {
            let traits = traits(line);
            assert_eq!(add(&traits, Scope::new(true, false)), AtomicCost::new(Site::Cpu, true));
            for scope in [Scope::new(true, true), Scope::default()] {
                assert_eq!(add(&traits, scope), AtomicCost::new(Site::Software, true));
                assert!(!traits.capabilities(scope).passive_progress);
            }
        }
    }

    #[test]
    fn an_atomic_that_failed_its_trial_is_left_to_the_owner() {
        let traits = Traits {
            working: Working { ops: Ops::all() - Ops::ADD, narrow: true },
            ..traits("#   atomics: \n")
        };
        assert_eq!(add(&traits, Scope::default()).site, Site::Owner);
        assert_eq!(add(&traits, Scope::new(true, false)).site, Site::Cpu);
    }

    #[test]
    fn an_mlx5_that_lacks_a_width_is_asked_for_64_bits_alone() {
        assert!(!traits("#   atomics: 2:rc_mlx5/mlx5_0:1\n").should_ask_for_less());
        assert!(traits("#   atomics: \n").should_ask_for_less());
        let report = format!("{RESOURCES}#   atomics: 2:rc_mlx5/mlx5_0:1, 3:dc_mlx5/mlx5_0:1\n");
        let wide = Traits::parse("1.13.1".into(), &report, true, false);
        let site = |scalar| wide.capabilities(Scope::default()).atomic(scalar, AtomicOp::Add).site;
        assert_eq!([Scalar::U32, Scalar::U64].map(site), [Site::Owner, Site::Adapter]);
        assert!(!wide.should_ask_for_less());
    }

    /// As UCX 1.13.1 prints it on Soft-RoCE.
    #[test]
    fn plain_verbs_has_its_atomics_in_software() {
        let report = "\
            #      resource 4  :  md 4  dev 2  flags -- rc_verbs/rxe0:1\n\
            #      resource 5  :  md 4  dev 2  flags -- ud_verbs/rxe0:1\n\
            #                 atomics: \n";
        let traits = Traits::parse("1.13.1".into(), report, true, true);
        assert_eq!(add(&traits, Scope::default()), AtomicCost::new(Site::Software, true));
        assert!(traits.has_adapter() && !traits.should_ask_for_less());
    }

    #[test]
    fn a_report_that_is_not_understood_promises_nothing() {
        assert_eq!(add(&traits(""), Scope::default()), AtomicCost::new(Site::Unknown, false));
    }
}
