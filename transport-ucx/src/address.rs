//! What each rank tells the others at the start.

use transport_core::{Error, Result};

use crate::capabilities::Atomics;

/// How a worker is set up, which all ranks need to know.
#[derive(Debug, PartialEq)]
pub(crate) struct Setup {
    pub(crate) watch_peers: bool,
    pub(crate) narrow_atomics: bool,
    pub(crate) atomics: Atomics,
}

impl Setup {
    pub(crate) fn encode(&self) -> Vec<u8> {
        vec![self.watch_peers.into(), self.narrow_atomics.into(), self.atomics as u8]
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self> {
        let &[watch @ 0..=1, narrow @ 0..=1, atomics] = bytes else { return Err(malformed()) };
        let atomics = *Atomics::ALL.get(usize::from(atomics)).ok_or_else(malformed)?;
        Ok(Self { watch_peers: watch == 1, narrow_atomics: narrow == 1, atomics })
    }
}

/// The way to a worker, which a rank fetches when it connects.
#[derive(Debug, PartialEq)]
pub(crate) struct WorkerAddress {
    /// The worker's address, for peers on this node.
    pub(crate) address: Vec<u8>,
    /// The same without shared memory, for all others.
    pub(crate) network_address: Vec<u8>,
    /// The key to some allocated memory, for a neighbour to try mapping.
    pub(crate) sample_key: Vec<u8>,
}

impl WorkerAddress {
    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for field in [&self.address, &self.network_address, &self.sample_key] {
            bytes.extend((field.len() as u32).to_le_bytes());
            bytes.extend(field);
        }
        bytes
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self> {
        Self::parse(bytes).ok_or_else(malformed)
    }

    fn parse(mut rest: &[u8]) -> Option<Self> {
        let mut field = || {
            let (len, tail) = rest.split_first_chunk()?;
            let field;
            (field, rest) = tail.split_at_checked(u32::from_le_bytes(*len) as usize)?;
            (!field.is_empty()).then(|| field.to_vec())
        };
        let worker = Self { address: field()?, network_address: field()?, sample_key: field()? };
        rest.is_empty().then_some(worker)
    }
}

fn malformed() -> Error {
    Error::Protocol("a rank's UCX address is malformed".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_address_is_accepted() {
        let worker = WorkerAddress {
            address: vec![1, 2, 3],
            network_address: vec![4],
            sample_key: vec![5, 6],
        };
        let bytes = worker.encode();
        assert_eq!(WorkerAddress::decode(&bytes).unwrap(), worker);
        for len in 0..bytes.len() {
            assert!(
                WorkerAddress::decode(&bytes[..len]).is_err(),
                "accepted the first {len} bytes"
            );
        }
        assert!(WorkerAddress::decode(&[&bytes[..], &[0]].concat()).is_err());
    }

    #[test]
    fn only_a_known_setup_is_accepted() {
        let setup = Setup { watch_peers: true, narrow_atomics: false, atomics: Atomics::Adapter };
        assert_eq!(Setup::decode(&setup.encode()).unwrap(), setup);
        assert!([&[1, 0, 9][..], &[2, 0, 0], &[1, 0]].iter().all(|it| Setup::decode(it).is_err()));
    }
}
