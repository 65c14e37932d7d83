//! A C program, built and run with nothing but what `cargo xtask dist` lays out.

use xshell::{Shell, cmd};

#[test]
fn a_c_program_runs_on_the_prefix_and_its_mistakes_are_named() -> anyhow::Result<()> {
    let sh = Shell::new()?;
    let (xtask, source) = (
        env!("CARGO_BIN_EXE_scoll-xtask"),
        concat!(env!("CARGO_MANIFEST_DIR"), "/tests/program.c"),
    );
    let prefix = cmd!(sh, "{xtask} dist").read()?;
    let folder = sh.create_temp_dir()?;
    let program = folder.path().join("program");
    cmd!(sh, "cc -Wall -Wextra -Werror {source} -o {program} -I{prefix}/include -L{prefix}/lib -lmpi_abi -Wl,-rpath,{prefix}/lib").run()?;

    assert_eq!(cmd!(sh, "{program}").read()?, "0 of 1");
    let output = cmd!(sh, "{prefix}/bin/scoll run -n 5 {program}").read()?;
    let mut lines = Vec::from_iter(output.lines());
    lines.sort_unstable();
    assert_eq!(lines, ["0 of 5", "1 of 5", "2 of 5", "3 of 5", "4 of 5"]);

    // The status is the standard's error class.
    let mistakes = [
        ("root", 8, "MPI_Bcast: root 2 is out of range"),
        ("count", 2, "the count -1 is negative"),
        ("op", 10, "xor cannot reduce elements of type f32"),
        ("type", 3, "is no datatype"),
        ("comm", 5, "0x0 is no communicator"),
        ("null", 1, "a null pointer stands where a buffer is needed"),
        ("alias", 13, "buffers overlap"),
        ("length", 2, "the output has a length of 16, but this call needs 8"),
        ("differ", 40, "rank 1 called allreduce(1 x i32, max)"),
        ("abort", 7, "MPI_Abort with code 7"),
        ("exit", 58, "rank 1 died"),
        ("finalize", 58, "rank 1 finalized"),
    ];
    for (mistake, status, message) in mistakes {
        let output =
            cmd!(sh, "{prefix}/bin/scoll run -n 2 {program} {mistake}").ignore_status().output()?;
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.code() == Some(status) && said.contains(message),
            "{mistake}: {}: {said}",
            output.status
        );
    }
    Ok(())
}
