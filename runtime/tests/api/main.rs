//! The Rust API, with ranks as threads.

mod collectives;
mod failures;
mod messages;
#[path = "../../../scoll/tests/support/model.rs"]
mod model;
mod requests;
mod settings;
mod teams;

use scoll_runtime::{Config, Error, Result, Team};

/// Runs a job with the default settings, whatever the environment says.
fn job<R: Send>(size: usize, rank: impl Fn(Team) -> Result<R> + Sync) -> Vec<R> {
    Config::new().threads(size, rank).unwrap()
}

/// Runs a job once on shared memory's own algorithms, and once on sends and receives.
fn on_both_paths(size: usize, rank: impl Fn(Team) -> Result<()> + Sync) {
    for components in ["shared,basic", "tuned,basic"] {
        Config::new().set("SCOLL_COLL", components).threads(size, &rank).unwrap();
    }
}

#[track_caller]
fn assert_says<T>(result: Result<T, Error>, text: &str) {
    let message = result.err().expect("it should fail").to_string();
    assert!(message.contains(text), "{message:?} lacks {text:?}");
}

#[test]
fn misuse_does_not_compile() {
    trybuild::TestCases::new().compile_fail("tests/ui/*.rs");
}
