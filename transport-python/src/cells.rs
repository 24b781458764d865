//! A distributed array whose element type is chosen at run time.

use std::{borrow::Cow, path::Path, slice::ChunksExact};

use transport::{
    AtomicOp, Element, Error, Number, Result, Team,
    pgas::{Array, Distribution, Pgas},
};

use crate::buffer::{Elements, elements};

/// The instance of a generic `function` for the type that NumPy calls `code`, if that is a `Number`.
macro_rules! for_number {
    ($code:expr, $function:ident) => {
        'found: {
            Some(match $code {
                "u1" => $function::<u8>,
                "u2" => $function::<u16>,
                "u4" => $function::<u32>,
                "u8" => $function::<u64>,
                "i1" => $function::<i8>,
                "i2" => $function::<i16>,
                "i4" => $function::<i32>,
                "i8" => $function::<i64>,
                "f4" => $function::<f32>,
                "f8" => $function::<f64>,
                _ => break 'found None,
            })
        }
    };
}
pub(crate) use for_number;

pub(crate) struct Layout {
    pub(crate) shape: Vec<usize>,
    pub(crate) distributions: Vec<Distribution>,
    pub(crate) grid: Option<Vec<usize>>,
    pub(crate) halo: usize,
}

/// This rank's block.
pub(crate) struct Block {
    /// The exposed address of its cells, with the halo, and their bytes.
    pub(crate) start: usize,
    pub(crate) bytes: usize,
    pub(crate) shape: Vec<usize>,
}

/// Indices, each as many numbers as the array has dimensions, and the bytes of a value for each
/// or of one for all.
#[derive(Clone, Copy)]
pub(crate) struct Items<'a> {
    pub(crate) indices: &'a [usize],
    pub(crate) values: &'a [u8],
}

