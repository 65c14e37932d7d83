//! MPI programs, built the ways in which people build them.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{SOURCES, assert_passes, prefix, skip, workshop};

/// Builds one of the C programs as `./program`.
fn build(sh: &Shell, name: &str) -> Result<()> {
    let prefix = prefix();
    Ok(cmd!(
        sh,
        "{prefix}/bin/mpicc -O1 -Wall -Wextra -Werror -pthread {SOURCES}/{name}.c -o program"
    )
    .run()?)
}

/// Runs a program with each number of ranks, then over TCP, and then as if on two hosts.
fn check(name: &str, sizes: &[usize]) -> Result<()> {
    let (prefix, (sh, _folder)) = (prefix(), workshop()?);
    build(&sh, name)?;
    let job =
        |ranks: usize| cmd!(sh, "{prefix}/bin/mpiexec -np").arg(ranks.to_string()).arg("./program");
    sizes.iter().try_for_each(|&ranks| assert_passes(job(ranks), ranks))?;
    assert_passes(job(3).env("SCOLL_TRANSPORT", "tcp"), 3)?;
    let on_two_hosts = "SCOLL_HOST=$((SCOLL_RANK % 2)) exec ./program";
    assert_passes(cmd!(sh, "{prefix}/bin/mpiexec -n 4 sh -c {on_two_hosts}"), 4)
}

#[test]
fn collectives_and_operators_on_predefined_types() -> Result<()> {
    check("basics", &[1, 2, 5])
}

/// Valgrind shows its rank another CPU, and hides the kernel's clock from it.
#[test]
fn one_rank_may_run_under_valgrind() -> Result<()> {
    let (prefix, (sh, _folder)) = (prefix(), workshop()?);
    if cmd!(sh, "valgrind --version").read().is_err() {
        skip("a rank under Valgrind, which is not installed");
        return Ok(());
    }
    build(&sh, "lengths")?;
    let rank = "[ $SCOLL_RANK != $0 ] || exec valgrind -q --tool=none ./program; exec ./program";
    ["0", "1"].into_iter().try_for_each(|emulated| {
        assert_passes(cmd!(sh, "{prefix}/bin/mpiexec -n 2 sh -c {rank} {emulated}"), 2)
    })
}

/// A call lists the blocks of up to 32 ranks on its stack.
#[test]
fn uneven_blocks_lie_anywhere() -> Result<()> {
    check("uneven", &[2, 3, 33])
}

#[test]
fn ranks_describe_the_same_data_with_different_types() -> Result<()> {
    check("derived", &[1, 2, 5])
}

#[test]
fn messages_requests_and_threads() -> Result<()> {
    check("messages", &[2, 3])
}

#[test]
fn communicators_and_topologies() -> Result<()> {
    check("communicators", &[2, 5])
}

#[test]
fn bad_arguments_return_their_error_class() -> Result<()> {
    check("errors", &[1, 2])
}

#[test]
fn programs_at_the_edges_of_the_standard() -> Result<()> {
    check("corners", &[1, 2, 4])
}

#[test]
fn requests_in_great_numbers_and_across_threads() -> Result<()> {
    check("in_flight", &[1, 2])
}

#[test]
fn a_long_wait_for_any_request_and_a_polling_loop_get_their_line() -> Result<()> {
    let (prefix, (sh, _folder)) = (prefix(), workshop()?);
    build(&sh, "in_flight")?;
    for way in ["waitany", "testall", "iprobe"] {
        let job = cmd!(sh, "{prefix}/bin/mpiexec -n 2 ./program {way}");
        let said = job.env("SCOLL_WARN_AFTER", "500ms").read_stderr()?;
        assert!(said.contains("rank 0") && said.contains("rank 1"), "{way}: {said}");
    }
    Ok(())
}

#[test]
fn a_rank_has_60_000_communicators_or_100_000_collectives_in_flight() -> Result<()> {
    let (prefix, (sh, _folder)) = (prefix(), workshop()?);
    build(&sh, "scale")?;
    assert_passes(cmd!(sh, "{prefix}/bin/mpiexec -n 2 ./program"), 2)
}

/// Ranks that are not to end by themselves sleep for a minute, and all finalize as they exit.
#[test]
fn a_job_ends_at_once_from_any_handler() -> Result<()> {
    let (prefix, (sh, _folder)) = (prefix(), workshop()?);
    build(&sh, "corners")?;
    let endings = [
        ("abort", 42, "MPI_Abort with code 42"),
        ("abort_at_exit", 9, "MPI_Abort with code 9"),
        ("abort_in_handler", 12, "MPI_Abort with code 12"),
        ("fatal", 2, "MPI_Send: the count -1 is negative"),
        ("unsupported", 0, "MPI_File_open is not supported"),
    ];
    let run = |ending| cmd!(sh, "{prefix}/bin/mpiexec -n 2 ./program {ending}");
    for (ending, status, line) in endings {
        let output = run(ending).ignore_status().output()?;
        let said = String::from_utf8_lossy(&output.stderr);
        assert_eq!((output.status.code(), said.matches(line).count()), (Some(status), 1), "{said}");
    }
    Ok(run("finalize_in_handler").run()?)
}

