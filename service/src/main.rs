//! The `unstall` command.

/// The system allocator returns large blocks slowly and unevenly; this one keeps a replay's arrays for the next.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    unstall::cli::main()
}
