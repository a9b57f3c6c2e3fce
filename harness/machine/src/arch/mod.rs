//! All of the machines that is particular to x86-64: the emulated board, and reading a stack.

pub mod board;
pub mod elf;
pub mod machine_code;
pub mod unwind;
