use std::mem::offset_of;

use transport::{
    bytemuck,
    pgas::{GlobalPtr, Plain},
    prelude::*,
};

use super::{assert_refused, everywhere, next};

#[derive(Clone, Copy, transport::Pod, transport::Zeroable)]
#[repr(C)]
struct Node {
    visits: u64,
    next: GlobalPtr<Node>,
}

#[test]
fn a_list_that_handlers_allocate_is_walked_and_updated_one_sidedly() {
    everywhere(|world| {
        let heap = world.heap(4096 + 64 * world.rank())?;
        let (counters, object) = (heap.atomics::<u64>(Ops::ADD)?, world.object(heap.clone())?);
        let prepend = object.handler("prepend", |heap, next: GlobalPtr<Node>| {
            heap.allocate(&[Node { visits: 100, next }]).map(Plain)
        })?;
        let mut head = [GlobalPtr::NULL];
        for at in (0..20).filter(|_| world.rank() == 0) {
            head[0] = prepend.call(at % world.size(), head[0]).wait()?.0;
        }
        world.broadcast(0, &mut head)?;

        let mut cells = Vec::new();
        while !head[0].is_null() {
            cells.push(head[0].field::<u64>(offset_of!(Node, visits))?);
            head[0] = heap.get_one(head[0].field(offset_of!(Node, next))?)?;
        }
        assert_eq!(cells.len(), 20);
        cells.iter().try_for_each(|&cell| counters.update(cell, Add, 1))?;
        world.barrier()?;
        for cell in cells {
            assert_eq!(counters.load(cell)?, 100 + world.size() as u64);
        }
        Ok(())
    });
}

#[test]
fn slices_of_an_allocation_are_put_and_got() {
    everywhere(|world| {
        let heap = world.heap(1 << 16)?;
        let mine = heap.allocate(&[7_u16; 1000])?;
        let theirs = world.allgather(&[mine])?[next(world)];
        heap.put(theirs.slice(1..3)?, &[1, 2])?;
        heap.put_async(theirs.at(999)?, vec![3]).wait()?;
        heap.flush(theirs.rank())?;
        let all = heap.get_async(theirs).wait()?;
        assert_eq!((&all[..4], &all[998..]), (&[7, 1, 2, 7][..], &[7, 3][..]));
        Ok(())
    });
}

#[test]
fn bad_pointers_are_errors() {
    everywhere(|world| {
        let (heap, other) = (world.heap(64)?, world.heap(64)?);
        let mine = heap.allocate(&[1_u64, 2])?;
        assert_refused(heap.allocate(&[0_u8; 49]), &["48 free"]);
        assert_refused(heap.get_one(GlobalPtr::<u8>::NULL), &["null"]);
        assert_refused(other.get_one(mine), &["does not belong"]);
        assert_refused(heap.put(mine, &[0; 3]), &["out of the bounds"]);
        assert_refused(mine.at(2), &["out of the bounds"]);
        assert_refused(mine.field::<u64>(1), &["has no u64"]);
        assert_refused(heap.free(mine.at(1)?), &["cannot free"]);
        // Its rank, its offset and its length in turn.
        for word in 1..6 {
            let mut forged: [u32; 6] = bytemuck::cast(mine);
            forged[word] = u32::MAX;
            assert!(heap.get_async(bytemuck::cast::<_, GlobalPtr<u64>>(forged)).wait().is_err());
        }
        heap.free(mine)?;
        assert_refused(heap.free(mine), &["freed already"]);
        heap.allocate(&[5_u64; 8])?;
        assert_eq!(heap.get_one(mine)?, 5);
        Ok(())
    });
}
