//! What runs inside the program. The driver calls `InitializeInjection` as CUDA starts, and NVTX calls
//! the other two entry points before its first range.

#![cfg_attr(not(injected), allow(dead_code, reason = "only the shared library exports the entry points"))]

mod activity;
mod calls;
mod cupti;
mod devices;
mod log;
mod mapping;
mod native;
mod nvtx;
mod payloads;
mod profilers;
mod python;
mod recorder;
mod records;
mod ring;
mod search;
mod signature;
mod streams;
mod sys;
mod watch;

use std::ffi::c_int;

pub use log::Log;
pub use sys::now;

/// It can be called again in one process, as when MPI opens the driver by itself.
#[cfg_attr(injected, unsafe(export_name = "InitializeInjection"))]
extern "C" fn start_cuda() -> c_int {
    if cupti::get().is_none() {
        recorder::with(|recorder, _| match cupti::start(calls::callback) {
            Ok(cupti) => {
                // Only the times of a job's collectives show which rank waits for which.
                if recorder.is_asked_for_times() || crate::rank_among_several().is_some() {
                    activity::enable(recorder, cupti);
                } else {
                    activity::put_off(recorder);
                }
                signature::enable(cupti);
                watch::start(recorder, cupti);
            }
            Err((trouble, detail)) => recorder.complain(trouble, &detail),
        });
    }
    1
}

#[cfg_attr(injected, unsafe(export_name = "InitializeInjectionNvtx2"))]
extern "C" fn start_nvtx(tables: nvtx::GetExportTable) -> c_int {
    nvtx::attach(tables).is_some().into()
}

#[cfg_attr(injected, unsafe(export_name = "InitializeInjectionNvtxExtension"))]
extern "C" fn start_nvtx_extension(module: Option<&payloads::Module>) -> c_int {
    module.and_then(payloads::attach).is_some().into()
}
