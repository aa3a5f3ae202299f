//! The `jeheap` command.

fn main() -> std::process::ExitCode {
    jeheap::run(std::env::args_os())
}
