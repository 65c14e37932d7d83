//! One program for all targets. `FUZZ_TARGET` names the one to run.
#![no_main]

use std::sync::LazyLock;

use scoll_runtime::fuzz;

static TARGET: LazyLock<fn(&[u8])> =
    LazyLock::new(|| match std::env::var("FUZZ_TARGET").as_deref() {
        Ok("wire") => fuzz::wire,
        Ok("handshake") => fuzz::handshake,
        Ok("launcher") => fuzz::launcher,
        Ok("settings") => fuzz::settings,
        other => panic!("FUZZ_TARGET is {other:?}"),
    });

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| TARGET(bytes));
