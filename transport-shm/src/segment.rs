//! Memory that one rank makes and others map, and the key that leads them to it.

use std::{
    ffi::OsStr,
    fs::File,
    io,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::Path,
};

use transport_core::{Error, Result};

use crate::sys::{Mapping, Named, Presence, padded};

/// Keeps the way to a segment open for peers.
pub(crate) struct Offer {
    named: Named,
    pub(crate) key: Vec<u8>,
}

impl Offer {
    /// Lets no further peer in, where the system allows that while the offer lives.
    pub(crate) fn hide(&mut self) -> Result<()> {
        self.named.hide().map_err(|error| Error::library("unlinking shared memory", error))
    }
}

/// Makes `len` zeroed bytes.
pub(crate) fn create(len: usize) -> Result<(Mapping, Offer)> {
    let len = padded(len);
    let attempt = || -> io::Result<_> {
        let named = Named::create(len)?;
        let inode = named.file.metadata()?.ino().to_le_bytes();
        let key = [&inode, named.path.as_os_str().as_bytes()].concat();
        Ok((Mapping::new(&named.file, len)?, Offer { named, key }))
    };
    attempt().map_err(|error| Error::library("allocating shared memory", error))
}

/// Maps the segment of `key`, which must have at least `least` bytes.
pub(crate) fn open(key: &[u8], least: usize) -> Result<(Mapping, Presence)> {
    let (inode, path) = key
        .split_first_chunk()
        .ok_or_else(|| Error::Protocol("a key to shared memory is malformed".into()))?;
    let path = Path::new(OsStr::from_bytes(path));
    let attempt = || -> io::Result<_> {
        let file = File::options().read(true).write(true).open(path)?;
        let found = file.metadata()?;
        let len = usize::try_from(found.len()).unwrap_or(0);
        // Its owner may have died, and another process have taken the number.
        if found.ino() != u64::from_le_bytes(*inode) || len < least {
            return Err(io::Error::other("it is not the file that was offered"));
        }
        Ok((Mapping::new(&file, len)?, Presence::new(path, file)?))
    };
    attempt().map_err(|error| {
        Error::library("mapping a peer's memory", format_args!("{}: {error}", path.display()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_segment_is_closed_to_other_users() {
        let (_mapping, offer) = create(100).unwrap();
        assert_eq!(offer.named.file.metadata().unwrap().mode() & 0o777, 0o600);
    }

    #[test]
    fn a_bad_key_maps_nothing() {
        let (_mapping, offer) = create(100).unwrap();
        assert!(open(&offer.key, 100).is_ok());
        assert!(open(&offer.key, 101).is_err());
        assert!((0..offer.key.len() - 4).all(|len| open(&offer.key[..len], 1).is_err()));
        let mut other_file = offer.key.clone();
        other_file[0] ^= 1;
        assert!(open(&other_file, 1).is_err());
    }

    #[test]
    fn presence_ends_with_the_offer() {
        let (_mapping, mut offer) = create(100).unwrap();
        let (_theirs, presence) = open(&offer.key, 1).unwrap();
        offer.hide().unwrap();
        assert!(presence.is_there());
        drop(offer);
        assert!(!presence.is_there());
    }
}
