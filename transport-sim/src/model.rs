//! The networks that can be simulated, and where each number comes from.
//!
//! "UCX" marks a figure that UCX's source declares for that transport, which it uses to choose
//! between transports. An "estimate" is an order of magnitude with no source. Only the CPU costs
//! were measured, and no model has been compared with the hardware that it resembles.

use transport_core::backend::{Scalar, Site, Work};

/// Virtual nanoseconds, never negative.
pub(crate) type Time = f64;

/// What things cost: times in nanoseconds, rates in GB/s, which is bytes a nanosecond.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Costs {
    /// From one adapter to another.
    pub(crate) latency: Time,
    /// From a rank to its own adapter, and as much back.
    pub(crate) loopback: Time,
    pub(crate) bandwidth: f64,
    /// The CPU's time to post an operation, or to take one from the adapter.
    pub(crate) overhead: Time,
    /// The least time between two packets through an adapter.
    pub(crate) gap: Time,
    /// How long an adapter that runs atomics is busy with each.
    pub(crate) adapter_atomic: Time,
    /// How fast the CPU copies what it sends or receives.
    pub(crate) copy: f64,
    /// One pass of a wait that finds nothing, or one more look at the clock.
    pub(crate) poll: Time,
    pub(crate) push: Time,
    pub(crate) plain: Time,
    pub(crate) cpu_atomic: Time,
}

impl Costs {
    /// Each number, by the name that `TRANSPORT_SIM_COSTS` gives it.
    pub(crate) fn named(&mut self) -> [(&'static str, &mut f64); 11] {
        [
            ("latency", &mut self.latency),
            ("loopback", &mut self.loopback),
            ("bandwidth", &mut self.bandwidth),
            ("overhead", &mut self.overhead),
            ("gap", &mut self.gap),
            ("adapter-atomic", &mut self.adapter_atomic),
            ("copy", &mut self.copy),
            ("poll", &mut self.poll),
            ("push", &mut self.push),
            ("plain", &mut self.plain),
            ("cpu-atomic", &mut self.cpu_atomic),
        ]
    }

    pub(crate) fn of(&self, work: Work) -> Time {
        match work {
            Work::Push => self.push,
            Work::Atomic => self.cpu_atomic,
            _ => self.plain,
        }
    }

    pub(crate) fn copying(&self, bytes: usize) -> Time {
        bytes as f64 / self.copy
    }

    /// How long a packet keeps an adapter busy.
    pub(crate) fn passing(&self, bytes: usize) -> Time {
        self.gap.max(bytes as f64 / self.bandwidth)
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Model {
    pub(crate) name: &'static str,
    pub(crate) costs: Costs,
    /// Puts and gets need nothing of the target's CPU.
    pub(crate) rdma: bool,
    /// Atomics run in the adapter, and are not coherent with the CPU's.
    pub(crate) adapter_atomics: bool,
    pub(crate) hostile: bool,
}

impl Model {
    pub(crate) fn site(&self, scalar: Scalar) -> Site {
        match self.adapter_atomics {
            true if scalar.size() >= 4 => Site::Adapter,
            true => Site::Owner,
            false => Site::Software,
        }
    }
}

const ARIES: Model = Model {
    name: "aries",
    costs: Costs {
        // UCX, for uGNI: 900 ns, 6,911 MiB/s and 80 ns.
        latency: 900.0,
        bandwidth: 7.25,
        overhead: 80.0,
        // Chapel's and UPC's pipelined histograms both reach about 360 MB/s of 8-byte atomics on a
        // Cray XC node (github.com/chapel-lang/chapel/pull/10702), which is 45 million a second.
        adapter_atomic: 22.0,
        // Estimates.
        loopback: 400.0,
        gap: 10.0,
        copy: 10.0,
        poll: 25.0,
        // Measured on one core of an AMD EPYC virtual machine, as the best of seven passes over 4
        // million random indices: appending to one of 16 buffers, then adding to a table of 8 MiB
        // with plain and with atomic instructions.
        push: 1.6,
        plain: 2.3,
        cpu_atomic: 6.1,
    },
    rdma: true,
    adapter_atomics: true,
    hostile: false,
};

const INFINIBAND: Model = Model {
    name: "infiniband",
    // UCX, for EDR over verbs: 600 ns, four lanes of 25 Gb/s, and 75 ns.
    costs: Costs { latency: 600.0, bandwidth: 12.5, overhead: 75.0, ..ARIES.costs },
    adapter_atomics: false,
    ..ARIES
};

const ETHERNET: Model = Model {
    name: "ethernet",
    // The line rate of 10 Gb/s, at which the shortest frame takes 67 ns. The latency and the
    // overhead, of TCP in the kernel, are estimates.
    costs: Costs { latency: 10_000.0, bandwidth: 1.25, gap: 67.0, overhead: 2000.0, ..ARIES.costs },
    rdma: false,
    adapter_atomics: false,
    hostile: false,
};

const HOSTILE: Model = Model { name: "hostile", hostile: true, ..ARIES };

pub(crate) const MODELS: [Model; 4] = [ARIES, INFINIBAND, ETHERNET, HOSTILE];
