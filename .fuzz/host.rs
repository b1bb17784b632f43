//! What the fuzz targets share.

use gpu_core::config::Config;
use gpu_core::model::Inventory;
use gpu_core::site::Site;
use serde_json::{Value, json};
use std::fs::{self, File};
use std::path::{Path, PathBuf};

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
    serde_json::from_value(json!({"devices": devices, "faults": faults})).unwrap()
}

/// A folder that serves as the state folder, the history's folder and a log folder.
pub struct Scratch {
    pub folder: PathBuf,
    pub site: Site,
}

impl Scratch {
    pub fn new(name: &str) -> Self {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("target").join(name);
        let settings =
            format!("state_dir = {0:?}\nhistory_dir = {0:?}\ngetgpu_dir = {0:?}", folder);
        let site = Site::new(Config::parse("config.toml".as_ref(), &settings).unwrap());
        Self { folder, site }
    }

    /// A new file each time, since a file system may wait for the disk when an old one is emptied.
    pub fn replace(&self, name: &str) -> File {
        let path = self.folder.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let _ = fs::remove_file(&path);
        File::create(path).unwrap()
    }
}
