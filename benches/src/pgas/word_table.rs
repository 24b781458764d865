//! Counts of words, in the same table as the C peer's so that only the communication differs.

pub(super) const EMPTY_HASH: u64 = 0xcbf2_9ce4_8422_2325;

/// FNV-1a, a byte at a time.
#[inline(always)]
pub(super) fn hash_on(hash: u64, byte: u8) -> u64 {
    (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
}

#[derive(Clone, Copy, Default)]
struct Entry {
    hash: u64,
    /// Zero if the entry is free.
    count: u64,
    start: usize,
    len: usize,
}

/// Open addressing, at most half full.
pub(super) struct WordTable {
    entries: Vec<Entry>,
    used: usize,
    letters: Vec<u8>,
}

impl WordTable {
    pub(super) fn new() -> Self {
        Self { entries: vec![Entry::default(); 1024], used: 0, letters: Vec::new() }
    }

    #[inline(always)]
    pub(super) fn add(&mut self, hash: u64, word: &[u8]) {
        let mask = self.entries.len() - 1;
        let mut at = hash as usize;
        loop {
            let entry = &mut self.entries[at & mask];
            if entry.count == 0 {
                return self.insert(at & mask, hash, word);
            }
            if entry.hash == hash && self.letters[entry.start..][..entry.len] == *word {
                return entry.count += 1;
            }
            at = at.wrapping_add(1);
        }
    }

    #[cold]
    fn insert(&mut self, at: usize, hash: u64, word: &[u8]) {
        self.entries[at] = Entry { hash, count: 1, start: self.letters.len(), len: word.len() };
        self.letters.extend_from_slice(word);
        self.used += 1;
        if 2 * self.used > self.entries.len() {
            let len = 2 * self.entries.len();
            let old = std::mem::replace(&mut self.entries, vec![Entry::default(); len]);
            for entry in old.into_iter().filter(|entry| entry.count > 0) {
                let mut at = entry.hash as usize % len;
                while self.entries[at].count > 0 {
                    at = (at + 1) % len;
                }
                self.entries[at] = entry;
            }
        }
    }

    pub(super) fn counts(&self) -> impl Iterator<Item = (&[u8], u64)> {
        let used = self.entries.iter().filter(|entry| entry.count > 0);
        used.map(|entry| (&self.letters[entry.start..][..entry.len], entry.count))
    }
}
