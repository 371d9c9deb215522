//! Loads traces, renders reports, and offers both as a command line and an HTTP service. It never analyses; a
//! renderer reads the report alone.
//!
//! Nothing here is a stable interface. The command line, the routes and the files that they write are.

#[cfg(target_os = "linux")]
mod attach;
mod batch;
pub mod cli;
mod files;
mod gpus;
mod http;
mod launcher;
pub mod load;
mod memory;
mod messages;
mod recorder;
pub mod render;
mod report_files;
#[cfg(target_os = "linux")]
mod sampler;
mod saved;
mod signals;
mod store;
mod values;
mod watch;
