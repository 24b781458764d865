use transport::{
    LogicalAnd, Result,
    pgas::{
        Array,
        Distribution::{self, Block, BlockCyclic, Cyclic},
    },
    prelude::*,
};

use super::{assert_refused, everywhere, on};

/// A different number for each index, and never zero.
pub(super) fn code(index: &[usize]) -> u64 {
    index.iter().fold(1, |code, &at| code * 4096 + at as u64)
}

/// The indices from `start` up to `end`, in row-major order.
fn indices(start: &[usize], end: &[usize]) -> Vec<Vec<usize>> {
    start.iter().zip(end).fold(vec![vec![]], |all, (&start, &end)| {
        let longer = |index: Vec<_>| (start..end).map(move |at| [&index[..], &[at]].concat());
        all.into_iter().flat_map(longer).collect()
    })
}

fn all_indices(shape: &[usize]) -> Vec<Vec<usize>> {
    indices(&vec![0; shape.len()], shape)
}

pub(super) fn fill(array: &Array<u64>) -> Result<()> {
    array.with(|mut local| local.for_each(|index, cell| *cell = code(index)))?;
    array.team().barrier()
}

fn on_every_layout(program: impl Fn(&World, Array<u64>) -> Result<()> + Sync) {
    let layouts: [(&[usize], &[Distribution]); 7] = [
        (&[2], &[Block]),
        (&[41], &[Cyclic]),
        (&[41], &[BlockCyclic(4)]),
        (&[23, 17], &[Block]),
        (&[7, 11], &[Cyclic, BlockCyclic(2)]),
        (&[5, 4, 6], &[BlockCyclic(2), Block, Cyclic]),
        (&[3, 0], &[Block]),
    ];
    everywhere(|world| {
        layouts.iter().try_for_each(|&(shape, distributions)| {
            let halo = usize::from(shape == [23, 17]);
            program(
                world,
                world.array(shape).distribution(distributions.to_vec()).halo(halo).build()?,
            )
        })
    });
}

#[test]
fn each_element_is_local_to_its_owner() {
    on_every_layout(|world, array| {
        let mut mine = Vec::new();
        array.with(|mut local| local.for_each(|index, _| mine.push(index.to_vec())))?;
        let mut owned = all_indices(array.shape());
        owned.retain(|index| array.owner(index).unwrap() == world.rank());
        assert_eq!(mine, owned);
        fill(&array)?;
        array.with(|local| {
            assert_eq!(local.shape().iter().product::<usize>(), mine.len());
            for index in all_indices(array.shape()) {
                let found = local.get(&index).filter(|&&it| it != 0);
                assert_eq!(found.copied(), mine.contains(&index).then(|| code(&index)));
            }
            assert_eq!(local.get(array.shape()), None);
        })
    });
}

#[test]
fn blocks_are_balanced_and_may_be_empty() {
    let lens = |len: usize| {
        on("shm").test(4, |world| world.array::<u8>(len).build()?.with(|it| it.as_slice().len()))
    };
    assert_eq!([lens(2), lens(9)], [[1, 1, 0, 0], [3, 2, 2, 2]]);
}

#[test]
fn any_rectangle_is_got_and_put() {
    on_every_layout(|world, array| {
        let (mut random, shape) = (fastrand::Rng::with_seed(3), array.shape());
        for turn in 0..8 {
            fill(&array)?;
            let ends = shape.iter().map(|&len| [random.usize(..=len), random.usize(..=len)]);
            let (start, end): (Vec<_>, Vec<_>) = ends.map(|[a, b]| (a.min(b), a.max(b))).unzip();
            let inside = indices(&start, &end);
            let codes = Vec::from_iter(inside.iter().map(|index| code(index)));
            assert_eq!(array.get(&start..&end)?, codes);
            world.barrier()?;
            if world.rank() == turn % world.size() {
                array.put(&start..&end, &Vec::from_iter(codes.iter().map(|code| !code)))?;
                let expected = |index: &Vec<_>| {
                    if inside.contains(index) { !code(index) } else { code(index) }
                };
                let all = array.get(&vec![0; shape.len()][..]..shape)?;
                assert!(all.into_iter().eq(all_indices(shape).iter().map(expected)));
            }
            world.barrier()?;
        }
        Ok(())
    });
}

