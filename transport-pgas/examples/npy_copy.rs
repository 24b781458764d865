//! Loads the `f64` array in one `.npy` file, prints its shape and sum, and saves it to another.

use transport::{Error, prelude::*};

fn main() -> transport::Result<()> {
    let [_, from, to] = &Vec::from_iter(std::env::args_os())[..] else {
        return Err(Error::other("usage: npy_copy FROM TO"));
    };
    transport::run(|world| {
        let array = world.load_array::<f64>(from)?;
        let sum = array.reduce(Sum)?.unwrap_or_default();
        if world.rank() == 0 {
            println!("{:?} {sum}", array.shape());
        }
        array.save(to)
    })
}
