//! All of the machines that depends on the architecture: the emulated board, and reading a stack.

pub mod board;
pub mod elf;
pub mod machine_code;
pub mod unwind;
