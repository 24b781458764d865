//! Getting and putting rectangles, by calls to the ranks that own them.

use std::{collections::VecDeque, ops::Range, slice};

use bytemuck::{cast_slice, cast_slice_mut};
use transport_core::{Element, Error, Request, Result, record, runtime};

use super::{
    Array, Coordinates,
    cells::Cells,
    coordinates::{Rectangle, for_each_row, volume},
    geometry::Block,
    indexed,
};
use crate::{Handler, Object, PlainVec};

/// What one call carries at most.
const PIECE_BYTES: usize = 256 << 10;

/// How much may be on its way, and what each call counts for besides its data.
const WINDOW_BYTES: usize = 4 << 20;
const CALL_BYTES: usize = 1 << 10;

/// Some `elements`, in row-major order, of the `places` that a rectangle has in one block.
struct Piece {
    parts: Vec<usize>,
    places: Vec<Range<usize>>,
    elements: Range<usize>,
}

impl Piece {
    /// A request is the ends of the elements and of the places, and then any data to put.
    fn header(&self) -> Vec<u8> {
        let ranges = [&self.elements].into_iter().chain(&self.places);
        ranges.flat_map(|range| [range.start, range.end]).flat_map(usize::to_ne_bytes).collect()
    }
}

/// Registers the handler that does other ranks' requests on `block`.
pub(super) fn serve<T: Element>(
    cells: &Object<Cells<T>>,
    block: Block,
) -> Result<Handler<[u8], PlainVec<u8>>> {
    cells.slice_handler("array", move |cells, request: &[u8]| {
        if let Some(request) = request.strip_prefix(&indexed::MARK) {
            let malformed =
                || Error::Protocol("a request for an array's elements is malformed".into());
            return indexed::serve(cells.as_mut_slice(), request)
                .map(PlainVec)
                .ok_or_else(malformed);
        }
        let header = size_of::<[usize; 2]>() * (1 + block.shape.len());
        let short = || Error::Protocol("a request for an array's slice is cut short".into());
        let (header, mut data) = request.split_at_checked(header).ok_or_else(short)?;
        let ends: Vec<[usize; 2]> = bytemuck::pod_collect_to_vec(header);
        let places =
            Vec::from_iter(ends[1..].iter().map(|it| it[0] + block.halo..it[1] + block.halo));
        let (elements, cells) = (ends[0][0]..ends[0][1], cells.as_mut_slice());
        if data.is_empty() {
            let mut reply = Vec::with_capacity(elements.len() * size_of::<T>());
            block.for_each_run(&places, elements, |run| {
                reply.extend_from_slice(cast_slice(&cells[run]))
            });
            return Ok(PlainVec(reply));
        }
        block.for_each_run(&places, elements, |run| fill(&mut cells[run], &mut data));
        Ok(PlainVec(Vec::new()))
    })
}

/// Takes the bytes of `cells` from the front of `bytes`.
#[inline]
fn fill<T: Element>(cells: &mut [T], bytes: &mut &[u8]) {
    let (front, rest) = bytes.split_at(size_of_val(cells));
    cast_slice_mut(cells).copy_from_slice(front);
    *bytes = rest;
}

impl<T: Element> Array<T> {
    /// Reads the rectangle from one corner up to another, such as `10..20` or `[0, 4]..[2, 8]`, in
    /// row-major order. Only its owners take part, from inside any wait.
    #[track_caller]
    pub fn get<C: Coordinates>(&self, slice: Range<C>) -> Result<Vec<T>> {
        let _call = record::enter(self.team(), "get");
        let rectangle =
            self.geometry.rectangle(slice.start.coordinates(), slice.end.coordinates())?;
        let too_large =
            |()| Error::Invalid(format!("there is no memory for the slice {rectangle:?}"));
        let mut data = bytemuck::try_zeroed_vec(volume(&rectangle)).map_err(too_large)?;
        self.read(&rectangle, &mut data).map(|()| data)
    }

    /// Writes `data`, in row-major order, to a rectangle as for [`get`](Self::get). When it
    /// returns, every rank can see the data.
    #[track_caller]
    pub fn put<C: Coordinates>(&self, slice: Range<C>, data: &[T]) -> Result<()> {
        let _call = record::enter(self.team(), "put");
        let rectangle =
            self.geometry.rectangle(slice.start.coordinates(), slice.end.coordinates())?;
        let (len, given) = (volume(&rectangle), data.len());
        if len != given {
            let reason =
                format!("the slice {rectangle:?} has {len} element(s), and the data {given}");
            return Err(Error::Invalid(reason));
        }
        self.write(&rectangle, data)
    }

