//! The part of NVML's C interface that gpuutils calls, answering as nvml.h specifies.
//! Callers owe what nvml.h demands of them: each pointer is null or valid for its type.
#![allow(unsafe_code, non_snake_case)]

mod costs;
mod hosts;
mod other_calls;
pub mod scene;

use scene::{Fault, Gpu, List, Process, Scene};
use std::cell::Cell;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Instant;

// A library that is written in C does not make its caller load libgcc_s, so neither does this.
#[cfg(target_env = "gnu")]
#[link(name = "gcc_eh", kind = "static", modifiers = "-bundle")]
#[link(name = "gcc", kind = "static", modifiers = "-bundle")]
#[allow(clippy::duplicated_attributes)]
unsafe extern "C" {}

const UNINITIALIZED: u32 = 1;
const INVALID_ARGUMENT: u32 = 2;
const NOT_SUPPORTED: u32 = 3;
const NO_PERMISSION: u32 = 4;
const NOT_FOUND: u32 = 6;
const INSUFFICIENT_SIZE: u32 = 7;
const FUNCTION_NOT_FOUND: u32 = 13;
const GPU_IS_LOST: u32 = 15;
const ARGUMENT_VERSION_MISMATCH: u32 = 25;
const UNKNOWN: u32 = 999;

type Answer<T = ()> = Result<T, u32>;
type Out<'a, T> = Option<&'a mut T>;

static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| std::env::var_os("FAKE_NVML").unwrap().into());
static CALLS: LazyLock<Option<File>> =
    LazyLock::new(|| File::options().append(true).open(FOLDER.join("calls")).ok());
static INITS: AtomicU32 = AtomicU32::new(0);
/// Whether an init has opened the GPUs. After one with `NO_ATTACH` alone, there seem to be none.
static IS_ATTACHED: AtomicBool = AtomicBool::new(false);
static OUTGROWN: AtomicU32 = AtomicU32::new(0);

thread_local! {
    /// The name of the call that is being answered.
    static CALL: Cell<&'static str> = const { Cell::new("") };
}

fn scene() -> Arc<Scene> {
    static LOADED: Mutex<Option<(File, Arc<Scene>)>> = Mutex::new(None);
    let mut loaded = LOADED.lock().unwrap();
    loaded.take_if(|(file, _)| file.metadata().unwrap().nlink() == 0);
    let load = || {
        let file = File::open(FOLDER.join("scene.json")).unwrap();
        let scene = serde_json::from_str(&std::io::read_to_string(&file).unwrap()).unwrap();
        (file, Arc::new(scene))
    };
    loaded.get_or_insert_with(load).1.clone()
}

fn attached(scene: &Scene) -> &[Gpu] {
    if IS_ATTACHED.load(Relaxed) { &scene.gpus } else { &[] }
}

/// Logs a call, answers it, and takes as long as it costs. `named` has the GPU, if any, that each
/// argument names.
fn call(name: &'static str, named: &[Option<usize>], answer: impl FnOnce(&Scene) -> Answer) -> u32 {
    let began = Instant::now();
    CALL.set(name);
    if let Some(mut calls) = CALLS.as_ref() {
        let (parent, pid) = (std::os::unix::process::parent_id(), std::process::id());
        let gpus: String = named.iter().flatten().map(|gpu| format!(" {gpu}")).collect();
        let _ = calls.write_all(format!("{name} {parent} {pid}{gpus}\n").as_bytes());
    }
    if !name.starts_with("nvmlInit") && INITS.load(Relaxed) == 0 {
        return UNINITIALIZED;
    }
    let scene = scene();
    let code = answer(&scene).err().unwrap_or(0);
    if !scene.costs.is_free() {
        scene.costs.pay(&FOLDER, name, began);
    }
    code
}

/// An argument of a call, which may say which GPU the call concerns.
trait Argument {
    fn gpu_index(&self) -> Option<usize> {
        None
    }
}

impl Argument for u32 {}
impl Argument for i32 {}
impl<T> Argument for *mut T {}
impl<T> Argument for Out<'_, T> {}

impl Argument for Handle {
    fn gpu_index(&self) -> Option<usize> {
        Some(self.index())
    }
}

#[repr(transparent)]
struct GpuIndex(u32);

impl Argument for GpuIndex {
    fn gpu_index(&self) -> Option<usize> {
        Some(self.0 as usize)
    }
}

