//! Compiles this crate a second time, as the `cdylib` that `LIBRARY` holds. Cargo cannot yet depend on one.

use std::env::var_os;
use std::path::Path;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=src");
    let variable = |name: &str| var_os(name).expect("cargo sets it");
    let library = Path::new(&variable("OUT_DIR")).join("libunstall_recorder.so");
    if variable("CARGO_CFG_TARGET_OS") != "linux" {
        return std::fs::write(library, []).expect("the build folder can be written");
    }
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.args(["src/lib.rs", "--crate-name=unstall_recorder", "--crate-type=cdylib", "--edition=2024"]);
    rustc.args(["--cfg=injected", "--cap-lints=allow", "-Copt-level=3", "-Clto", "-Cstrip=symbols"]);
    // Its threads and callbacks outlive any dlclose.
    rustc.arg("-Clink-arg=-Wl,-z,nodelete").arg("--target").arg(variable("TARGET")).arg("-o").arg(library);
    rustc.args(var_os("RUSTC_LINKER").map(|linker| format!("-Clinker={}", linker.display())));
    assert!(rustc.status().expect("rustc runs").success(), "the recorder did not compile");
}
