//! The `minidb` command, for running the engine outside a guest.

fn main() -> std::process::ExitCode {
    let args = std::env::args_os().skip(1);
    minidb::main(args.map(|arg| arg.to_string_lossy().into_owned()).collect())
}
