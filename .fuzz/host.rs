//! What the fuzz targets share.

use gpu_core::model::Inventory;
use serde_json::Value;
use serde_json::json;

/// Two whole GPUs, one without memory of its own, two MIG instances and a lost device.
pub fn inventory() -> Inventory {
    let device = |index: Value, uuid: &str, parent: Option<&str>, total: Option<u64>| {
        let memory = total.map(|total| json!({"total": total, "reserved": 479, "used": 100}));
        json!({"index": index, "uuid": uuid, "name": "H100", "mig_parent": parent,
            "memory": memory, "exclusive": false, "processes": []})
    };
    let whole = |gpu: u32, total| {
        let uuid = format!("GPU-a{gpu}b1c2d3-1111-2222-3333-444444444444");
        device(json!({"gpu": gpu}), &uuid, None, total)
    };
    let part = |mig: u32| {
        device(json!({"gpu": 3, "mig": mig}), &format!("MIG-b{mig}"), Some("GPU-b"), Some(9984))
    };
    let devices = [whole(0, Some(81559)), whole(1, Some(81559)), whole(2, None), part(0), part(1)];
    let faults = [json!({"index": {"gpu": 4}, "disabled": false, "why": "lost"})];
    serde_json::from_value(json!({"devices": devices, "faults": faults}))
        .unwrap()
}
