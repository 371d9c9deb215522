//! GPUs, and the streams on them.

use std::collections::HashMap;

use super::db::{Row, Select};
use super::ids::{StreamKey, pid};
use super::reader::Reader;
use crate::intern::Interner;
use crate::{Device, Stream, StreamKind};

/// Each fact under its present name and its name before 2021, then the ids by which a GPU is found.
const GPU: &[&str] = &[
    "name",
    "smCount|numMultiprocessors",
    "maxWarpsPerSm|maxWarpsPerMultiprocessor",
    "maxBlocksPerSm|maxBlocksPerMultiprocessor",
    "maxRegistersPerSm|maxRegistersPerMultiprocessor",
    "maxShmemPerSm|maxSharedMemoryPerMultiprocessor",
    "asyncEngines|numMemcpyEngines",
    "computeMajor|computeCapabilityMajor",
    "id|deviceId",
    "cuDevice|deviceId",
];

fn device(row: &Row) -> Device {
    Device {
        id: row.small(8),
        name: row.text(0).unwrap_or_default().into_owned(),
        sms: row.small(1),
        warps_per_sm: row.small(2),
        blocks_per_sm: row.small(3),
        registers_per_sm: row.small(4),
        shared_bytes_per_sm: row.small(5),
        copy_engines: row.small(6),
        compute_major: row.small(7),
    }
}

/// The machine's GPUs. A process numbers them in its own way.
struct Gpus {
    /// Each with its CUDA number, best described first.
    listed: Vec<(Device, Option<i64>)>,
    by_process: HashMap<(u32, u32), u32>,
}

impl Gpus {
    fn read(reader: &Reader) -> Self {
        let mut gpus = Self { listed: Vec::new(), by_process: HashMap::new() };
        for table in ["TARGET_INFO_CUDA_GPU", "TARGET_INFO_GPU"] {
            reader.db.each(Select::new(table, GPU), |row| gpus.listed.push((device(&row), row.int(9))));
        }
        // Windows also lists other makers' adapters, which have no SMs.
        gpus.listed.sort_by_key(|(device, _)| (device.sms == 0, device.id));
        reader.db.each(Select::new("TARGET_INFO_CUDA_DEVICE", &["pid", "cudaId", "gpuId"]), |row| {
            if row.int(2).is_some() {
                gpus.by_process.insert((row.small(0), row.small(1)), row.small(2));
            }
        });
        gpus
    }

    fn find(&self, stream: &StreamKey) -> Device {
        let by_id = |id: u32| self.listed.iter().find(|(device, _)| device.id == id);
        let mapped = self.by_process.get(&(pid(stream.process), stream.device)).copied();
        let found = match mapped {
            Some(id) => by_id(id),
            None => self
                .listed
                .iter()
                .find(|(_, number)| *number == Some(stream.device.into()))
                .or_else(|| by_id(stream.device)),
        };
        found.map_or_else(
            || Device { id: mapped.unwrap_or(stream.device), ..Device::default() },
            |(device, _)| device.clone(),
        )
    }
}

fn stream_kinds(reader: &Reader) -> HashMap<(u32, u32), StreamKind> {
    let mut kinds = HashMap::new();
    reader.db.each(Select::new("TARGET_INFO_CUDA_STREAM", &["processId", "streamId", "flag"]), |row| {
        let kind = match row.small(2) {
            1 => StreamKind::Blocking,
            2 => StreamKind::NonBlocking,
            3 => StreamKind::Default,
            _ => StreamKind::Unknown,
        };
        kinds.insert((row.small(0), row.small(1)), kind);
    });
    for table in ["TARGET_INFO_CUDA_NULL_STREAM", "TARGET_INFO_CUDA_CONTEXT_INFO"] {
        reader.db.each(Select::new(table, &["processId", "nullStreamId|streamId"]), |row| {
            kinds.insert((row.small(0), row.small(1)), StreamKind::Default);
        });
    }
    kinds
}

/// Describes the streams that rows mentioned, and the GPUs that they are on.
pub(super) fn read(reader: &Reader) -> (Vec<Stream>, Vec<Device>) {
    let (gpus, kinds) = (Gpus::read(reader), stream_kinds(reader));
    let (contexts, mut devices) = (Interner::default(), Vec::<Device>::new());
    let mut found = HashMap::new();
    let stream = |key: StreamKey| {
        let device = *found.entry((key.process, key.device)).or_insert_with(|| {
            let gpu = gpus.find(&key);
            devices.iter().position(|device| device.id == gpu.id).unwrap_or_else(|| {
                devices.push(gpu);
                devices.len() - 1
            })
        });
        Stream {
            process: reader.ids.process(key.process),
            context: contexts.index((key.process, key.context)),
            device: device as u32,
            id: key.id,
            kind: kinds.get(&(pid(key.process), key.id)).copied().unwrap_or(StreamKind::Unknown),
        }
    };
    (reader.ids.streams.keys().into_iter().map(stream).collect(), devices)
}
