//! Workloads on remote calls and distributed arrays. `peers/applications.c` has the same in C.

mod rates;
mod sort;
mod stencil;
mod text;
mod word_count;
mod word_table;

pub(crate) use rates::{push_rate, rpc_rate};
pub(crate) use sort::sort;
pub(crate) use stencil::stencil;
pub(crate) use word_count::word_count;
