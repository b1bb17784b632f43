fn main() -> std::process::ExitCode {
    gpu_exec::run()
}
