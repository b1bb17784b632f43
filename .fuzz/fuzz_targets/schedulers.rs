//! The answers of squeue, `scontrol listpids`, qconf, qstat and an `exec:` source.
#![no_main]

use gpu_core::scheduler::{sge, slurm};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes);
    let _ = gpu_reap::parse_rows(bytes);
    let _ = slurm::parse_jobs(&text);
    let _ = slurm::parse_pids(&text);
    let job = serde_json::json!({"job_id": 1, "user_id": 1, "job_state": "RUNNING", "gres_detail": [text]});
    let _ = slurm::parse_jobs(&format!(r#"{{"jobs": [{job}]}}"#));
    let _ = sge::parse_resource(&text, "gpu");
    let resource = sge::parse_resource("gpu gpu INT <= YES YES 0 0", "gpu").unwrap();
    for job in sge::parse_jobs(&text, &resource).unwrap_or_default() {
        job.gpus(job.slots);
    }
});
