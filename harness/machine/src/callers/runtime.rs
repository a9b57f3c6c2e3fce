//! Telling a language's runtime from a program's own code, by the names of files and functions.

/// Shared libraries that only pass a call on, without their versions.
#[rustfmt::skip]
const LIBRARIES: &[&str] = &[
    "libc", "libpthread", "librt", "libdl", "libgcc_s", "libstdc++", "libc++", "libc++abi",
    "liburing", "liburing-ffi", "libaio", "libasan", "libtsan", "libubsan",
];
/// The loaders, and Rust's standard library.
const LIBRARY_PREFIXES: &[&str] = &["ld-", "libstd-"];

/// Programs and libraries whose functions say nothing about the script that they run.
#[rustfmt::skip]
const INTERPRETERS: &[&str] = &[
    "sh", "ash", "bash", "dash", "zsh", "busybox", "awk", "gawk", "mawk", "python", "libpython",
    "perl", "libperl", "ruby", "libruby", "node", "libnode", "php", "lua", "liblua", "luajit",
    "libtcl", "libjvm", "libjava", "libnio", "beam",
];

/// Parts of the paths of standard headers and of Rust's standard library.
const SOURCE_FOLDERS: &[&str] = &["/include/c++/", "/lib/gcc/", "/lib/rustlib/src/"];
const SOURCE_ROOTS: &[&str] = &["/usr/include/", "/rustc/", "/rust/deps/"];

/// Where Cargo and Go keep the sources of a program's dependencies.
const DEPENDENCY_FOLDERS: &[&str] = &["/registry/src/", "/git/checkouts/", "/pkg/mod/"];

/// The namespaces of Rust's standard library. The first is that of C++ too.
const NAMESPACES: &[&str] = &["std::", "core::", "alloc::"];

#[rustfmt::skip]
const FUNCTION_PREFIXES: &[&str] = &[
    // C and C++, linked statically.
    "__libc_", "_IO_", "__gnu_cxx::", "__interceptor_", "___interceptor_", "__sanitizer",
    "io_uring_", "_io_uring_", "__io_uring_", "__sys_io_uring_",
    // Rust's crates of system calls.
    "rustix::", "nix::",
    // Go.
    "runtime.", "runtime/", "internal/", "syscall.", "golang.org/x/sys/", "os.", "io.", "io/",
    "bufio.", "bytes.", "strings.", "fmt.", "log.", "log/", "sync.", "encoding/", "compress/",
    "archive/", "text/",
];

/// Helpers of the libraries of Rust and C++ that are outside their namespaces.
const FUNCTIONS: &[&str] =
    &["__rust_try", "(anonymous namespace)::xwrite", "(anonymous namespace)::xwritev"];

/// The functions that start a program or a thread.
const ENTRY_POINTS: &[&str] = &["_start", "runtime.main", "runtime.goexit"];
const ENTRY_POINT_PREFIXES: &[&str] =
    &["std::rt::lang_start", "std::sys::backtrace::__rust_begin_short_backtrace"];

/// Whether a shared library, given by its file name, is all runtime.
pub fn is_library(name: &str) -> bool {
    name.contains(".so") && (LIBRARIES.contains(&stem(name)) || starts_with(name, LIBRARY_PREFIXES))
}

/// Whether a program or a library, given by its file name, runs scripts.
pub fn is_interpreter(name: &str) -> bool {
    INTERPRETERS.contains(&stem(name)) || name.contains(".cpython-")
}

/// Whether a source file belongs to a standard library.
pub fn is_source(path: &str) -> bool {
    starts_with(path, SOURCE_ROOTS) || SOURCE_FOLDERS.iter().any(|folder| path.contains(folder))
}

pub fn is_dependency(path: &str) -> bool {
    DEPENDENCY_FOLDERS.iter().any(|folder| path.contains(folder))
}

/// Whether a function, given by its readable name, belongs to a standard library.
pub fn is_function(name: &str) -> bool {
    is_in_standard_namespace(name)
        || starts_with(name, FUNCTION_PREFIXES)
        || FUNCTIONS.contains(&name)
}

/// Whether a function starts a program or a thread, so that none of the program's is beyond it.
pub fn is_entry_point(name: &str) -> bool {
    ENTRY_POINTS.contains(&name) || starts_with(name, ENTRY_POINT_PREFIXES)
}

/// Rust's `<Type as Trait>::method` is standard only if the type and the trait both are.
fn is_in_standard_namespace(name: &str) -> bool {
    let Some(inside) = name.strip_prefix('<') else {
        return starts_with(name, NAMESPACES);
    };
    let (implementer, implemented) = inside.rsplit_once(" as ").unzip();
    let implementer = implementer.unwrap_or_else(|| inside.split(">::").next().unwrap_or(inside));
    let implementer = implementer.trim_start_matches(['&', '<']).trim_start_matches("mut ");
    let implementer = implementer.trim_start_matches("dyn ");
    // A type with no path is a primitive or a parameter.
    (starts_with(implementer, NAMESPACES) || !implementer.contains("::"))
        && implemented.is_none_or(|name| starts_with(name, NAMESPACES))
}

/// A file's name without its version and extension: `libc` for `libc-2.31.so`.
fn stem(name: &str) -> &str {
    let before_dot = name.split('.').next().unwrap_or(name);
    before_dot.trim_end_matches(|c: char| c.is_ascii_digit() || c == '-')
}

fn starts_with(text: &str, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| text.starts_with(prefix))
}
