//! How jobs of C programs start and end.

use anyhow::Result;
use xshell::{Cmd, Shell, cmd};

use crate::{SOURCES, assert_passes, prefix, skip, workshop};

/// A shell in a folder that has `./launch`.
fn built() -> Result<(Shell, tempfile::TempDir)> {
    let (prefix, (sh, folder)) = (prefix(), workshop()?);
    cmd!(sh, "{prefix}/bin/mpicc -Wall -Wextra -Werror -pthread {SOURCES}/launch.c -o launch")
        .run()?;
    Ok((sh, folder))
}

/// A job that hangs fails its test.
fn mpiexec<'a>(sh: &'a Shell, words: &str) -> Cmd<'a> {
    sh.cmd(prefix().join("bin/mpiexec")).args(["-timeout", "120"]).args(words.split_whitespace())
}

#[track_caller]
fn assert_ends(job: Cmd<'_>, status: i32, texts: &[&str]) -> Result<()> {
    let output = job.ignore_status().output()?;
    let said = String::from_utf8([output.stdout, output.stderr].concat())?;
    assert_eq!(output.status.code(), Some(status), "{said}");
    texts.iter().for_each(|text| assert!(said.contains(text), "{text:?} is not in: {said}"));
    Ok(())
}

#[test]
fn start_up_fits_a_small_stack() -> Result<()> {
    let (sh, _folder) = built()?;
    assert_passes(mpiexec(&sh, "-n 2 ./launch small_stack 64"), 2)?;
    assert_passes(mpiexec(&sh, "-n 2 -x SCOLL_TRANSPORT=tcp ./launch small_stack 64"), 2)
}

#[test]
fn programs_share_a_job_and_know_their_numbers() -> Result<()> {
    let (sh, _folder) = built()?;
    assert_passes(mpiexec(&sh, "./launch application 0 : -n 2 ./launch application 1"), 3)
}

#[test]
fn ranks_may_have_pid_namespaces_of_their_own() -> Result<()> {
    let (sh, _folder) = built()?;
    if cmd!(sh, "unshare -pf --mount-proc true").quiet().ignore_stderr().run().is_err() {
        skip("ranks in PID namespaces, which need root");
        return Ok(());
    }
    assert_passes(mpiexec(&sh, "-n 3 unshare -pf --mount-proc ./launch"), 3)
}

#[test]
fn printed_lines_survive_a_crash() -> Result<()> {
    let (sh, _folder) = built()?;
    assert_ends(mpiexec(&sh, "-n 2 ./launch crash"), 137, &["words of 0", "words of 1"])
}

#[test]
fn an_abort_ends_the_job_whatever_is_in_its_way() -> Result<()> {
    let (sh, _folder) = built()?;
    for (code, status) in [(42, 42), (0, 0), (256, 1), (-1, 255)] {
        let job = mpiexec(&sh, "-n 2 sh -c").arg(format!("./launch abort {code}; sleep 600"));
        assert_ends(job, status, &["with no newline", "rank 1 aborted"])?;
    }
    assert_ends(mpiexec(&sh, "-n 2 ./launch locked"), 9, &["rank 1 aborted"])
}

#[test]
fn a_forked_child_does_not_keep_its_rank_alive() -> Result<()> {
    let (sh, _folder) = built()?;
    // The status is the class of MPI_ERR_PROC_ABORTED.
    ["shm", "tcp"].into_iter().try_for_each(|transport| {
        let job = mpiexec(&sh, "-n 2 ./launch fork").env("SCOLL_TRANSPORT", transport);
        assert_ends(job, 58, &["rank 1 died"])
    })
}
