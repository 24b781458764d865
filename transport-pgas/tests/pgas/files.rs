use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::Path,
};

use transport::{
    Result,
    pgas::Distribution::{BlockCyclic, Cyclic},
    prelude::*,
};

use super::{
    arrays::{code, fill},
    assert_refused, everywhere, on,
};

fn save(path: &Path, shape: [usize; 2]) -> Vec<Result<()>> {
    on("shm").test(4, |world| {
        let array = world.array(shape).distribution([BlockCyclic(3)]).build()?;
        fill(&array).map(|()| array.save(path))
    })
}

#[test]
fn any_number_of_ranks_loads_what_another_has_saved() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("a grid.npy");
    assert!(save(&path, [23, 17]).iter().all(Result::is_ok));
    everywhere(|world| {
        let mut cyclic = world.array::<u64>([23, 17]).distribution([Cyclic]).build()?;
        cyclic.load(&path)?;
        for array in [cyclic, world.load_array(&path)?] {
            assert_eq!(array.shape(), [23, 17]);
            array.with(|mut local| local.for_each(|index, cell| assert_eq!(*cell, code(index))))?;
            array.save(&path)?;
        }
        Ok(())
    });
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
}

#[test]
fn rows_that_are_longer_than_a_chunk_are_saved_in_order() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("wide.npy");
    assert!(save(&path, [2, 600_000]).iter().all(Result::is_ok));
    let bytes = fs::read(path).unwrap();
    let saved = transport::bytemuck::pod_collect_to_vec::<u8, u64>(&bytes[128..]);
    assert!(saved.into_iter().eq((0..1_200_000).map(|at| code(&[at / 600_000, at % 600_000]))));
}

#[test]
fn a_save_keeps_links_and_permissions_and_one_that_fails_keeps_the_old_file() {
    let directory = tempfile::tempdir().unwrap();
    let [path, link] = ["data.npy", "link.npy"].map(|name| directory.path().join(name));
    fs::write(&path, "old").unwrap();
    symlink(&path, &link).unwrap();
    let set_mode = |mode| fs::set_permissions(&path, fs::Permissions::from_mode(mode)).unwrap();
    set_mode(0o444);
    for bad in [&link, directory.path(), &directory.path().join("missing/data.npy")] {
        save(bad, [2, 2]).into_iter().for_each(|it| assert_refused(it, &["cannot save"]));
    }
    assert_eq!(fs::read(&path).unwrap(), b"old");
    set_mode(0o660);
    assert!(save(&link, [2, 2]).iter().all(Result::is_ok));
    let metadata = fs::metadata(&path).unwrap();
    assert_eq!(
        (link.is_symlink(), metadata.len(), metadata.permissions().mode() & 0o777),
        (true, 160, 0o660)
    );
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 2);
}

#[test]
fn a_truncated_or_foreign_file_names_its_cause_on_all_ranks_and_changes_nothing() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("bad.npy");
    save(&path, [3, 4]);
    let good = fs::read(&path).unwrap();
    let edited = |old: &str, new: &str| {
        let header = String::from_utf8_lossy(&good[10..128]).replace(old, new);
        [&good[..10], header.as_bytes(), &good[128..]].concat()
    };
    let truncated = (1..good.len()).step_by(13).map(|len| (good[..len].to_vec(), "truncated"));
    for (bytes, cause) in truncated.chain([
        (vec![], "empty"),
        (b"1,2,3\n".into(), "not a .npy file"),
        (b"PK\x03\x04".into(), ".npz"),
        (b"\x1f\x8b\x08".into(), "gzip"),
        (b"\x93NUMPY\x04\x00".into(), "version 4"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff".into(), "limit of 64 KiB"),
        (good.repeat(2), "more than one array"),
        (edited("\n", "\r\n"), "copied as text"),
        (edited("u8", "f8"), "its dtype is \"<f8\""),
        (edited("'<u8'", "[(1)]"), "records"),
        (edited("(3,4,)", "(4,3,)"), "its shape is [4, 3], not [3, 4]"),
        (edited("(3,4,)", "(-3,4)"), "damaged 'shape'"),
        (edited("(3,4,)", "()    "), "0 dimensions"),
        (edited("shape", "shave"), "no 'shape'"),
    ]) {
        fs::write(&path, bytes).unwrap();
        on("shm").test(2, |world| {
            let mut array = world.array::<u64>([3, 4]).build()?;
            assert_refused(array.load(&path), &["bad.npy", cause]);
            assert_refused(array.load(directory.path()), &["not a regular file"]);
            assert_eq!(array.reduce(Max)?, Some(0));
            Ok(())
        });
    }
}

#[test]
fn a_type_that_only_numpy_knows_is_saved_under_its_name() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("complex.npy");
    on("shm").test(3, |world| {
        let [saved, mut loaded] = [(); 2].map(|()| world.array::<[f64; 2]>([5]).build().unwrap());
        saved.with(|mut local| local.for_each(|at, cell| *cell = [at[0] as f64, -1.0]))?;
        world.barrier()?;
        assert_refused(saved.save_as(&path, "c8"), &["c8"]);
        saved.save_as(&path, "c16")?;
        assert_refused(loaded.load_as(&path, "f16"), &["c16", "f16"]);
        loaded.load_as(&path, "c16")?;
        assert_eq!(loaded.get_indexed([4])?, [[4.0, -1.0]]);
        Ok(())
    });
}
