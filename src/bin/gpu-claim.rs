fn main() -> std::process::ExitCode {
    gpu_claim::run().into()
}
