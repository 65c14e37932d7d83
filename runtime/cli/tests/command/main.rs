//! The `scoll` command, as a user runs it.

mod inspect;
mod mpiexec;
mod run;

use std::process::Command;

const SCOLL: &str = env!("CARGO_BIN_EXE_scoll");

/// The command with these words, and none of the caller's settings.
fn scoll(words: &str) -> Command {
    let mut command = Command::new(SCOLL);
    command
        .args(words.split_whitespace())
        .env_clear()
        .envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command
}

struct Outcome {
    status: i32,
    stdout: String,
    stderr: String,
}

fn outcome(command: &mut Command) -> Outcome {
    let output = command.output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Outcome { status: output.status.code().unwrap(), stdout, stderr }
}

#[track_caller]
fn succeeds(command: &mut Command) -> String {
    let outcome = outcome(command);
    assert_eq!(outcome.status, 0, "{}", outcome.stderr);
    outcome.stdout
}

#[track_caller]
fn fails(command: &mut Command, status: i32, message: &str) {
    let outcome = outcome(command);
    assert!(
        outcome.status == status && outcome.stderr.contains(message),
        "{}: {}",
        outcome.status,
        outcome.stderr
    );
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "{part:?} is not in:\n{text}"));
}
