//! The collectives that combine values.

use std::slice;

use super::Team;
use crate::{
    collective::{Combiner, Sequence, Signature},
    error::{Error, Result},
    operator::{Description, Reduction},
    record::Kind,
    request::Request,
    value::{Landing, Value, bytes_of, decode},
};

impl Team {
    /// Combines the members' `input`, element by element, into `output` on all of them.
    ///
    /// All members get the same bits. With `TRANSPORT_REPRODUCIBLE=1` those bits depend only on
    /// the inputs and the number of ranks.
    #[track_caller]
    pub fn allreduce<T: Value>(
        &self,
        input: &[T],
        output: &mut [T],
        op: impl Reduction<T>,
    ) -> Result<()> {
        self.allreduce_blocking(Some(input), output, &op)
    }

    /// [`allreduce`](Self::allreduce), with the output written over the input.
    #[track_caller]
    pub fn allreduce_in_place<T: Value>(
        &self,
        data: &mut [T],
        op: impl Reduction<T>,
    ) -> Result<()> {
        self.allreduce_blocking(None, data, &op)
    }

    /// [`allreduce`](Self::allreduce) of one value.
    #[track_caller]
    pub fn allreduce_one<T: Value>(&self, mut value: T, op: impl Reduction<T>) -> Result<T> {
        self.allreduce_in_place(slice::from_mut(&mut value), op).map(|()| value)
    }

    /// [`allreduce`](Self::allreduce), without blocking.
    #[track_caller]
    pub fn allreduce_async<T: Value>(
        &self,
        mut data: Vec<T>,
        op: impl Reduction<T> + 'static,
    ) -> Request<Vec<T>> {
        let _call = self.engine().enter("allreduce_async", Kind::Collective(size_of_val(&*data)));
        self.spawn(|team, sequence| async move {
            team.allreducing(sequence, None, &mut data, &op).await.map(|()| data)
        })
    }

    /// [`allreduce_one`](Self::allreduce_one), without blocking.
    #[track_caller]
    pub fn allreduce_one_async<T: Value>(
        &self,
        mut value: T,
        op: impl Reduction<T> + 'static,
    ) -> Request<T> {
        let _call = self.engine().enter("allreduce_one_async", Kind::Collective(size_of::<T>()));
        self.spawn(|team, sequence| async move {
            team.allreducing(sequence, None, slice::from_mut(&mut value), &op).await.map(|()| value)
        })
    }

    #[inline(always)]
    #[track_caller]
    fn allreduce_blocking<T: Value>(
        &self,
        input: Option<&[T]>,
        output: &mut [T],
        op: &impl Reduction<T>,
    ) -> Result<()> {
        let _call = self.engine().enter("allreduce", Kind::Collective(size_of_val(output)));
        let guard = match self.0.next_sequence().try_start(&self.0, "allreduce") {
            Ok(guard) => guard,
            Err(sequence) => {
                return self.wait_for(|| self.allreducing(sequence, input, output, op));
            }
        };
        let description = describe_allreduce(input, output, op)?;
        let len = output.len();
        let signature = move || Signature::of::<T>("allreduce").count(len).operator(description);
        let prepared = op.prepare(bytes_of(input.unwrap_or(output)));
        let input = prepared.as_deref().or(input.map(bytes_of));
        let combiner = Combiner { combine: &|into, next| op.combine(into, next), description };
        let mut landing = Landing::new(output);
        let data = landing.bytes();
        let offered = len > 0 && !self.engine().config.reproducible;
        let fingerprint = signature().fingerprint();
        // SAFETY: `allreduce` offers the backend this very call, under the same condition.
        if !offered || !unsafe { guard.run_at_once(&mut combiner.call(input, data), fingerprint) }?
        {
            self.wait_for(|| async move {
                guard.begin(signature()).allreduce(input, data, combiner).await
            })?;
        }
        landing.commit()
    }

    async fn allreducing<T: Value>(
        &self,
        sequence: Sequence,
        input: Option<&[T]>,
        output: &mut [T],
        op: &impl Reduction<T>,
    ) -> Result<()> {
        let description = describe_allreduce(input, output, op);
        let signature = sign(Ok(Signature::of::<T>("allreduce")), output.len(), &description);
        let (mut collective, description) = (self.begin(sequence, signature).await?, description?);
        let prepared = op.prepare(bytes_of(input.unwrap_or(output)));
        let input = prepared.as_deref().or(input.map(bytes_of));
        let combiner = Combiner { combine: &|into, next| op.combine(into, next), description };
        let mut landing = Landing::new(output);
        collective.allreduce(input, landing.bytes(), combiner).await?;
        landing.commit()
    }

