//! Writing a temporary file, which takes the old one's place only when all ranks have written it.

use std::{
    ffi::OsStr,
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::{
        ffi::OsStrExt,
        fs::{FileExt, PermissionsExt},
    },
    path::{self, Path, PathBuf},
};

use tempfile::NamedTempFile;
use transport_core::{Element, Error, Number, Result, record, runtime};

use super::{from_first, header, own_chunks};
use crate::{Array, array::coordinates::volume};

impl<T: Element> Array<T> {
    /// Writes the array to one NumPy file, on a file system that all members share. Collective.
    ///
    /// If it fails, it does so on all members, and any old file stays as it was. A job that is killed
    /// meanwhile leaves that too, and a hidden `.partial` file beside it.
    #[doc(alias("npy", "checkpoint"))]
    #[track_caller]
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()>
    where
        T: Number,
    {
        self.save_as(path, &header::code::<T>())
    }

    /// [`save`](Self::save) for elements that NumPy knows as `dtype`, such as `"c16"` for pairs of
    /// `f64`.
    #[track_caller]
    pub fn save_as(&self, path: impl AsRef<Path>, dtype: &str) -> Result<()> {
        let _call = record::enter_collective(self.team(), "save");
        runtime::check_may_wait()?;
        let (team, path, header) =
            (self.team(), path.as_ref(), header::encode(dtype, self.shape()));
        let known = header::check_code::<T>(dtype);
        let refuse = |error: io::Error| Error::Invalid(format!("cannot save {path:?}: {error}"));
        let agree = |vote| {
            runtime::agree(team, "save", format!("of {} to {path:?}", self.name()), vote, &mut [])
        };

        let created = (team.rank() == 0).then(|| Partial::create(path, &header)).transpose();
        let created = known.and(created.map_err(refuse));
        agree(created.as_ref().map(drop).map_err(Clone::clone))?;
        let partial = created?;
        let name = partial.as_ref().map(|it| it.file.path().as_os_str().as_bytes().to_vec());
        let name = from_first(team, name.unwrap_or_default())?;
        agree(self.write_chunks(OsStr::from_bytes(&name).as_ref(), header.len(), refuse))?;
        agree(partial.map_or(Ok(()), Partial::commit).map_err(refuse))
    }

    fn write_chunks(
        &self,
        path: &Path,
        start: usize,
        refuse: impl Fn(io::Error) -> Error,
    ) -> Result<()> {
        let (chunks, mut data) = (own_chunks::<T>(self.team(), self.shape())?, Vec::new());
        if chunks.is_empty() {
            return Ok(());
        }
        let unshared =
            |error| io::Error::other(format!("{error}; do all ranks share that directory?"));
        let file = File::options().write(true).open(path).map_err(|it| refuse(unshared(it)))?;
        for chunk in chunks {
            data.resize(volume(&chunk.rectangle), T::zeroed());
            self.read(&chunk.rectangle, &mut data)?;
            let offset = (start + chunk.skipped * size_of::<T>()) as u64;
            file.write_all_at(bytemuck::cast_slice(&data), offset).map_err(&refuse)?;
        }
        file.sync_data().map_err(refuse)
    }
}

/// Dropping it removes the file.
struct Partial {
    file: NamedTempFile,
    target: PathBuf,
    /// Those of the file that it replaces.
    permissions: Option<Permissions>,
}

impl Partial {
    fn create(path: &Path, header: &[u8]) -> io::Result<Self> {
        // A link stays, and what it points to is replaced.
        let target = fs::canonicalize(path).or_else(|_| path::absolute(path))?;
        let old = fs::metadata(&target).ok();
        if old.as_ref().is_some_and(|it| !it.is_file() || it.permissions().readonly()) {
            return Err(io::Error::other("it exists, and is not a writable regular file"));
        }
        let permissions = old.map(|it| it.permissions());
        let mut file = tempfile::Builder::new()
            .prefix(".npy-")
            .suffix(".partial")
            .permissions(permissions.clone().unwrap_or(Permissions::from_mode(0o666)))
            .tempfile_in(target.parent().unwrap_or(&target))?;
        file.write_all(header)?;
        // On a network file system, this write must not be held back and undo another host's.
        file.as_file().sync_data()?;
        Ok(Self { file, target, permissions })
    }

    fn commit(self) -> io::Result<()> {
        self.permissions.map_or(Ok(()), |it| self.file.as_file().set_permissions(it))?;
        self.file.persist(&self.target).map(drop).map_err(|error| error.error)
    }
}
