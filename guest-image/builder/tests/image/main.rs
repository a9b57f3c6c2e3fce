//! Tests of the public API, in one binary so that it is linked once.
//!
//! They need the Debian packages busybox-static, e2fsprogs, gcc, libc6-dev, git, redis-server,
//! python3-venv and postgresql. Without root they also need user namespaces.

mod cache;
mod kernel;
mod packages;
mod programs;
mod python;
mod rootfs;
mod sparse;
mod support;
