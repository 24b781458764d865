//! The transport command: run, info, conform, bench and tune.