    /// Gives `root` the members' `data`, combined element by element, and the others `None`.
    #[track_caller]
    pub fn reduce<T: Value>(
        &self,
        root: usize,
        data: &[T],
        op: impl Reduction<T>,
    ) -> Result<Option<Vec<T>>> {
        let _call = self.engine().enter("reduce", Kind::Collective(size_of_val(data)));
        self.engine().block_on(self.folding(self.0.next_sequence(), Some(root), data, &op))
    }

    /// [`reduce`](Self::reduce), without blocking.
    #[track_caller]
    pub fn reduce_async<T: Value>(
        &self,
        root: usize,
        data: Vec<T>,
        op: impl Reduction<T> + 'static,
    ) -> Request<Option<Vec<T>>> {
        let _call = self.engine().enter("reduce_async", Kind::Collective(size_of_val(&*data)));
        self.spawn(
            |team, sequence| async move { team.folding(sequence, Some(root), &data, &op).await },
        )
    }

    /// Combines the `data` of all lower ranks, element by element. Rank 0 gets `None`.
    #[track_caller]
    pub fn exclusive_scan<T: Value>(
        &self,
        data: &[T],
        op: impl Reduction<T>,
    ) -> Result<Option<Vec<T>>> {
        let _call = self.engine().enter("exclusive_scan", Kind::Collective(size_of_val(data)));
        self.engine().block_on(self.folding(self.0.next_sequence(), None, data, &op))
    }

    /// [`exclusive_scan`](Self::exclusive_scan) of one value.
    #[track_caller]
    pub fn exclusive_scan_one<T: Value>(
        &self,
        value: T,
        op: impl Reduction<T>,
    ) -> Result<Option<T>> {
        Ok(self.exclusive_scan(&[value], op)?.and_then(|mut values| values.pop()))
    }

    /// [`exclusive_scan`](Self::exclusive_scan), without blocking.
    #[track_caller]
    pub fn exclusive_scan_async<T: Value>(
        &self,
        data: Vec<T>,
        op: impl Reduction<T> + 'static,
    ) -> Request<Option<Vec<T>>> {
        let _call =
            self.engine().enter("exclusive_scan_async", Kind::Collective(size_of_val(&*data)));
        self.spawn(|team, sequence| async move { team.folding(sequence, None, &data, &op).await })
    }

    /// A reduction to `root`, or without one a scan.
    async fn folding<T: Value>(
        &self,
        sequence: Sequence,
        root: Option<usize>,
        data: &[T],
        op: &impl Reduction<T>,
    ) -> Result<Option<Vec<T>>> {
        let signature = match root {
            Some(root) => self.rooted(Signature::of::<T>("reduce"), root),
            None => Ok(Signature::of::<T>("exclusive_scan")),
        };
        let description = describe(data, op);
        let signature = sign(signature, data.len(), &description);
        let (mut collective, description) = (self.begin(sequence, signature).await?, description?);
        let mut bytes = op.prepare(bytes_of(data)).unwrap_or_else(|| bytes_of(data).to_vec());
        let combiner = Combiner { combine: &|into, next| op.combine(into, next), description };
        match root {
            Some(root) => collective.reduce(root, &mut bytes, combiner).await?,
            None => collective.exclusive_scan(&mut bytes, combiner).await?,
        }
        let has_result = root.map_or(self.rank() != 0, |root| root == self.rank());
        has_result.then(|| decode(&bytes)).transpose()
    }
}

/// Checks that `op` can combine `data`.
#[inline(always)]
fn describe<T: Value>(data: &[T], op: &impl Reduction<T>) -> Result<Description> {
    match (op.describe()?, size_of_val(data)) {
        (Description { element, .. }, bytes) if bytes % element != 0 => Err(Error::Invalid(
            format!("{bytes} bytes are not a whole number of {element}-byte records"),
        )),
        (description, _) => Ok(description),
    }
}

#[inline(always)]
fn describe_allreduce<T: Value>(
    input: Option<&[T]>,
    output: &[T],
    op: &impl Reduction<T>,
) -> Result<Description> {
    match (input.unwrap_or(output).len(), output.len()) {
        (given, room) if given == room => describe(output, op),
        (given, room) => {
            Err(Error::Invalid(format!("allreduce got {given} inputs but room for {room}")))
        }
    }
}

/// Adds the length and the operator to a reduction's signature.
fn sign(
    signature: Result<Signature>,
    len: usize,
    description: &Result<Description>,
) -> Result<Signature> {
    Ok(signature?.count(len).operator(description.clone()?))
}
