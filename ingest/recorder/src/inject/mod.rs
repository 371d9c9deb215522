//! What runs inside the program. The driver calls `InitializeInjection` as CUDA starts, and NVTX calls
//! `InitializeInjectionNvtx2` before its first range.

#![cfg_attr(not(injected), allow(dead_code, reason = "only the shared library exports the entry points"))]

mod activity;
mod calls;
mod cupti;
mod devices;
mod log;
mod native;
mod nvtx;
mod python;
mod recorder;
mod signature;
mod streams;
mod sys;
mod watch;

use std::ffi::c_int;

use crate::format::Trouble;

#[cfg_attr(injected, unsafe(export_name = "InitializeInjection"))]
extern "C" fn start_cuda() -> c_int {
    recorder::with(|recorder, _| match cupti::start(calls::callback) {
        Ok(cupti) => {
            activity::enable(recorder, cupti);
            signature::enable(cupti);
            watch::start(recorder, cupti);
        }
        Err(None) => recorder.complain(Trouble::NoCupti, b""),
        Err(Some(message)) => recorder.complain(Trouble::CuptiRefused, &message),
    });
    1
}

#[cfg_attr(injected, unsafe(export_name = "InitializeInjectionNvtx2"))]
extern "C" fn start_nvtx(tables: nvtx::GetExportTable) -> c_int {
    nvtx::attach(tables).is_some().into()
}
