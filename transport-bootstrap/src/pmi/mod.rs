//! PMI-1: lines of `name=value` words over a socket, as Flux RFC 13 describes them.

mod client;
mod line;
#[cfg(any(feature = "launch", test))]
mod server;
#[cfg(test)]
pub(crate) mod tests;

pub(crate) use client::Client;
#[cfg(feature = "launch")]
pub(crate) use {
    line::{Channel, Line},
    server::{Effect, Server},
};
