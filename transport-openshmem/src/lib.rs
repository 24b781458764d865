//! OpenSHMEM 1.6, on the public API of transport. `install` builds it for C programs.
//!
//! `c/` has the typed routines. Each is a line or two that calls one of the untyped functions here,
//! which `c/runtime.h` declares. Their pointers are as valid as the specification requires of the
//! routine's, and that is the caller's promise throughout.

#![cfg(all(target_os = "linux", target_env = "gnu"))]

mod atomics;
mod collectives;
mod context;
mod environment;
mod heap;
mod library;
mod locks;
mod reductions;
mod routine;
mod segments;
mod sites;
mod statics;
mod teams;
mod transfers;
mod waits;
