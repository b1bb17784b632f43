fn main() -> std::process::ExitCode {
    gpu_ls::run().into()
}
