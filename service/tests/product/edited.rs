//! Small traces after public bug reports. They are edited recordings, or have modelled timings.

use rayon::prelude::*;

use crate::support::*;

/// The trace, its status, its first finding's rule, a text in that finding, and the bounds of its saving in ms.
type Case = (&'static str, &'static str, &'static str, &'static str, Option<[i64; 2]>);

const CASES: &[Case] = &[
    ("item_on_gpu_1", "slow", "scalar-readback", ".item()", Some([140, 185])),
    ("upload_on_gpu_1", "slow", "blocking-copy", "non_blocking", None),
    ("device_properties", "slow", "slow-call", "cudaGetDeviceProperties", Some([180, 220])),
    ("pool_threshold", "slow", "slow-call", "release threshold", Some([200, 260])),
    ("graph_rebuilt", "slow", "slow-call", "cudaGraphInstantiate", None),
    ("pinned_each_step", "slow", "slow-call", "cudaHostAlloc", Some([160, 195])),
    ("set_device_per_launch", "slow", "slow-call", "cudaSetDevice", Some([62, 83])),
    ("pinning_blocks_launches", "slow", "slow-call", "holds a lock", Some([900, 1000])),
    ("compiled_while_serving", "slow", "late-compile", "triton", Some([3200, 3800])),
    ("page_faults", "slow", "page-migration", "cudaMemPrefetchAsync", None),
    ("slow_first_launches", "slow", "launch-bound", "CUDA graph", Some([15, 35])),
    ("many_small_copies", "slow", "launch-bound", "small copies", Some([13, 18])),
    ("expandable_segments", "slow", "allocator-sync", "empty_cache", None),
    ("ranks_share_one_gpu", "slow", "time-slicing", "MPS", None),
    ("lost_workers", "cannot-tell", "incomplete-capture", "5001", None),
    ("blocking_launch_hangs", "hung", "hung-kernel", "waits for a peer", None),
    ("wait_value", "hung", "hung-kernel", "cuStreamWaitValue32", None),
    ("sticky_702", "failed", "failed-call", "cudaErrorLaunchTimeout", None),
    ("forked_worker", "failed", "failed-call", "fork", None),
];

#[test]
fn each_gets_its_diagnosis() {
    CASES.par_iter().for_each(|&(name, status, rule, text, saving)| {
        let report = report(&recording_of("edited", name));
        let mut first = report["findings"][0].clone();
        first.as_object_mut().map(|finding| finding.remove("excerpt"));
        assert_eq!((&report["verdict"]["status"], &first["rule"]), (&status.into(), &rule.into()), "{name}");
        assert!(first.to_string().contains(text), "{name} lacks {text}");
        assert!(
            saving.is_none_or(|[low, high]| (low..=high).contains(&(int(&first["saving_ns"]) / 1_000_000))),
            "{name}: {first}"
        );
        assert!(
            items(&report["findings"]).iter().filter(|finding| finding["severity"] == "error").count() <= 1,
            "{name}"
        );
    });
}

#[test]
fn rare_long_pauses_are_not_blamed_on_the_sync_before_them() {
    let report = report(&recording_of("edited", "collector_pauses"));
    assert_eq!(alarms(&report), [""; 0]);
    assert!(report["verdict"]["text"].as_str().unwrap().starts_with("No fix found, but the GPU idles for 22%"));
    assert!(items(&report["findings"]).iter().any(|finding| finding["rule"] == "gpu-idle"));
    assert_eq!(report["steps"]["slow"], 4);
}

#[test]
fn kernels_that_overlap_in_one_stream_are_healthy() {
    assert_eq!(alarms(&report(&recording_of("edited", "overlap_in_one_stream"))), [""; 0]);
}

#[test]
fn an_import_that_lost_most_rows_cannot_tell() {
    let said = |text: &str| {
        format!(
            "INSERT INTO DIAGNOSTIC_EVENT SELECT * FROM DIAGNOSTIC_EVENT LIMIT 1; UPDATE DIAGNOSTIC_EVENT SET text = \
             '{text}' WHERE rowid = last_insert_rowid();"
        )
    };
    let edits = said("Error when processing events: Source ID=") + &said("Number of CUPTI events produced: 90000");
    assert_eq!(report(&Folder::new().edited("free_in_loop", &edits))["verdict"]["status"], "cannot-tell");
}

#[test]
fn an_unknown_call_that_takes_real_time_is_named() {
    let edit = "UPDATE StringIds SET value = 'cudaNewThing_v14000' WHERE value LIKE 'cudaMalloc_v%'";
    let report = report(&Folder::new().edited("free_in_loop", edit));
    assert!(report["lacks"].to_string().contains("cudaNewThing ("), "{}", report["lacks"]);
}
