//! Reading a file that any number of ranks, or NumPy, has written.

use std::{fmt::Display, fs::File, os::unix::fs::FileExt, path::Path};

use transport_core::{Element, Error, Number, Result, Team, record, runtime};

use super::{
    Chunk, from_first,
    header::{self, Header},
    own_chunks,
};
use crate::{
    Array, ArrayBuilder,
    array::coordinates::{Rectangle, for_each_row, volume},
};

pub(crate) fn load_new<T: Number>(team: &Team, path: &Path) -> Result<Array<T>> {
    let dtype = &header::code::<T>();
    let header = share_header::<T>(team, (path, dtype), "a new array")?;
    let array = ArrayBuilder::new(team, &header.shape).build()?;
    array.load_data((path, dtype), &header).map(|()| array)
}

impl<T: Element> Array<T> {
    /// Fills the array from a NumPy file of the same shape and type, in either byte order and in C
    /// or Fortran order. Collective. A file that is not such is refused before anything changes.
    #[doc(alias("npy", "restart"))]
    #[track_caller]
    pub fn load(&mut self, path: impl AsRef<Path>) -> Result<()>
    where
        T: Number,
    {
        self.load_as(path, &header::code::<T>())
    }

    /// [`load`](Self::load) for elements that NumPy knows as `dtype`, as in [`save_as`](Self::save_as).
    #[track_caller]
    pub fn load_as(&mut self, path: impl AsRef<Path>, dtype: &str) -> Result<()> {
        let _call = record::enter_collective(self.team(), "load");
        let (path, shape) = (path.as_ref(), self.shape());
        let header = share_header::<T>(self.team(), (path, dtype), &self.name())?;
        if header.shape != shape {
            return Err(refusal(path, format!("its shape is {:?}, not {shape:?}", header.shape)));
        }
        self.load_data((path, dtype), &header)
    }

    fn load_data(&self, (path, dtype): (&Path, &str), header: &Header) -> Result<()> {
        let part = header::check_code::<T>(dtype)?;
        let agree = |stage, vote| runtime::agree(self.team(), "load", stage, vote, &mut []);
        let mut shape = header.shape.clone();
        if header.is_fortran {
            shape.reverse();
        }
        let chunks = own_chunks::<T>(self.team(), &shape)?;
        let file = (!chunks.is_empty()).then(|| File::open(path)).transpose();
        let file = file.map_err(|error| refusal(path, error));
        agree("as it opens", file.as_ref().map(drop).map_err(Clone::clone))?;

        let mut data = Vec::new();
        let read = |file: File| {
            chunks.into_iter().try_for_each(|Chunk { mut rectangle, skipped }| {
                data.resize(volume(&rectangle), T::zeroed());
                let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut data);
                let offset = (header.len + skipped * size_of::<T>()) as u64;
                file.read_exact_at(bytes, offset).map_err(|error| refusal(path, error))?;
                if header.is_swapped {
                    bytes.chunks_exact_mut(part).for_each(<[u8]>::reverse);
                }
                if header.is_fortran {
                    rectangle.reverse();
                    data = to_row_major(&rectangle, &data);
                }
                self.write(&rectangle, &data)
            })
        };
        agree("at its end", file?.map_or(Ok(()), read))
    }
}

/// Rank 0 alone reads and checks it, so that a large job does not crowd the file system.
fn share_header<T>(team: &Team, (path, dtype): (&Path, &str), into: &str) -> Result<Header> {
    runtime::check_may_wait()?;
    let start = if team.rank() == 0 { checked_header::<T>(path, dtype) } else { Ok(Vec::new()) };
    let start = header::check_code::<T>(dtype).and(start);
    let detail = format!("of {dtype} from {path:?} into {into}");
    runtime::agree(team, "load", detail, start.as_ref().map(drop).map_err(Clone::clone), &mut [])?;
    header::decode(dtype, &from_first(team, start?)?).map_err(|cause| refusal(path, cause))
}

fn checked_header<T>(path: &Path, dtype: &str) -> Result<Vec<u8>> {
    // Before it is opened, which for a pipe would wait.
    let metadata = path.metadata().map_err(|error| refusal(path, error))?;
    if !metadata.is_file() {
        return Err(refusal(path, "it is not a regular file"));
    }
    let start = File::open(path).and_then(header::read_start);
    let mut start = start.map_err(|error| refusal(path, error))?;
    let Header { shape, len, .. } =
        header::decode(dtype, &start).map_err(|it| refusal(path, it))?;
    let needed =
        shape.iter().fold(size_of::<T>() as u64, |sum, &len| sum.saturating_mul(len as u64));
    let found = metadata.len().saturating_sub(len as u64);
    if found != needed {
        let cause = if found < needed {
            "is truncated"
        } else {
            "holds more than one array, or is damaged"
        };
        let sizes = format!("the shape {shape:?} takes {needed} bytes, and it has {found}");
        return Err(refusal(path, format!("it {cause}: {sizes}")));
    }
    start.truncate(len);
    Ok(start)
}

fn to_row_major<T: Copy>(rectangle: &Rectangle, column_major: &[T]) -> Vec<T> {
    let mut data = Vec::with_capacity(column_major.len());
    let stride = volume(&rectangle[..rectangle.len() - 1]);
    for_each_row(rectangle, 0..column_major.len(), |first, _| {
        let places = first.iter().zip(rectangle).rev();
        let start = places.fold(0, |sum, (at, range)| sum * range.len() + at - range.start);
        data.extend(column_major[start..].iter().step_by(stride));
    });
    data
}

fn refusal(path: &Path, cause: impl Display) -> Error {
    Error::Invalid(format!("cannot load {path:?}: {cause}"))
}
