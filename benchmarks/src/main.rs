fn main() -> std::process::ExitCode {
    rmpi_bench::run()
}
