//! Ranks that belong to a host runtime.

use transport_core::{Error, Result, backend::Bootstrap};

use crate::MAX_PART;

/// A job whose allgather the host supplies.
pub struct Hosted<F> {
    rank: usize,
    size: usize,
    allgather: F,
}

impl<F: Fn(&[u8], &mut [u8]) -> Result<()> + Send + Sync> Hosted<F> {
    /// `allgather(mine, all)` must fill `all` with the block of each rank, in rank order, as
    /// `MPI_Allgather` does. In one call all blocks have the same length, which is never zero.
    pub fn new(rank: usize, size: usize, allgather: F) -> Self {
        Self { rank, size, allgather }
    }

    fn blocks(&self, mine: &[u8]) -> Result<Vec<u8>> {
        let mut all = vec![0; mine.len() * self.size];
        (self.allgather)(mine, &mut all)?;
        if all.chunks(mine.len()).nth(self.rank) != Some(mine) {
            let rank = self.rank;
            let text = format!("the host's allgather did not put rank {rank}'s block in its place");
            return Err(Error::Protocol(text));
        }
        Ok(all)
    }
}

impl<F: Fn(&[u8], &mut [u8]) -> Result<()> + Send + Sync> Bootstrap for Hosted<F> {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }

    fn allgather(&self, mine: &[u8], _: &mut dyn FnMut() -> Result<()>) -> Result<Vec<Vec<u8>>> {
        let lengths = self.blocks(&(mine.len() as u64).to_le_bytes())?;
        let lengths: Vec<_> =
            lengths.as_chunks().0.iter().map(|&bytes| u64::from_le_bytes(bytes)).collect();
        let longest = lengths.iter().copied().fold(1, u64::max);
        if longest > MAX_PART as u64 {
            return Err(Error::Protocol(format!(
                "the host's allgather announced a part of {longest} bytes: the limit is {MAX_PART}"
            )));
        }
        let mut padded = mine.to_vec();
        padded.resize(longest as usize, 0);
        let all = self.blocks(&padded)?;
        let blocks = all.chunks(padded.len()).zip(lengths);
        Ok(blocks.map(|(block, length)| block[..length as usize].to_vec()).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gather(host: impl Fn(&[u8], &mut [u8]) + Send + Sync) -> String {
        let hosted = Hosted::new(0, 2, |mine, all| {
            host(mine, all);
            Ok(())
        });
        hosted.allgather(b"abc", &mut || Ok(())).unwrap_err().to_string()
    }

    #[test]
    fn a_broken_host_allgather_is_an_error() {
        assert!(gather(|_, _| ()).contains("rank 0's block"));
        let garbage = gather(|mine, all| {
            all.fill(0xff);
            all[..mine.len()].copy_from_slice(mine);
        });
        assert!(garbage.contains("the limit is"), "{garbage}");
    }
}
