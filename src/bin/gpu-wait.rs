fn main() -> std::process::ExitCode {
    gpu_wait::run().into()
}
