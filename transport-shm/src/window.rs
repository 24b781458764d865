//! A region whose parts are all mapped.

use std::ptr::NonNull;

use transport_core::{
    Result,
    backend::{Reach, Window},
};

use crate::{
    segment::{self, Offer},
    sys::Mapping,
};

pub(crate) struct ShmWindow {
    mine: Mapping,
    me: usize,
    /// Until all have connected, so that a region holds no descriptor.
    offer: Option<Offer>,
    others: Vec<Mapping>,
}

impl ShmWindow {
    pub(crate) fn allocate(bytes: usize, me: usize) -> Result<Self> {
        let (mine, offer) = segment::create(bytes)?;
        Ok(Self { mine, me, offer: Some(offer), others: Vec::new() })
    }
}

// SAFETY: every mapping lasts as long as the window, and covers all that its owner allocated.
unsafe impl Window for ShmWindow {
    fn base(&self) -> NonNull<u8> {
        self.mine.start()
    }

    fn key(&self) -> Vec<u8> {
        self.offer.as_ref().map(|offer| offer.key.clone()).unwrap_or_default()
    }

    unsafe fn connect(&mut self, member: usize, key: &[u8]) -> Result<Reach> {
        if member == self.me {
            return Ok(Reach::new(Some(self.base()), false));
        }
        let (mapping, _) = segment::open(key, 1)?;
        let reach = Reach::new(Some(mapping.start()), false);
        self.others.push(mapping);
        Ok(reach)
    }

    fn connected(&mut self) -> Result<()> {
        self.offer.take().map_or(Ok(()), |mut offer| offer.hide())
    }
}