#[test]
fn the_archive_builds_programs_wherever_it_is_unpacked() -> Result<()> {
    let (sh, folder) = workshop()?;
    let name = format!("scoll-{}-{}-linux", env!("CARGO_PKG_VERSION"), std::env::consts::ARCH);
    let (archive, moved) =
        (prefix().with_file_name(format!("{name}.tar.gz")), folder.path().join("new place"));
    cmd!(sh, "tar -xzf {archive}").run()?;
    cmd!(sh, "mv {name} {moved}").run()?;
    let check = |program: &str| {
        let libraries = cmd!(sh, "ldd {program}").read()?;
        assert!(libraries.contains("new place/lib/"), "{libraries}");
        assert_passes(cmd!(sh, "{moved}/bin/mpirun -n 2 {program}"), 2)
    };
    let has = |tool: &str| {
        let is_there = cmd!(sh, "{tool} --version").quiet().output().is_ok();
        is_there || crate::skip(&format!("a build with {tool}, which is not installed"))
    };

    cmd!(sh, "{moved}/bin/mpicc -c {SOURCES}/basics.c").run()?;
    cmd!(sh, "{moved}/bin/mpicc basics.o -o wrapped").run()?;
    check("./wrapped")?;
    assert_passes(cmd!(sh, "./wrapped"), 1)?;
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/../runtime/capi/examples/sum.c");
    cmd!(sh, "{moved}/bin/mpicc {example} -o sum").run()?;
    assert_eq!(cmd!(sh, "{moved}/bin/mpiexec -n 4 ./sum").read()?, "6");
    if has("c++") {
        cmd!(sh, "{moved}/bin/mpicxx -Wall -Werror {SOURCES}/profiled.cpp -o profiled").run()?;
        check("./profiled")?;
    }
    if has("pkg-config") {
        let flags = cmd!(sh, "pkg-config --cflags --libs mpi")
            .env("PKG_CONFIG_PATH", moved.join("lib/pkgconfig"))
            .read()?;
        let line = format!(r#"cc "$0" -o configured {flags}"#);
        cmd!(sh, "sh -c {line} {SOURCES}/basics.c").run()?;
        check("./configured")?;
    }
    if has("cmake") {
        let project = "cmake_minimum_required(VERSION 3.13)\nproject(found C)\n\
            find_package(MPI 5.0 REQUIRED)\nadd_executable(found ${SOURCE})\n\
            target_link_libraries(found MPI::MPI_C)\n";
        sh.write_file("CMakeLists.txt", project)?;
        cmd!(sh, "cmake -B build -DMPI_HOME={moved} -DSOURCE={SOURCES}/basics.c").read()?;
        cmd!(sh, "cmake --build build").read()?;
        check("build/found")?;
    }
    Ok(())
}

#[test]
fn a_mistake_ends_the_job_with_its_name() -> Result<()> {
    let (prefix, (sh, _folder)) = (prefix(), workshop()?);
    build(&sh, "basics")?;
    // The status is the standard's error class.
    let mistakes = [
        ("root", 8, "MPI_Bcast: root 2 is out of range"),
        ("count", 2, "the count -1 is negative"),
        ("op", 10, "xor cannot reduce elements of type f32"),
        ("type", 3, "is no datatype"),
        ("comm", 5, "0x0 is no communicator"),
        ("null", 1, "a null pointer stands where a buffer is needed"),
        ("alias", 1, "sendbuf and recvbuf overlap: pass MPI_IN_PLACE as sendbuf"),
        ("length", 2, "recvbuf has 16 bytes where 8 are needed"),
        ("differ", 40, "rank 1 called allreduce(1 x i32, max)"),
        ("abort", 7, "MPI_Abort with code 7"),
        ("exit", 58, "rank 1 died"),
        ("finalize", 40, "rank 1 called finalize()"),
    ];
    for (mistake, status, message) in mistakes {
        let output =
            cmd!(sh, "{prefix}/bin/scoll run -n 2 ./program {mistake}").ignore_status().output()?;
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.code() == Some(status) && said.contains(message),
            "{mistake}: {}: {said}",
            output.status
        );
    }
    Ok(())
}
