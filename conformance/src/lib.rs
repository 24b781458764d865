//! The behaviour suite that every transport backend must pass.
