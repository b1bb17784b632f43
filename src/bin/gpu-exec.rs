//! Rust's own start-up is left out. It would change the state that the command is to inherit, and
//! takes a thirtieth of a launch. `gpu_exec::entry` does the part of it that is needed.
#![no_main]

#[allow(unsafe_code)]
// SAFETY: this is the program's only `main`, and C lets it take no arguments.
#[unsafe(no_mangle)]
extern "C" fn main() -> std::ffi::c_int {
    gpu_batch::run().into()
}