/// Exports each body as a C function that returns an `nvmlReturn_t`.
macro_rules! exports {
    ($(fn $name:ident($scene:pat_param $(, $argument:ident: $type:ty)*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name($($argument: $type),*) -> u32 {
            call(stringify!($name), &[$($argument.gpu_index()),*], |$scene: &Scene| $body)
        }
    )*};
}

/// An `nvmlDevice_t`: the GPU's index plus one, and above it the MIG slot plus one.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
struct Handle(usize);

impl Handle {
    fn index(self) -> usize {
        (self.0 & 0xffff).wrapping_sub(1)
    }

    fn slot(self) -> Option<usize> {
        (self.0 >> 16).checked_sub(1)
    }

    fn gpu(self, scene: &Scene) -> Answer<&Gpu> {
        let gpu = attached(scene).get(self.index()).ok_or(INVALID_ARGUMENT)?;
        if let Some((_, code)) = gpu.failing.iter().find(|(part, _)| CALL.get().contains(part)) {
            return Err(*code);
        }
        if gpu.fault == Some(Fault::Hangs) {
            hang_while(|scene| scene.gpus[self.index()].fault == Some(Fault::Hangs));
        }
        match (gpu.fault, self.slot()) {
            (Some(Fault::Lost), _) => Err(GPU_IS_LOST),
            (Some(Fault::Forbidden), _) => Err(NO_PERMISSION),
            (Some(Fault::Crashes), _) => std::process::abort(),
            (_, None) => Ok(gpu),
            (_, Some(slot)) => gpu
                .mig
                .iter()
                .flatten()
                .nth(slot)
                .ok_or(INVALID_ARGUMENT)?
                .as_ref()
                .ok_or(NOT_FOUND),
        }
    }

    fn whole_gpu(self, scene: &Scene) -> Answer<&Gpu> {
        self.gpu(scene)
            .and_then(|gpu| if self.slot().is_some() { Err(NOT_SUPPORTED) } else { Ok(gpu) })
    }

    /// Each process with whether it is listed. With MIG on, only the instances answer an ordinary user.
    fn processes(self, scene: &Scene, with_jobs: bool) -> Answer<Vec<(Process, bool)>> {
        let gpu = Some(self.gpu(scene)?).filter(|gpu| gpu.mig.is_none()).ok_or(NO_PERMISSION)?;
        let name =
            self.slot().map_or(self.index().to_string(), |slot| format!("{}:{slot}", self.index()));
        let mut processes: Vec<_> = gpu.processes.iter().map(|process| (*process, true)).collect();
        if with_jobs {
            processes.extend(scene::jobs(&FOLDER, &name, scene.linger));
        }
        Ok(processes)
    }

    /// A MIG device's GPU instance and compute instance.
    fn instance(self, scene: &Scene) -> Answer<[u32; 2]> {
        let slot = self.slot().ok_or(NOT_SUPPORTED)?;
        Ok(self.gpu(scene)?.instance.unwrap_or([100 + slot as u32, 0]))
    }

    /// The devices that have this one's memory, itself among them.
    fn pool(self, scene: &Scene) -> Vec<Self> {
        let Ok([own, _]) = self.instance(scene) else { return vec![self] };
        let slots = 0..scene.gpus[self.index()].mig.as_ref().map_or(0, Vec::len);
        let devices = slots.map(|slot| Self((self.index() + 1) | (slot + 1) << 16));
        devices.filter(|device| device.instance(scene).is_ok_and(|[its, _]| its == own)).collect()
    }

    /// Total, reserved and used bytes.
    fn memory(self, scene: &Scene) -> Answer<[u64; 3]> {
        let gpu = self.gpu(scene)?;
        let mut processes: Vec<Process> = Vec::new();
        for device in self.pool(scene) {
            processes
                .extend(device.processes(scene, true)?.into_iter().map(|(process, _)| process));
        }
        processes.sort_by_key(|process| process.pid);
        processes.dedup_by_key(|process| process.pid);
        let used = gpu.hidden_mib + processes.iter().filter_map(|process| process.mib).sum::<u64>();
        let total = gpu.total_mib.ok_or(NOT_SUPPORTED)?;
        Ok([total, gpu.reserved_mib, used.min(total - gpu.reserved_mib)].map(|mib| mib << 20))
    }
}

#[repr(C)]
struct MemoryV2 {
    version: u32,
    bytes: [u64; 4],
}

#[repr(C)]
struct ProcessInfo {
    pid: u32,
    bytes: u64,
    instances: [u32; 2],
}

#[repr(C)]
struct ProcessInfoV1 {
    pid: u32,
    bytes: u64,
}

impl From<ProcessInfo> for ProcessInfoV1 {
    fn from(info: ProcessInfo) -> Self {
        Self { pid: info.pid, bytes: info.bytes }
    }
}

#[repr(C)]
struct PciInfo {
    old_bus_id: [u8; 16],
    numbers: [u32; 5],
    bus_id: [u8; 32],
}

#[repr(C)]
struct FieldValue {
    field: u32,
    scope: u32,
    times: [i64; 2],
    kind: u32,
    answer: u32,
    value: u64,
}

/// Returns only once the scene no longer `hangs`, as a call does when a stall ends.
fn hang_while(hangs: impl Fn(&Scene) -> bool) {
    while hangs(&scene()) {
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
}

fn put<T>(out: Out<T>, value: T) -> Answer {
    *out.ok_or(INVALID_ARGUMENT)? = value;
    Ok(())
}

fn put_all<T>(buffer: *mut T, room: u32, values: Vec<T>) -> Answer {
    if values.len() > room as usize {
        return Err(INSUFFICIENT_SIZE);
    }
    if buffer.is_null() && !values.is_empty() {
        return Err(INVALID_ARGUMENT);
    }
    for (offset, value) in values.into_iter().enumerate() {
        // SAFETY: the caller promises `room` elements at `buffer`, and there are no more values.
        unsafe { buffer.add(offset).write(value) };
    }
    Ok(())
}

fn put_text(buffer: *mut u8, room: u32, text: &str) -> Answer {
    put_all(buffer, room, text.bytes().chain([0]).collect())
}

fn list<T: From<ProcessInfo>>(
    scene: &Scene,
    device: Handle,
    which: List,
    count: Out<u32>,
    buffer: *mut T,
) -> Answer {
    if device.gpu(scene)?.fault == Some(Fault::NoProcessList) {
        return Err(UNKNOWN);
    }
    let info = |process: Process| ProcessInfo {
        pid: process.pid,
        bytes: process.mib.map_or(u64::MAX, |mib| mib << 20),
        instances: [u32::MAX; 2],
    };
    let processes = device.processes(scene, which == List::Compute)?.into_iter();
    let listed = processes.filter(|(process, listed)| *listed && process.list == which);
    let entries = listed.flat_map(|(process, _)| scene.listing.entries(process, scene));
    let infos: Vec<_> = entries.map(|process| info(process).into()).collect();
    let room = std::mem::replace(count.ok_or(INVALID_ARGUMENT)?, infos.len() as u32);
    if room > 0 && OUTGROWN.fetch_add(1, Relaxed) < scene.growing_lists {
        return Err(INSUFFICIENT_SIZE);
    }
    put_all(buffer, room, infos)
}

/// Missing before 510, and until 535.104 not safe to call with today's struct.
fn list_v3(
    scene: &Scene,
    device: Handle,
    which: List,
    count: Out<u32>,
    buffer: *mut ProcessInfo,
) -> Answer {
    if scene.driver_before([535, 104]) {
        Err(FUNCTION_NOT_FOUND)
    } else {
        list(scene, device, which, count, buffer)
    }
}

fn init(scene: &Scene, flags: u32) -> Answer {
    const NO_ATTACH: u32 = 2;
    hang_while(|scene| scene.init_hangs);
    if scene.init != 0 {
        return Err(scene.init);
    }
    if flags & NO_ATTACH == 0 && !IS_ATTACHED.swap(true, Relaxed) {
        scene.costs.pay_to_open(&FOLDER, scene.gpus.len());
    }
    INITS.fetch_add(1, Relaxed);
    Ok(())
}

exports! {
    fn nvmlInit_v2(scene) { init(scene, 0) }
    fn nvmlInitWithFlags(scene, flags: u32) { init(scene, flags) }
    fn nvmlShutdown(_) {
        if INITS.fetch_sub(1, Relaxed) == 1 {
            IS_ATTACHED.store(false, Relaxed);
        }
        Ok(())
    }
    fn nvmlSystemGetDriverVersion(scene, buffer: *mut u8, room: u32) { put_text(buffer, room, &scene.driver) }
    fn nvmlDeviceGetCount_v2(scene, count: Out<u32>) { put(count, attached(scene).len() as u32) }
    fn nvmlDeviceGetHandleByIndex_v2(scene, index: GpuIndex, out: Out<Handle>) {
        let handle = Handle(index.0 as usize + 1);
        handle.whole_gpu(scene).and_then(|_| put(out, handle))
    }
    fn nvmlDeviceGetUUID(scene, device: Handle, buffer: *mut u8, room: u32) {
        put_text(buffer, room, &device.gpu(scene)?.uuid)
    }
    fn nvmlDeviceGetName(scene, device: Handle, buffer: *mut u8, room: u32) {
        let gpu = device.gpu(scene)?;
        put_all(buffer, room, [gpu.raw_name.as_deref().unwrap_or(gpu.name.as_bytes()), &[0]].concat())
    }
    fn nvmlDeviceGetPciInfo_v3(scene, device: Handle, out: Out<PciInfo>) {
        // No real host has this domain, so its sysfs says nothing of these GPUs.
        let (domain, bus) = (0xFA4E, 0x1A + device.index() as u32);
        device.whole_gpu(scene)?;
        let mut info = PciInfo { old_bus_id: [0; 16], numbers: [domain, bus, 0, 0, 0], bus_id: [0; 32] };
        put_text(info.bus_id.as_mut_ptr(), 32, &format!("{domain:08X}:{bus:02X}:00.0"))?;
        put(out, info)
    }
    fn nvmlDeviceGetNumaNodeId(scene, device: Handle, out: Out<u32>) {
        if scene.driver_before([550, 0]) {
            return Err(FUNCTION_NOT_FOUND);
        }
        put(out, device.whole_gpu(scene)?.numa_node.ok_or(NOT_SUPPORTED)?)
    }
    fn nvmlDeviceGetGpuInstanceId(scene, device: Handle, out: Out<u32>) {
        put(out, device.instance(scene)?[0])
    }
    fn nvmlDeviceGetComputeInstanceId(scene, device: Handle, out: Out<u32>) {
        put(out, device.instance(scene)?[1])
    }
    fn nvmlDeviceGetComputeRunningProcesses(scene, device: Handle, count: Out<u32>, out: *mut ProcessInfoV1) {
        list(scene, device, List::Compute, count, out)
    }
    fn nvmlDeviceGetGraphicsRunningProcesses(scene, device: Handle, count: Out<u32>, out: *mut ProcessInfoV1) {
        list(scene, device, List::Graphics, count, out)
    }
    fn nvmlDeviceGetMPSComputeRunningProcesses(scene, device: Handle, count: Out<u32>, out: *mut ProcessInfoV1) {
        list(scene, device, List::Mps, count, out)
    }
    fn nvmlDeviceGetMemoryInfo(scene, device: Handle, out: Out<[u64; 3]>) {
        let [total, reserved, used] = device.memory(scene)?;
        put(out, [total, total - reserved - used, reserved + used])
    }
    fn nvmlDeviceGetMemoryInfo_v2(scene, device: Handle, out: Out<MemoryV2>) {
        if scene.driver_before([510, 0]) {
            return Err(FUNCTION_NOT_FOUND);
        }
        let out = out.ok_or(INVALID_ARGUMENT)?;
        if out.version != 0x0200_0028 {
            return Err(ARGUMENT_VERSION_MISMATCH);
        }
        let [total, reserved, used] = device.memory(scene)?;
        put(Some(&mut out.bytes), [total, reserved, total - reserved - used, used])
    }
    fn nvmlDeviceGetUtilizationRates(scene, device: Handle, out: Out<[u32; 2]>) {
        let gpu = Some(device.whole_gpu(scene)?).filter(|gpu| gpu.mig.is_none());
        put(out, [gpu.ok_or(NOT_SUPPORTED)?.utilization, 0])
    }
    fn nvmlDeviceGetComputeMode(scene, device: Handle, out: Out<u32>) {
        put(out, device.whole_gpu(scene)?.compute_mode)
    }
    fn nvmlDeviceGetPersistenceMode(scene, device: Handle, out: Out<u32>) {
        put(out, (!device.whole_gpu(scene)?.lacks_persistence).into())
    }
    fn nvmlDeviceGetMinorNumber(scene, device: Handle, out: Out<u32>) {
        device.whole_gpu(scene).and_then(|_| put(out, device.index() as u32))
    }
    fn nvmlDeviceGetFieldValues(scene, device: Handle, count: i32, fields: *mut FieldValue) {
        const RECOVERY_ACTION: u32 = 230;
        const UNSIGNED_INT: u32 = 1;
        let gpu = device.whole_gpu(scene)?;
        // SAFETY: the caller promises `count` elements at `fields`.
        for field in unsafe { std::slice::from_raw_parts_mut(fields, count as usize) } {
            let known = field.field == RECOVERY_ACTION && !scene.driver_before([565, 0]);
            field.answer = if known { 0 } else { NOT_SUPPORTED };
            (field.kind, field.value) = (UNSIGNED_INT, gpu.recovery_action.into());
        }
        Ok(())
    }
    fn nvmlDeviceGetRemappedRows(
        scene, device: Handle, corrected: Out<u32>, uncorrected: Out<u32>, pending: Out<u32>, failed: Out<u32>
    ) {
        let state = device.whole_gpu(scene)?.remapping.ok_or(NOT_SUPPORTED)?;
        put(corrected, 0).and(put(uncorrected, state.rows))?;
        put(pending, state.pending.into()).and(put(failed, state.failed.into()))
    }
    fn nvmlDeviceGetRetiredPagesPendingStatus(scene, device: Handle, out: Out<u32>) {
        let gpu = Some(device.whole_gpu(scene)?).filter(|gpu| gpu.remapping.is_none());
        put(out, gpu.ok_or(NOT_SUPPORTED)?.pages_pending_retirement.into())
    }
    fn nvmlDeviceGetMigMode(scene, device: Handle, current: Out<u32>, pending: Out<u32>) {
        device.whole_gpu(scene)?.mig.as_ref().ok_or(NOT_SUPPORTED)?;
        put(current, 1).and(put(pending, 1))
    }
    fn nvmlDeviceGetMaxMigDeviceCount(scene, device: Handle, out: Out<u32>) {
        put(out, device.whole_gpu(scene)?.mig.as_ref().map_or(0, Vec::len) as u32)
    }
    fn nvmlDeviceGetMigDeviceHandleByIndex(scene, device: Handle, slot: u32, out: Out<Handle>) {
        let instance = Handle(device.0 | (slot as usize + 1) << 16);
        instance.gpu(scene).and_then(|_| put(out, instance))
    }
    fn nvmlDeviceGetP2PStatus(scene, a: Handle, b: Handle, capability: u32, out: Out<u32>) {
        const NVLINK: u32 = 2;
        const STATUS_NOT_SUPPORTED: u32 = 5;
        a.whole_gpu(scene).and(b.whole_gpu(scene))?;
        let pairs = [(a.index(), b.index()), (b.index(), a.index())];
        let linked = capability != NVLINK || pairs.iter().any(|pair| scene.nvlinks.contains(pair));
        put(out, if linked { 0 } else { STATUS_NOT_SUPPORTED })
    }
    fn nvmlDeviceGetTopologyCommonAncestor(scene, a: Handle, b: Handle, out: Out<u32>) {
        const SINGLE: u32 = 10;
        const SYSTEM: u32 = 50;
        let near = a.whole_gpu(scene)?.pcie_switch == b.whole_gpu(scene)?.pcie_switch;
        put(out, if near { SINGLE } else { SYSTEM })
    }
    fn nvmlDeviceGetComputeRunningProcesses_v2(scene, device: Handle, count: Out<u32>, out: *mut ProcessInfo) {
        list(scene, device, List::Compute, count, out)
    }
    fn nvmlDeviceGetComputeRunningProcesses_v3(scene, device: Handle, count: Out<u32>, out: *mut ProcessInfo) {
        list_v3(scene, device, List::Compute, count, out)
    }
    fn nvmlDeviceGetGraphicsRunningProcesses_v2(scene, device: Handle, count: Out<u32>, out: *mut ProcessInfo) {
        list(scene, device, List::Graphics, count, out)
    }
    fn nvmlDeviceGetGraphicsRunningProcesses_v3(scene, device: Handle, count: Out<u32>, out: *mut ProcessInfo) {
        list_v3(scene, device, List::Graphics, count, out)
    }
    fn nvmlDeviceGetMPSComputeRunningProcesses_v2(scene, device: Handle, count: Out<u32>, out: *mut ProcessInfo) {
        list(scene, device, List::Mps, count, out)
    }
    fn nvmlDeviceGetMPSComputeRunningProcesses_v3(scene, device: Handle, count: Out<u32>, out: *mut ProcessInfo) {
        list_v3(scene, device, List::Mps, count, out)
    }
}
