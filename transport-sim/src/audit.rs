//! Finding bytes that both the CPU's and the adapter's atomics have touched.

use std::{collections::HashMap, ops::Range};

#[derive(Clone, Copy)]
pub(crate) enum Agent {
    Cpu,
    Adapter,
}

/// For each 8 bytes of a segment, a mask of those that each agent has touched.
#[derive(Default)]
pub(crate) struct Audit(HashMap<usize, [u8; 2]>);

impl Audit {
    /// Notes an atomic on `bytes`, and returns the first that the other agent has touched too.
    pub(crate) fn note(&mut self, agent: Agent, mut bytes: Range<usize>) -> Option<usize> {
        bytes.find(|byte| {
            let masks = self.0.entry(byte / 8).or_default();
            masks[agent as usize] |= 1 << (byte % 8);
            masks[0] & masks[1] & (1 << (byte % 8)) != 0
        })
    }
}
