//! How the ranks of a transport job start and find each other.
