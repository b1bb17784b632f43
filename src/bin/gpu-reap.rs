fn main() -> std::process::ExitCode {
    gpu_reap::run().into()
}
