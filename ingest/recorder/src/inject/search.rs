//! Where to look for CUPTI. The first that is loaded takes the library's name for the whole process, so it must be the
//! one that the program would load later: PyTorch cannot be imported against an older CUPTI than its own.

use std::env::{args_os, current_exe, split_paths, var_os};
use std::path::{Path, PathBuf};

use super::sys;
use crate::{CUPTI_VARIABLE, SEARCH_VARIABLE};

const NAMES: [&str; 4] = ["libcupti.so.13", "libcupti.so.12", "libcupti.so.11.8", "libcupti.so"];
const PACKAGE_FOLDERS: [&str; 2] = ["site-packages", "dist-packages"];
const WHEELS: [&str; 2] = ["nvidia/cu13/lib", "nvidia/cuda_cupti/lib"];

fn is_named(path: &Path, prefix: &str) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(prefix.as_bytes()))
}

/// Where this process's Python has its packages, if it is one.
fn package_folders(loaded: &[PathBuf]) -> Vec<PathBuf> {
    let is_packages = |folder: &&Path| PACKAGE_FOLDERS.iter().any(|name| folder.ends_with(name));
    let mut folders: Vec<PathBuf> = split_paths(&var_os("PYTHONPATH").unwrap_or_default()).collect();
    folders.extend(loaded.iter().filter_map(|path| Some(path.ancestors().find(is_packages)?.to_owned())));
    // A virtual environment's interpreter is a link, so only the name that it was started by leads to its prefix.
    let programs = args_os().take(1).map(PathBuf::from).chain([sys::started_as()]).chain(current_exe());
    let prefixes =
        programs.filter(|path| is_named(path, "python")).filter_map(|path| Some(path.parent()?.parent()?.to_owned()));
    let of_user = |prefix: PathBuf| {
        let home = var_os("HOME").filter(|_| !prefix.join("pyvenv.cfg").exists());
        [prefix.join("lib"), prefix.join("local/lib")]
            .into_iter()
            .chain(home.map(|home| Path::new(&home).join(".local/lib")))
    };
    let libraries = prefixes.flat_map(of_user).filter_map(|folder| folder.read_dir().ok()).flatten().flatten();
    let pythons = libraries.map(|entry| entry.path()).filter(|path| is_named(path, "python3"));
    folders.extend(pythons.flat_map(|python| PACKAGE_FOLDERS.map(|name| python.join(name))));
    folders.dedup();
    folders
}

/// A process can hold only one CUPTI, so one that the program has loaded is the only choice.
pub fn candidates() -> Vec<PathBuf> {
    let loaded: Vec<PathBuf> = sys::binaries().into_iter().map(|binary| binary.path).collect();
    let own = loaded.iter().find(|path| is_named(path, "libcupti.so")).cloned();
    if let Some(only) = own.or_else(|| Some(var_os(CUPTI_VARIABLE)?.into())) {
        return vec![only];
    }
    let wheels = package_folders(&loaded).into_iter().flat_map(|folder| WHEELS.map(|wheel| folder.join(wheel)));
    let runtimes = loaded.iter().filter(|path| is_named(path, "libcudart")).filter_map(|path| path.parent());
    let search = var_os(SEARCH_VARIABLE).unwrap_or_default();
    // The empty folder stands for the loader's own path.
    let folders = wheels.chain(runtimes.map(Path::to_owned)).chain([PathBuf::new()]).chain(split_paths(&search));
    folders.flat_map(|folder| NAMES.map(|name| folder.join(name))).collect()
}