/// The methods are those of [`Array`].
pub(crate) trait Cells: Send + Sync {
    fn block(&self) -> Result<Block>;
    fn indices(&self, dimension: usize, most: usize) -> Result<Vec<usize>>;
    fn owner(&self, index: &[usize]) -> Result<usize>;
    fn get(&self, corners: [&[usize]; 2]) -> Result<Elements>;
    fn put(&self, corners: [&[usize]; 2], data: &[u8]) -> Result<()>;
    fn get_indexed(&self, indices: &[usize]) -> Result<Elements>;
    fn put_indexed(&self, items: Items<'_>) -> Result<()>;
    fn fetch(&self, op: AtomicOp, items: Items<'_>) -> Result<Elements>;
    fn compare_swap(&self, expected: &[u8], items: Items<'_>) -> Result<Elements>;
    fn update(&mut self, op: AtomicOp, items: Items<'_>) -> Result<()>;
    fn scatter(&mut self, items: Items<'_>) -> Result<()>;
    fn gather(&mut self, indices: &[usize]) -> Result<Elements>;
    /// Takes the values to their owners, and gives those for this rank after their places.
    fn deliver(&mut self, items: Items<'_>) -> Result<(Vec<usize>, Elements)>;
    fn exchange_halos(&mut self) -> Result<()>;
    fn save(&self, path: &Path, code: &str) -> Result<()>;
    fn load(&mut self, path: &Path, code: &str) -> Result<()>;
}

/// Makes an array for the type `code`. One that Rust has no numbers for is kept as bits. Collective.
pub(crate) fn build(team: &Team, code: &str, layout: Layout) -> Result<Box<dyn Cells>> {
    fn of<T: Element>(
        team: &Team,
        layout: Layout,
        arithmetic: Option<Arithmetic<T>>,
    ) -> Result<Box<dyn Cells>> {
        let Layout { shape, distributions, grid, halo } = layout;
        let builder = team.array::<T>(shape).distribution(distributions).halo(halo);
        let array = grid.into_iter().fold(builder, |builder, grid| builder.grid(grid)).build()?;
        Ok(Box::new(Typed { array, arithmetic }))
    }
    fn of_numbers<T: Number>(team: &Team, layout: Layout) -> Result<Box<dyn Cells>> {
        of::<T>(team, layout, Some(Arithmetic { update, fetch }))
    }
    let bits = format!("u{}", code.get(1..).unwrap_or_default());
    match for_number!(code, of_numbers).or(for_number!(&*bits, of_numbers)) {
        Some(build) => build(team, layout),
        None if bits == "u16" => of::<[u64; 2]>(team, layout, None),
        None if bits == "u32" => of::<[u64; 4]>(team, layout, None),
        None => Err(Error::Invalid(format!("an array cannot have the type {code:?}"))),
    }
}

struct Typed<T> {
    array: Array<T>,
    arithmetic: Option<Arithmetic<T>>,
}

/// What only an array of a `Number` can do.
#[derive(Clone, Copy)]
struct Arithmetic<T> {
    update: fn(&mut Array<T>, AtomicOp, Items<'_>) -> Result<()>,
    fetch: fn(&Array<T>, AtomicOp, Items<'_>) -> Result<Vec<T>>,
}

fn update<T: Number>(array: &mut Array<T>, op: AtomicOp, items: Items<'_>) -> Result<()> {
    match (array.shape().len(), &*elements::<T>(items.values)) {
        // A histogram gets a loop of its own.
        (1, &[value]) => array.update(op, items.indices.iter().map(move |&index| (index, value))),
        _ => array.update(op, pairs(array, items)),
    }
}

fn fetch<T: Number>(array: &Array<T>, op: AtomicOp, items: Items<'_>) -> Result<Vec<T>> {
    array.fetch(op, pairs(array, items))
}

fn split<'a, T: Element>(array: &Array<T>, indices: &'a [usize]) -> ChunksExact<'a, usize> {
    indices.chunks_exact(array.shape().len())
}

fn pairs<'a, T: Element>(
    array: &Array<T>,
    Items { indices, values }: Items<'a>,
) -> impl Iterator<Item = (&'a [usize], T)> + use<'a, T> {
    split(array, indices).zip(repeated(elements(values)))
}

/// The values, or a lone one for ever.
fn repeated<T: Element>(values: Cow<'_, [T]>) -> impl Iterator<Item = T> {
    let step = usize::from(values.len() != 1);
    (0..).map_while(move |position| values.get(position * step).copied())
}

impl<T: Element> Typed<T> {
    fn arithmetic(&self) -> Result<Arithmetic<T>> {
        self.arithmetic.ok_or_else(|| Error::Invalid("the array's type has no arithmetic".into()))
    }
}

impl<T: Element> Cells for Typed<T> {
    fn block(&self) -> Result<Block> {
        self.array.with(|mut local| Block {
            start: local.as_mut_slice().as_mut_ptr().expose_provenance(),
            bytes: size_of_val(local.as_slice()),
            shape: local.shape().into(),
        })
    }

    fn indices(&self, dimension: usize, most: usize) -> Result<Vec<usize>> {
        self.array.with(|local| local.indices(dimension).take(most).collect())
    }

    fn owner(&self, index: &[usize]) -> Result<usize> {
        self.array.owner(index)
    }

    fn get(&self, [start, end]: [&[usize]; 2]) -> Result<Elements> {
        self.array.get(start..end).map(Into::into)
    }

    fn put(&self, [start, end]: [&[usize]; 2], data: &[u8]) -> Result<()> {
        self.array.put(start..end, &elements(data))
    }

    fn get_indexed(&self, indices: &[usize]) -> Result<Elements> {
        self.array.get_indexed(split(&self.array, indices)).map(Into::into)
    }

    fn put_indexed(&self, items: Items<'_>) -> Result<()> {
        self.array.put_indexed(pairs(&self.array, items))
    }

    fn fetch(&self, op: AtomicOp, items: Items<'_>) -> Result<Elements> {
        (self.arithmetic()?.fetch)(&self.array, op, items).map(Into::into)
    }

    fn compare_swap(&self, expected: &[u8], items: Items<'_>) -> Result<Elements> {
        let items = pairs(&self.array, items).zip(repeated(elements(expected)));
        let items = items.map(|((index, value), expected)| (index, expected, value));
        self.array.compare_swap(items).map(Into::into)
    }

    fn update(&mut self, op: AtomicOp, items: Items<'_>) -> Result<()> {
        (self.arithmetic()?.update)(&mut self.array, op, items)
    }

    fn scatter(&mut self, items: Items<'_>) -> Result<()> {
        self.array.scatter(pairs(&self.array, items))
    }

    fn gather(&mut self, indices: &[usize]) -> Result<Elements> {
        self.array.gather(split(&self.array, indices)).map(Into::into)
    }

    fn deliver(&mut self, items: Items<'_>) -> Result<(Vec<usize>, Elements)> {
        let mut arrived = (Vec::new(), Vec::<T>::new());
        self.array
            .apply(pairs(&self.array, items), |place, _, value| arrived.extend([(place, value)]))?;
        Ok((arrived.0, arrived.1.into()))
    }

    fn exchange_halos(&mut self) -> Result<()> {
        self.array.exchange_halos()
    }

    fn save(&self, path: &Path, code: &str) -> Result<()> {
        self.array.save_as(path, code)
    }

    fn load(&mut self, path: &Path, code: &str) -> Result<()> {
        self.array.load_as(path, code)
    }
}
