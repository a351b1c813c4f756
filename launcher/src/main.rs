fn main() -> std::process::ExitCode {
    rmpirun::run(std::env::args_os().skip(1).collect())
}
