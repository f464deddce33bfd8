//! The commands that need no cluster.

mod mig;
mod mistakes;
mod resources;
mod values;

use std::process::Command;

use lab::assert_said;

/// The exit code, and all that was printed.
fn run(args: &[&str]) -> (i32, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_gpu-operator"));
    command.env_clear().env("PATH", lab::program("helm").unwrap().with_file_name(""));
    let output = command.args(args).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

/// Runs these words with a file of this content as the last argument. Gives the exit code and all that was printed,
/// with `FILE` for the file's path.
fn run_on(line: &str, content: impl AsRef<[u8]>) -> (i32, String) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, content).unwrap();
    let path = file.path().to_string_lossy();
    let (code, said) = run(&line.split(' ').chain([&*path]).collect::<Vec<_>>());
    (code, said.replace(&*path, "FILE"))
}

#[test]
fn each_shell_gets_completions() {
    for shell in ["bash", "zsh", "fish"] {
        assert_said(run(&["completions", shell]), 0, &["from-cluster", "kubeconfig"]);
    }
}

#[test]
fn the_kubectl_plugin_never_runs_the_operator() {
    let directory = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_gpu-operator"), directory.path().join("kubectl-gpu")).unwrap();
    let kubectl = |args: &[&str]| {
        let mut command = Command::new(lab::program("kubectl").unwrap());
        let output = command.env_clear().env("PATH", directory.path()).env("OPERATOR_NAMESPACE", "gpu").args(args);
        let output = output.output().unwrap();
        (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    };
    assert_said(kubectl(&["gpu"]), 2, &["Usage: kubectl gpu"]);
    assert_said(kubectl(&["gpu", "mig", "layouts", "a30"]), 0, &["4g.24gb"]);
}