    /// Reads one element, in a round trip. [`gather`](Self::gather) is for many.
    #[track_caller]
    pub fn get_one(&self, index: impl Coordinates) -> Result<T> {
        let _call = record::enter(self.team(), "get_one");
        let mut value = T::zeroed();
        self.read(&self.cell(index.coordinates())?, slice::from_mut(&mut value)).map(|()| value)
    }

    /// Writes one element, in a round trip. [`scatter`](Self::scatter) is for many.
    #[track_caller]
    pub fn put_one(&self, index: impl Coordinates, value: T) -> Result<()> {
        let _call = record::enter(self.team(), "put_one");
        self.write(&self.cell(index.coordinates())?, &[value])
    }

    fn cell(&self, index: &[usize]) -> Result<Vec<Range<usize>>> {
        self.geometry.locate(index).map(|_| index.iter().map(|&at| at..at + 1).collect())
    }

    pub(super) fn read(&self, rectangle: &Rectangle, data: &mut [T]) -> Result<()> {
        self.transfer(rectangle, Piece::header, |piece, mut reply| {
            self.for_each_run(rectangle, piece, |run| fill(&mut data[run], &mut reply));
        })
    }

    pub(super) fn write(&self, rectangle: &Rectangle, data: &[T]) -> Result<()> {
        let request = |piece: &Piece| {
            let mut request = piece.header();
            request.reserve_exact(piece.elements.len() * size_of::<T>());
            self.for_each_run(rectangle, piece, |run| {
                request.extend_from_slice(cast_slice(&data[run]))
            });
            request
        };
        self.transfer(rectangle, request, |_, _| ())
    }

    /// Waits for every call that it starts, since the array may be freed once it has returned.
    fn transfer(
        &self,
        rectangle: &Rectangle,
        request: impl Fn(&Piece) -> Vec<u8>,
        mut take: impl FnMut(&Piece, &[u8]),
    ) -> Result<()> {
        runtime::check_may_wait()?;
        record::note_by_owner(self.team(), volume(rectangle) * size_of::<T>());
        let cost = |piece: &Piece| piece.elements.len() * size_of::<T>() + CALL_BYTES;
        let (mut calls, mut window, mut outcome) = (VecDeque::new(), 0, Ok(()));
        let mut end = |(piece, call): (Piece, Request<PlainVec<u8>>)| {
            match call.wait() {
                Ok(reply) => take(&piece, &reply.0),
                Err(error) => outcome = Err(error),
            }
            cost(&piece)
        };
        self.for_each_piece(rectangle, |piece| {
            window += cost(&piece);
            let call = self.serve.call(self.geometry.rank(piece.parts.clone()), request(&piece));
            calls.push_back((piece, call));
            while window > WINDOW_BYTES {
                window -= calls.pop_front().map_or(window, &mut end);
            }
        });
        calls.into_iter().map(end).for_each(drop);
        outcome
    }

    fn for_each_piece(&self, rectangle: &Rectangle, mut visit: impl FnMut(Piece)) {
        let splits =
            self.geometry.axes.iter().zip(rectangle).map(|(axis, range)| axis.split(range));
        let splits = Vec::from_iter(splits);
        // A last dimension of one, so that each row is one block.
        let blocks = Vec::from_iter(splits.iter().map(Vec::len).chain([1]).map(|len| 0..len));
        let most = (PIECE_BYTES / size_of::<T>()).max(1);
        for_each_row(&blocks, 0..volume(&blocks), |choice, _| {
            let chosen = splits.iter().zip(choice).map(|(split, &it)| split[it].clone());
            let (parts, places): (Vec<_>, Vec<_>) = chosen.unzip();
            let len = volume(&places);
            for start in (0..len).step_by(most) {
                let elements = start..len.min(start + most);
                visit(Piece { parts: parts.clone(), places: places.clone(), elements });
            }
        });
    }

    /// Gives `visit` where each stretch of `piece` is among the elements of `rectangle`.
    fn for_each_run(
        &self,
        rectangle: &Rectangle,
        piece: &Piece,
        mut visit: impl FnMut(Range<usize>),
    ) {
        let (axes, last) = (&self.geometry.axes, rectangle.len() - 1);
        let within =
            |it: usize, place| axes[it].global(piece.parts[it], place) - rectangle[it].start;
        for_each_row(&piece.places, piece.elements.clone(), |first, len| {
            let row = (0..last)
                .fold(0, |row, it| (row + within(it, first[it])) * rectangle[it + 1].len());
            let (mut place, end) = (first[last], first[last] + len);
            while place < end {
                let (start, len) =
                    (row + within(last, place), axes[last].adjacent(place).min(end - place));
                visit(start..start + len);
                place += len;
            }
        });
    }
}
