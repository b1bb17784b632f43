fn main() -> std::process::ExitCode {
    gpu_ls::run(gpu_reap::mistakes_in).into()
}
