//! Counts the nodes of a very unbalanced tree. It starts on one rank, and the others steal work.

use transport::prelude::*;

/// The root has 300 children. Any other node has four, a little less than a quarter of the time.
fn children(node: u64) -> impl Iterator<Item = u64> {
    let count = if node == 0 { 300 } else { 4 * u64::from(node % 1000 < 248) };
    (1..=count).map(move |child| {
        let mixed = node.wrapping_add(child).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 1
    })
}

fn main() -> transport::Result<()> {
    transport::run(|world| {
        let (root, mut visited) = ((world.rank() == 0).then_some(0), 0_u64);
        world.run_tasks(root, |node, spawned| {
            visited += 1;
            spawned.extend(children(node));
            Ok(())
        })?;
        let nodes = world.allreduce_one(visited, Sum)?;
        if world.rank() == 0 {
            println!("{nodes}");
        }
        Ok(())
    })
}
