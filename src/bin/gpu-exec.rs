fn main() -> std::process::ExitCode {
    gpu_batch::run()
}
