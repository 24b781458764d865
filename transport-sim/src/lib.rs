//! A simulated network for transport, with virtual time and a seed.
