//! What NVML knows of this machine's GPUs. Its library is loaded when it is first asked.

use std::sync::LazyLock;

use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enum_wrappers::device::{Clock, TemperatureSensor};
use nvml_wrapper::{Device, Nvml};

static NVML: LazyLock<Option<Nvml>> = LazyLock::new(|| Nvml::init().ok());

#[derive(Clone)]
pub struct Gpu {
    pub index: u32,
    pub name: String,
    pub pids: Vec<u32>,
    /// For what percentage of the last moment it ran kernels, and used its memory.
    pub busy: Option<[u32; 2]>,
    pub clock_mhz: Option<u32>,
    pub celsius: Option<u32>,
    /// Why its clocks are held down.
    pub throttled: Vec<&'static str>,
}

fn read(index: u32, device: &Device) -> Gpu {
    let reasons = [
        (ThrottleReasons::SW_POWER_CAP, "its power limit"),
        (ThrottleReasons::SW_THERMAL_SLOWDOWN | ThrottleReasons::HW_THERMAL_SLOWDOWN, "heat"),
        (ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN, "the power supply"),
        (ThrottleReasons::HW_SLOWDOWN, "the hardware's own protection"),
        (ThrottleReasons::APPLICATIONS_CLOCKS_SETTING, "a setting of its clocks"),
    ];
    let active = device.current_throttle_reasons().unwrap_or(ThrottleReasons::empty());
    Gpu {
        index,
        name: unstall_ingest::printable(&device.name().unwrap_or_default()),
        pids: device.running_compute_processes().unwrap_or_default().iter().map(|process| process.pid).collect(),
        busy: device.utilization_rates().ok().map(|rates| [rates.gpu, rates.memory]),
        clock_mhz: device.clock_info(Clock::SM).ok(),
        celsius: device.temperature(TemperatureSensor::Gpu).ok(),
        throttled: reasons.into_iter().filter(|(flags, _)| active.intersects(*flags)).map(|(_, why)| why).collect(),
    }
}

/// None on a machine without NVML.
pub fn all() -> Option<Vec<Gpu>> {
    let nvml = NVML.as_ref()?;
    Some(
        (0..nvml.device_count().ok()?)
            .filter_map(|index| Some(read(index, &nvml.device_by_index(index).ok()?)))
            .collect(),
    )
}

/// Whether a process has a GPU's device file open.
pub fn is_used_by(pid: u32) -> bool {
    let mut files = std::fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    files
        .any(|file| file.path().read_link().is_ok_and(|target| target.to_string_lossy().starts_with("/dev/nvidia-uvm")))
}

/// The GPUs of a program whose processes that use any are `pids`, each with how many other processes it has. In a
/// container NVML has the host's process ids, and then every GPU that is in use may be the program's.
pub fn of(pids: &[u32]) -> Vec<(Gpu, usize)> {
    let mut gpus = all().filter(|_| !pids.is_empty()).unwrap_or_default();
    let own = |gpu: &Gpu| gpu.pids.iter().filter(|pid| pids.contains(pid)).count();
    let (is_known, is_only) = (gpus.iter().any(|gpu| own(gpu) > 0), gpus.len() == 1);
    gpus.retain(|gpu| if is_known { own(gpu) > 0 } else { is_only || !gpu.pids.is_empty() });
    let others = |gpu: &Gpu| gpu.pids.len().saturating_sub(if is_known { own(gpu) } else { pids.len() });
    gpus.into_iter().map(|gpu| (others(&gpu), gpu)).map(|(others, gpu)| (gpu, others)).collect()
}
