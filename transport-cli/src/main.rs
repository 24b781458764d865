//! The `transport` command.

fn main() -> std::process::ExitCode {
    transport_cli::main(&Vec::from_iter(std::env::args_os().skip(1))).into()
}
