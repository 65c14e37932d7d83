//! OpenSHMEM programs, built with `oshcc` and run with `oshrun`.

use anyhow::Result;
use xshell::cmd;

use crate::{SOURCES, assert_passes, prefix, workshop};

#[test]
fn a_program_runs_alone_or_beside_mpi_and_its_mistakes_are_named() -> Result<()> {
    let (prefix, (sh, _folder)) = (prefix(), workshop()?);
    cmd!(sh, "{prefix}/bin/oshcc -O1 -Wall -Wextra -Werror -pthread {SOURCES}/shmem.c -o program")
        .run()?;
    sh.set_var("SHMEM_SYMMETRIC_SIZE", "1m");
    let job =
        |pes: usize| cmd!(sh, "{prefix}/bin/oshrun -np").arg(pes.to_string()).arg("./program");
    for (pes, transport, size) in
        [(1, "", "1024kk"), (2, "", " 1 MiB"), (5, "", ".0009765625G"), (3, "tcp", "1048576")]
    {
        let job = || {
            job(pes)
                .env("SCOLL_TRANSPORT", transport)
                .env("SHMEM_SYMMETRIC_SIZE", size)
                .ignore_stderr()
        };
        assert_passes(job(), pes).and(assert_passes(job().env("THREADS", "1"), pes))?;
    }
    for order in [["0", "0"], ["0", "1"], ["1", "0"], ["1", "1"]] {
        assert_passes(job(3).arg("mpi").args(order), 3)?;
    }

    for (transport, status) in [("shm", 0), ("shm", 7), ("tcp", 0)] {
        let output = job(3)
            .args(["exit", &status.to_string()])
            .env("SCOLL_TRANSPORT", transport)
            .ignore_status()
            .output()?;
        let lines = output.stdout.iter().filter(|&&byte| byte == b'\n').count();
        assert_eq!((output.status.code(), lines), (Some(status), 3), "{output:?}");
    }

    let mistakes = [
        ("early", "Error in shmem_barrier_all: it was called before shmem_init"),
        ("set", "the set of 2 PEs from PE 1, 1 apart, ends at PE 2"),
        ("root", "root 2 is out of range"),
        ("sync", "pSync, at 0x0, is not symmetric"),
        ("stack", "is not symmetric: use memory from shmem_malloc"),
        ("long", "it needs 2097152 bytes, and there are 1048576"),
        ("pe", "there is no PE 2"),
        ("align", "not aligned"),
        ("free", "not that of a block"),
        ("differ", "PE 1 called allreduce(2 x i64, sum)"),
        ("die", "rank 1 died"),
    ];
    let jobs = mistakes.map(|(mistake, message)| (job(2).arg(mistake), message));
    let unreadable = (job(2).env("SHMEM_SYMMETRIC_SIZE", "big"), "SHMEM_SYMMETRIC_SIZE=big");
    for (job, message) in jobs.into_iter().chain([unreadable]) {
        let output = job.ignore_status().output()?;
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && said.contains(message), "{message}: {output:?}");
    }
    Ok(())
}

#[test]
fn a_cxx_program_keeps_its_threads_writes_and_its_buffered_output() -> Result<()> {
    let (prefix, (sh, _folder)) = (prefix(), workshop()?);
    if cmd!(sh, "c++ --version").read().is_err() {
        crate::skip("an OpenSHMEM program in C++, with no c++");
        return Ok(());
    }
    cmd!(sh, "{prefix}/bin/oshc++ -Wall -Werror -pthread {SOURCES}/shmem_runtime.cpp").run()?;
    for transport in ["shm", "tcp"] {
        let job =
            || cmd!(sh, "{prefix}/bin/oshrun -np 2 ./a.out").env("SCOLL_TRANSPORT", transport);
        assert_passes(job(), 2)?;
        let output = job().arg("exit").ignore_status().output()?;
        let mut lines = Vec::from_iter(str::from_utf8(&output.stdout)?.lines());
        lines.sort_unstable();
        assert_eq!(lines, ["handler", "stream 0", "stream 1"], "{output:?}");
        assert_eq!((output.status.code(), &*sh.read_file("diary")?), (Some(5), "file\n"));
    }
    Ok(())
}

#[test]
fn the_library_has_all_that_the_headers_declare_in_old_c_and_in_cxx() -> Result<()> {
    let (prefix, (sh, _folder)) = (prefix(), workshop()?);
    let declared = sh.read_file(prefix.join("include/shmem.h"))?
        + &sh.read_file(prefix.join("include/pshmem.h"))?;
    let prototypes =
        declared.lines().filter(|line| line.ends_with(");") && !line.contains("scoll_shmem_"));
    let names = Vec::from_iter(
        prototypes.filter_map(|line| line.split('(').next()?.rsplit([' ', '*']).next()),
    );
    assert!(names.len() > 3000 && names.contains(&"pshmem_ctx_uint64_atomic_fetch_xor_nbi"));
    let list = String::from_iter(names.iter().map(|name| format!("(void (*)(void)){name},\n")));
    let source = format!(
        "#include <pshmem.h>\n#include <shmemx.h>\nvoid (*all[])(void) = {{\n{list}0}};\nint main(void) {{ return 0; }}\n"
    );
    sh.write_file("all.c", source)?;
    cmd!(sh, "cc -std=c99 -pedantic -Wall -Werror -I{prefix}/include all.c -L{prefix}/lib -lshmem")
        .run()?;
    if cmd!(sh, "c++ --version").read().is_ok() || crate::skip("shmem.h from C++, with no c++") {
        cmd!(sh, "{prefix}/bin/oshc++ -Wall -Werror -x c++ all.c").run()?;
    }
    Ok(())
}
