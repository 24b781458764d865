//! The set of cells that a round has changed.

pub(super) struct Changed {
    len: usize,
    bits: Vec<u64>,
    /// The words of `bits` that are not zero, so that a small round costs little.
    words: Vec<usize>,
}

impl Changed {
    pub(super) fn new(len: usize) -> Self {
        Self { len, bits: vec![0; len.div_ceil(64)], words: Vec::new() }
    }

    /// `None` if the index is out of bounds.
    #[inline]
    pub(super) fn mark(&mut self, index: usize) -> Option<()> {
        let word = self.bits.get_mut(index / 64).filter(|_| index < self.len)?;
        if *word == 0 {
            self.words.push(index / 64);
        }
        *word |= 1 << (index % 64);
        Some(())
    }

    /// Moves the cells to `list`, in ascending order.
    pub(super) fn drain_into(&mut self, list: &mut Vec<usize>) {
        self.words.sort_unstable();
        for word in self.words.drain(..) {
            let mut bits = std::mem::take(&mut self.bits[word]);
            while bits != 0 {
                list.push(word * 64 + bits.trailing_zeros() as usize);
                bits &= bits - 1;
            }
        }
    }
}
