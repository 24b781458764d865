//! Reducing a whole array to one value.

use bytemuck::cast_slice;
use transport_core::{Bytewise, Element, Error, Reduction, Result, record, runtime};

use super::{Array, coordinates::volume};

/// How many partial results are kept side by side, so that the operator works on vectors.
const LANES: usize = 256;

impl<T: Element> Array<T> {
    /// Combines all elements, or gives `None` if there are none. Collective. The order depends on the
    /// distribution, so `op` should be commutative.
    #[track_caller]
    pub fn reduce(&self, op: impl Reduction<T>) -> Result<Option<T>> {
        let _call = record::enter_collective(self.team(), "reduce");
        let size = size_of::<T>();
        let description = op.describe().and_then(|it| match it.element == size {
            true => Ok(it.op),
            false => Err(Error::Invalid("an array is reduced by single elements".into())),
        });
        let detail = format!("of {} by {:?}", self.name(), description.as_ref().ok());
        // Also a barrier, so that every member's earlier puts are counted.
        runtime::agree(self.team(), "reduce", detail, description.map(drop), &mut [])?;

        // A value and whether there is one, since not every operator has an identity.
        let mut record = self.reduce_block(&op)?;
        record.resize(size + 1, u8::from(!record.is_empty()));
        let combine = Bytewise::new(size + 1, |into: &mut [u8], next: &[u8]| {
            for (into, next) in into.chunks_exact_mut(size + 1).zip(next.chunks_exact(size + 1)) {
                match (into[size], next[size]) {
                    (_, 0) => {}
                    (0, _) => into.copy_from_slice(next),
                    _ => op.combine(&mut into[..size], &next[..size]),
                }
            }
        });
        self.team().allreduce_in_place(&mut record, combine)?;
        Ok((record[size] != 0).then(|| bytemuck::pod_read_unaligned(&record[..size])))
    }

    /// The bytes of this rank's result, if it has elements.
    fn reduce_block(&self, op: &impl Reduction<T>) -> Result<Vec<u8>> {
        let (size, owned, mut lanes) = (size_of::<T>(), self.block.owned(), Vec::<u8>::new());
        self.with(|local| {
            self.block.for_each_run(&owned, 0..volume(&owned), |run| {
                for next in local.as_slice()[run].chunks(LANES).map(cast_slice::<T, u8>) {
                    let (known, new) = next.split_at(next.len().min(lanes.len()));
                    op.combine(&mut lanes[..known.len()], known);
                    lanes.extend_from_slice(new);
                }
            });
        })?;
        if let Some((first, rest)) = lanes.split_at_mut_checked(size) {
            rest.chunks_exact(size).for_each(|next| op.combine(first, next));
        }
        lanes.truncate(size);
        Ok(op.prepare(&lanes).unwrap_or(lanes))
    }
}
