//! The answers of squeue, `scontrol listpids`, qconf, qstat and an `exec:` source.
#![no_main]

use gpu_core::scheduler::{sge, slurm};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes);
    let _ = gpu_reap::parse_rows(bytes);
    let _ = slurm::parse_jobs(&text);
    let _ = slurm::parse_pids(&text);
    let job = serde_json::json!({"job_id": 1, "user_id": 1, "job_state": "RUNNING", "gres_detail": [text, null]});
    let _ = slurm::parse_jobs(&format!(r#"{{"jobs": [{job}]}}"#));
    let _ = sge::parse_resource(&text, "gpu");
    let resource = sge::parse_resource("gpu gpu INT <= YES YES 0 0", "gpu").unwrap();
    let request = format!(
        r#"<job_info><queue_info><job_list><JB_job_number>1</JB_job_number><JB_owner>0</JB_owner>
        <slots>1</slots><hard_request name="gpu">{text}</hard_request></job_list></queue_info></job_info>"#
    );
    let _ = sge::parse_jobs(&request, &resource, None);
    let _ = sge::parse_jobs(&text, &resource, None);
});
