//! The Rust API, with ranks as threads.

mod clusters;
mod collectives;
mod failures;
mod messages;
#[path = "../../../scoll/tests/support/model.rs"]
mod model;
mod panics;
#[path = "../support/programs.rs"]
mod programs;
mod random;
mod requests;
mod sessions;
mod settings;
mod teams;

use std::sync::{Barrier, Mutex};

use scoll_runtime::{Config, Error, Result, Team};

/// Runs a job with the default settings, whatever the environment says.
fn job<R: Send>(size: usize, rank: impl Fn(Team) -> Result<R> + Sync) -> Vec<R> {
    Config::new().threads(size, rank).unwrap()
}

/// Shared memory's own algorithms, sends and receives in shared memory, and TCP.
fn paths() -> [Config; 3] {
    [("SCOLL_COLL", "shared,basic"), ("SCOLL_COLL", "tuned,basic"), ("SCOLL_TRANSPORT", "tcp")]
        .map(|(name, value)| Config::new().set(name, value))
}

/// Runs a job once with the shared memory's own algorithms, and on both kinds of link.
fn on_every_path(size: usize, rank: impl Fn(Team) -> Result<()> + Sync) {
    paths().iter().for_each(|config| drop(config.threads(size, &rank).unwrap()));
}

/// Runs a thread for each of `hosts`, which count as separate but are all on loopback. A thread
/// that panics has no result.
fn on_hosts<R: Send>(
    config: &Config,
    hosts: &[usize],
    rank: impl Fn(Team) -> Result<R> + Sync,
) -> Vec<Option<Result<R>>> {
    let (board, fence) = (Mutex::new(vec![Vec::new(); hosts.len()]), Barrier::new(hosts.len()));
    let run = |own: usize| {
        let config =
            config.clone().set("SCOLL_HOST", &hosts[own].to_string()).set("SCOLL_INTERFACE", "lo");
        rank(config.init_with(own, hosts.len(), |bytes| {
            fence.wait();
            board.lock().unwrap()[own] = bytes.to_vec();
            fence.wait();
            Ok(board.lock().unwrap().clone())
        })?)
    };
    std::thread::scope(|scope| {
        let threads = Vec::from_iter((0..hosts.len()).map(|own| scope.spawn(move || run(own))));
        threads.into_iter().map(|thread| thread.join().ok()).collect()
    })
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
