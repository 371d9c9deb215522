//! The few top-level values that unstall keeps. The others can hold user and host names.

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::Device;

#[derive(Default)]
pub(super) struct Facts {
    gpus: Vec<Gpu>,
    pub rank: Option<u32>,
    pub ranks: Option<u32>,
    /// What timestamps count from, in nanoseconds since 1970.
    pub base_time: i64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Gpu {
    id: u32,
    name: String,
    compute_major: u32,
    num_sms: u32,
    warp_size: u32,
    max_threads_per_multiprocessor: u32,
    regs_per_multiprocessor: u32,
    shared_mem_per_multiprocessor: u32,
}

#[derive(Deserialize)]
struct Job {
    rank: u32,
    world_size: Option<u32>,
}

impl Facts {
    pub(super) fn note(&mut self, key: &str, value: &RawValue) {
        match key {
            "deviceProperties" => self.gpus = serde_json::from_str(value.get()).unwrap_or_default(),
            "distributedInfo" => {
                let job: Option<Job> = serde_json::from_str(value.get()).ok();
                (self.rank, self.ranks) = job.map_or((None, None), |job| (Some(job.rank), job.world_size));
            }
            "baseTimeNanoseconds" => self.base_time = value.get().parse().unwrap_or(0),
            _ => {}
        }
    }

    pub(super) fn device(&self, id: u32) -> Device {
        // ROCm numbers a GPU's work by its agent, and CPUs are agents too. A machine's GPUs are nearly always alike.
        let Some(gpu) = self.gpus.iter().find(|gpu| gpu.id == id).or(self.gpus.first()) else {
            return Device { id, ..Device::default() };
        };
        let named = Device { id, name: gpu.name.clone(), ..Device::default() };
        // The model of a GPU's room is that of NVIDIA's.
        if gpu.warp_size != 32 {
            return named;
        }
        let warps_per_sm = gpu.max_threads_per_multiprocessor / 32;
        Device {
            sms: gpu.num_sms,
            warps_per_sm,
            // The trace does not say. GPUs with 64 warps an SM hold 32 blocks, and the others 16 or 24.
            blocks_per_sm: if warps_per_sm >= 64 { 32 } else { 16 },
            registers_per_sm: gpu.regs_per_multiprocessor,
            shared_bytes_per_sm: gpu.shared_mem_per_multiprocessor,
            compute_major: gpu.compute_major,
            ..named
        }
    }
}
