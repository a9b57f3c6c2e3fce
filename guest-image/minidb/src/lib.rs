//! minidb
