fn main() -> std::process::ExitCode {
    gpu_idle::run().into()
}
