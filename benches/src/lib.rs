//! Micro-benchmarks and application kernels for transport.
