//! One bare reading of every GPU: the least that a program asks of NVML to find an idle one, if it
//! remembers nothing. It is this same program, calling the library directly.
#![allow(unsafe_code)]

use crate::host::SELF;
use crate::rig::Rig;
use std::ffi::CStr;
use std::ffi::c_void;
use std::process::Command;

pub const FLAG: &str = "--read";

type Handle = *mut c_void;

pub fn command(rig: &Rig) -> Command {
    let mut command = rig.command(rig.path(SELF).to_str().unwrap());
    command.arg(FLAG);
    command
}

pub fn run() -> ! {
    // SAFETY: the name is a C string.
    let library = unsafe { libc::dlopen(c"libnvidia-ml.so.1".as_ptr(), libc::RTLD_LAZY) };
    assert!(!library.is_null(), "cannot load NVML");
    let find = |name: &CStr| {
        // SAFETY: `library` is open, and the name is a C string.
        let function = unsafe { libc::dlsym(library, name.as_ptr()) };
        assert!(!function.is_null(), "NVML has no {name:?}");
        function
    };
    macro_rules! call {
        ($name:literal $(, $argument:expr => $type:ty)*) => {
            // SAFETY: each use gives the types that nvml.h does, and buffers of the sizes it states.
            let code = unsafe {
                std::mem::transmute::<*mut c_void, extern "C" fn($($type),*) -> u32>(find($name))($($argument),*)
            };
            assert_eq!(code, 0, "{:?} failed", $name);
        };
    }

    let mut count = 0;
    call!(c"nvmlInit_v2");
    call!(c"nvmlDeviceGetCount_v2", &mut count => &mut u32);
    for index in 0..count {
        let mut gpu: Handle = std::ptr::null_mut();
        let (mut text, mut memory, mut rates) = ([0; 96], [0; 3], [0; 2]);
        // Each nvmlProcessInfo_t takes 24 bytes.
        let (mut room, mut processes) = (64, [[0; 3]; 64]);
        call!(c"nvmlDeviceGetHandleByIndex_v2", index => u32, &mut gpu => &mut Handle);
        call!(c"nvmlDeviceGetUUID", gpu => Handle, &mut text => &mut [u8; 96], 96 => u32);
        call!(c"nvmlDeviceGetName", gpu => Handle, &mut text => &mut [u8; 96], 96 => u32);
        call!(c"nvmlDeviceGetMemoryInfo", gpu => Handle, &mut memory => &mut [u64; 3]);
        call!(c"nvmlDeviceGetUtilizationRates", gpu => Handle, &mut rates => &mut [u32; 2]);
        call!(
            c"nvmlDeviceGetComputeRunningProcesses_v3",
            gpu => Handle, &mut room => &mut u32, &mut processes => &mut [[u64; 3]; 64]
        );
    }
    std::process::exit(0)
}
