//! The `unstall` command.

fn main() -> std::process::ExitCode {
    unstall::cli::main()
}
