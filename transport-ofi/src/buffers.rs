//! The contexts and bounce buffers of all operations, in one allocation that never moves.

use std::{
    alloc::{self, Layout},
    ffi::c_void,
    ptr::NonNull,
};

use libfabric_sys::fi_context2;

/// The size of a buffer and of the largest message: the most that `ofi_rxm` sends in one step.
pub(crate) const BUFFER: usize = 16 << 10;
/// The most bytes of a put, get or atomic operand that are worth copying through a buffer.
pub(crate) const SMALL: usize = 4 << 10;

/// The library owns a block from a post until its completion.
#[repr(C, align(64))]
struct Block {
    context: fi_context2,
    buffer: [u8; BUFFER],
}

/// Dropping this leaks the memory, because the library may still be using it.
pub(crate) struct Buffers {
    blocks: NonNull<Block>,
    layout: Layout,
}

impl Buffers {
    pub(crate) fn new(count: usize) -> Self {
        let layout = Layout::array::<Block>(count.max(1)).expect("the queues are short");
        // SAFETY: the layout is not empty.
        let blocks = NonNull::new(unsafe { alloc::alloc(layout) }.cast());
        Self { blocks: blocks.unwrap_or_else(|| alloc::handle_alloc_error(layout)), layout }
    }

    pub(crate) fn extent(&self) -> (*mut u8, usize) {
        (self.blocks.as_ptr().cast(), self.layout.size())
    }

    #[inline]
    pub(crate) fn context(&self, index: usize) -> *mut c_void {
        self.blocks.as_ptr().wrapping_add(index).cast()
    }

    #[inline]
    pub(crate) fn buffer(&self, index: usize) -> *mut u8 {
        self.context(index).wrapping_byte_add(std::mem::offset_of!(Block, buffer)).cast()
    }

    /// The block that a completion names, if it names one.
    #[inline]
    pub(crate) fn index(&self, context: *mut c_void) -> Option<usize> {
        let offset = context.addr().wrapping_sub(self.blocks.as_ptr().addr());
        (offset < self.layout.size()).then_some(offset / size_of::<Block>())
    }

    /// # Safety
    ///
    /// Nothing may use the blocks again.
    pub(crate) unsafe fn free(&mut self) {
        // SAFETY: `new` allocated them with this layout.
        unsafe { alloc::dealloc(self.blocks.as_ptr().cast(), self.layout) }
    }
}