#[test]
fn a_slice_may_be_larger_than_what_can_be_on_its_way() {
    on("shm").test(3, |world| {
        let array = world.array::<u32>([1500, 1001]).grid([1, 3]).build()?;
        if world.rank() == 1 {
            let data = Vec::from_iter(0..1499 * 1000);
            array.put([1, 1]..[1500, 1001], &data)?;
            array.put_one([0, 1000], 5)?;
            assert!(array.get([1, 1]..[1500, 1001])? == data);
            assert_eq!((array.get_one([2, 3])?, array.get_one([0, 1000])?), (1002, 5));
        }
        Ok(())
    });
}

#[test]
fn updates_scatters_gathers_and_reductions_use_global_indices() {
    on_every_layout(|world, mut array| {
        let (all, ranks) = (all_indices(array.shape()), world.size() as u64);
        let share = all.iter().skip(world.rank()).step_by(world.size());
        array.scatter(share.map(|index| (index, code(index))))?;
        array.update(Add, all.iter().rev().map(|index| (index, code(index))))?;
        let expected = Vec::from_iter(all.iter().map(|index| code(index) * (ranks + 1)));
        assert_eq!(array.gather(&all)?, expected);
        assert_eq!(array.reduce(Sum)?, expected.iter().copied().reduce(|a, b| a + b));
        assert_eq!(array.reduce(Min)?, expected.first().copied());
        assert_eq!(array.reduce(|a: u64, b: u64| a.max(b))?, expected.last().copied());
        assert_eq!(array.reduce(LogicalAnd)?, expected.first().map(|_| 1));
        Ok(())
    });
}

#[test]
fn halos_hold_the_neighbours_elements_of_the_same_step() {
    everywhere(|world| {
        for (shape, width) in [(&[23, 17][..], 1), (&[7], 2), (&[6, 5, 7], 2), (&[2, 1], 1)] {
            let mut array = world.array::<u64>(shape).halo(width).build()?;
            let mut mine = Vec::new();
            array.with(|mut local| local.for_each(|index, _| mine.push(index.to_vec())))?;
            let is_near =
                |a: &[usize], b: &[usize]| a.iter().zip(b).all(|(a, b)| a.abs_diff(*b) <= width);
            let mut near = all_indices(shape);
            near.retain(|index| mine.iter().any(|own| is_near(own, index)));
            for step in 1..6 {
                array.with(|mut local| local.for_each(|index, cell| *cell = step * code(index)))?;
                array.exchange_halos()?;
                array.with(|local| {
                    near.iter().for_each(|it| assert_eq!(local[it], step * code(it)))
                })?;
            }
        }
        Ok(())
    });
}

#[test]
fn long_faces_of_two_arrays_and_the_users_messages_do_not_mix() {
    const WIDTH: usize = 20_000;
    everywhere(|world| {
        let (me, size) = (world.rank(), world.size());
        let plate = || world.array::<usize>([size, WIDTH]).grid([size, 1]).halo(1).build();
        let mut plates = [plate()?, plate()?];
        (0..4).try_for_each(|tag| world.send((me + 1) % size, tag, &[tag]))?;
        for (number, plate) in plates.iter_mut().enumerate() {
            let value = |row: usize, column: usize| (number * size + row) * WIDTH + column;
            plate.with(|mut local| local.for_each(|at, cell| *cell = value(at[0], at[1])))?;
            plate.exchange_halos()?;
            plate.with(|local| {
                for row in me.saturating_sub(1)..size.min(me + 2) {
                    assert!((0..WIDTH).all(|column| local[[row, column]] == value(row, column)));
                }
            })?;
        }
        for tag in 0..4 {
            assert_eq!(world.receive(None, tag)?.values::<u64>()?, [tag]);
        }
        Ok(())
    });
}

#[test]
fn an_exchange_of_halos_does_not_wait_for_other_ranks() {
    on("sim:hostile").test(4, |world| {
        let mut array = world.array::<u8>(40).halo(1).build()?;
        if world.rank() == 3 {
            world.receive(Some(0), 1)?;
        }
        array.exchange_halos()?;
        if world.rank() == 0 { world.send(3, 1, &[0_u8]) } else { Ok(()) }
    });
}

