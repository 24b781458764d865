//! A number for each rank, kept as runs of equal steps.
//!
//! A launcher deals ranks out to nodes in blocks or in turn. Either way the runs repeat, so they
//! compress to almost nothing on their way through it.

use super::encoding::{put_number, take_number};

#[derive(Debug, Default, PartialEq)]
pub(super) struct Runs {
    /// How much each number exceeds the one before, and how many in a row do.
    steps: Vec<(i32, u32)>,
    last: usize,
}

impl Runs {
    pub(super) fn len(&self) -> usize {
        self.steps.iter().map(|&(_, count)| count as usize).sum()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = usize> {
        let steps = self.steps.iter().flat_map(|&(step, count)| (0..count).map(move |_| step));
        steps.scan(0_usize, |number, step| {
            *number = number.wrapping_add_signed(step as isize);
            Some(*number)
        })
    }

    pub(super) fn encode(&self, bytes: &mut Vec<u8>) {
        put_number(bytes, self.steps.len());
        for &(step, count) in &self.steps {
            put_number(bytes, step as usize);
            put_number(bytes, count as usize);
        }
    }

    /// Takes runs from the start of `bytes`, if all their numbers are below `limit`.
    pub(super) fn decode(bytes: &mut &[u8], limit: usize) -> Option<Self> {
        let mut runs = Self::default();
        for _ in 0..take_number(bytes)? {
            let (step, count) = (take_number(bytes)? as i32, take_number(bytes)? as u32);
            let last = runs.last as i64 + i64::from(step) * i64::from(count);
            runs.last = last.try_into().ok().filter(|&last| last < limit)?;
            runs.steps.push((step, count));
        }
        Some(runs)
    }
}

impl Extend<usize> for Runs {
    fn extend<I: IntoIterator<Item = usize>>(&mut self, numbers: I) {
        for number in numbers {
            let step = number.wrapping_sub(std::mem::replace(&mut self.last, number)) as i32;
            match self.steps.last_mut() {
                Some((same, count)) if *same == step => *count += 1,
                _ => self.steps.push((step, 1)),
            }
        }
    }
}

impl FromIterator<usize> for Runs {
    fn from_iter<I: IntoIterator<Item = usize>>(numbers: I) -> Self {
        let mut runs = Self::default();
        runs.extend(numbers);
        runs
    }
}