#[test]
fn bad_shapes_and_indices_are_errors_that_lose_nothing() {
    on("shm").test(3, |world| {
        let new = |shape: &[usize]| world.array::<u64>(shape);
        assert_refused(new(&[]).build(), &["1 to 32 dimensions"]);
        assert_refused(new(&[usize::MAX, 2]).build(), &["more bytes"]);
        assert_refused(new(&[1 << 50]).build(), &["cannot provide"]);
        assert_refused(new(&[4, 4]).grid([2, 2]).build(), &["grid [2, 2]"]);
        assert_refused(new(&[4]).distribution([Cyclic]).halo(1).build(), &["halo"]);
        assert_refused(new(&[4]).distribution([BlockCyclic(0)]).build(), &["at least 1"]);
        assert_refused(new(&[4]).distribution([Block, Block]).build(), &["distributions"]);
        assert_refused(new(&[4 + world.rank() / 2]).build(), &["[4]", "[5]"]);

        let (mut array, mut other) = (new(&[4, 5]).build()?, new(&[4, 5]).build()?);
        assert_refused(array.get_one([0, 5]), &["[0, 5]", "[4, 5]"]);
        assert_refused(array.get_one(0), &["[0]", "[4, 5]"]);
        assert_refused(array.get([2, 0]..[1, 5]), &["no slice"]);
        assert_refused(array.put([0, 0]..[1, 5], &[1; 4]), &["5 element(s)", "4"]);
        assert_refused(array.with(|_| array.get_one([0, 0]))?, &["cannot wait"]);
        assert_refused(array.exchange_halos(), &["without a halo"]);
        assert_refused(array.update(Add, [([4, 0], 1), ([3, 4], 1)]), &["[4, 0]"]);
        assert_refused(array.gather([[0, 0], [9, 9]]), &["[9, 9]"]);
        let either = if world.rank() == 0 { &mut array } else { &mut other };
        assert_refused(either.scatter([([0, 0], 1)]), &["array 0", "array 1"]);
        assert_eq!((array.get_one([3, 4])?, array.reduce(Sum)?), (3, Some(3)));
        Ok(())
    });
}

#[test]
fn blocks_that_fit_in_memory_only_one_by_one_are_refused() {
    let len = transport::extend::available_memory().unwrap() as usize * 2;
    on("shm").test(4, |world| {
        assert_refused(world.array::<u8>(len).build(), &["bytes available"]);
        Ok(())
    });
}

#[test]
fn listed_elements_are_read_and_written_in_the_order_given() {
    on_every_layout(|world, array| {
        let mut all = all_indices(array.shape());
        all.reverse();
        let listed = || all.iter().map(Vec::as_slice);
        if world.rank() == 0 {
            let twice = listed().map(|it| (it, 1)).chain(listed().map(|it| (it, code(it))));
            array.put_indexed(twice)?;
            let beyond = listed().chain([array.shape()]).map(|index| (index, 0));
            assert_refused(array.put_indexed(beyond), &["out of the bounds"]);
        }
        world.barrier()?;
        assert_eq!(array.get_indexed(listed())?, Vec::from_iter(listed().map(code)));
        array.with(|mut local| {
            let mut rows = std::collections::BTreeSet::new();
            local.for_each(|index, _| _ = rows.insert(index[0]));
            assert!(rows.is_empty() || local.indices(0).eq(rows));
        })
    });
}

#[test]
fn fetches_and_swaps_of_listed_elements_are_atomic() {
    // More than one call holds.
    const TICKETS: u64 = 5000;
    everywhere(|world| {
        let (array, ranks) = (world.array::<u64>([7]).build()?, world.size() as u64);
        let tickets = array.fetch(Add, (0..TICKETS).map(|_| (6, 1)))?;
        assert!(tickets.is_sorted());
        let mut all = world.allgather(&tickets)?;
        all.sort();
        assert!(all.into_iter().eq(0..TICKETS * ranks));

        let seen = array.compare_swap([(0, 0, world.rank() as u64 + 1)])?;
        assert_eq!(world.allreduce_one(u64::from(seen == [0]), Sum)?, 1);
        assert_refused(array.fetch(transport::AtomicOp::Load, [(0, 0)]), &["cannot fetch"]);
        Ok(())
    });
}

#[test]
fn a_closure_is_applied_at_each_owner() {
    everywhere(|world| {
        let mut array = world.array::<u64>([41]).distribution([Cyclic]).build()?;
        array.apply((0..41).map(|at| (at, at as u8)), |place, cell, at| {
            assert_eq!(usize::from(at), place * world.size() + world.rank());
            *cell += u64::from(at);
        })?;
        assert!(array.gather(0..41)?.into_iter().eq((0..41).map(|at| at * world.size() as u64)));
        Ok(())
    });
}
