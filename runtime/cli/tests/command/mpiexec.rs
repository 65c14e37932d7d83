//! `mpiexec` and its options.

use std::process::Command;

use crate::{SCOLL, fails, scoll, succeeds};

/// `mpiexec` with these words, in which `SHOW` is a program that prints what `show` expands to.
fn mpiexec(words: &str, show: &str) -> Command {
    let mut command = scoll("mpiexec");
    for word in words.split_whitespace() {
        match word {
            "SHOW" => command.args(["/bin/sh", "-c", &format!("echo {show}")]),
            _ => command.arg(word),
        };
    }
    command
}

#[track_caller]
fn sorted(command: &mut Command) -> String {
    let output = succeeds(command);
    let mut lines = Vec::from_iter(output.lines());
    lines.sort_unstable();
    lines.join("|")
}

#[test]
fn the_command_is_the_launcher_under_its_names() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["mpiexec", "mpirun", "oshrun", "mpiexec.scoll"] {
        let link = folder.path().join(name);
        std::os::unix::fs::symlink(SCOLL, &link).unwrap();
        assert_eq!(sorted(Command::new(link).args(["-np", "2", "echo", "-n 3"])), "-n 3|-n 3");
    }
    assert!(succeeds(&mut scoll("mpiexec --help")).contains("-hostfile"));
}

#[test]
fn the_number_of_ranks_comes_from_options_or_hosts() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("hosts"), "\u{feff}localhost slots=2\r\n127.0.0.1:3\r\n")
        .unwrap();
    for (options, size) in [
        ("", 1),
        ("-n2", 2),
        ("--np=3 --oversubscribe --allow-run-as-root --", 3),
        ("-host localhost:2,localhost", 3),
        ("-n 2 -H localhost:8 --map-by core", 2),
        ("-f hosts", 5),
        ("--hostfile hosts -ppn 2", 2),
        ("--map-by ppr:3:node", 3),
        ("-n 7 -soft 2:10:2,5", 6),
    ] {
        let mut job = mpiexec(&format!("{options} SHOW"), "$SCOLL_SIZE");
        assert_eq!(
            succeeds(job.current_dir(&folder)),
            format!("{size}\n").repeat(size),
            "{options}"
        );
    }
}

#[test]
fn each_program_has_its_own_ranks_folder_and_variables() {
    let words = "-l -x A=a=1 -genv B b -env C c -wdir /proc -x KEPT SHOW : -n 2 -envlist X,Y -env B=own SHOW";
    let mut job = mpiexec(words, "$A $B $C $KEPT $X $Z $(pwd -P)");
    job.current_dir("/").envs([("KEPT", "kept"), ("X", "x"), ("Z", "z")]);
    assert_eq!(
        sorted(&mut job),
        "[0] a=1 b c kept x z /proc|[1] a=1 own kept x /|[2] a=1 own kept x /"
    );
}

#[test]
fn a_file_lists_the_programs() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("tools")).unwrap();
    for link in ["here", "tools/there"] {
        std::os::unix::fs::symlink("/bin/sh", folder.path().join(link)).unwrap();
    }
    let text = "# two\r\n-n 1 here -c 'echo a $0'\r\n\r\n-n 2 -path tools \\\r\n there -c 'echo b'";
    std::fs::write(folder.path().join("job"), text).unwrap();
    assert_eq!(
        sorted(mpiexec("--tag-output -configfile job", "").current_dir(&folder)),
        "[1,0]<stdout>: a here|[1,1]<stdout>: b|[1,2]<stdout>: b"
    );
}

#[test]
fn other_options_are_refused_with_the_reason() {
    for (words, message) in [
        ("-host elsewhere.invalid true", "elsewhere.invalid is not this machine"),
        ("--mca btl self true", "--mca: it sets parameters of Open MPI"),
        ("--frob true", "--frob: scoll has no such option"),
        ("-bind-to gpu true", "scoll binds to"),
        ("-f /no/such true", "cannot read /no/such"),
        ("-f /dev/zero true", "more than 1 MiB"),
        ("-n", "-n: its value is missing"),
        ("-l=1 true", "-l takes no value"),
        ("true :", "a program is missing"),
        ("-n 1000 true : -n 1000 true", "a job has 1 to 1024 ranks"),
        ("-stdin 1 true", "only 1 ranks"),
    ] {
        fails(&mut mpiexec(words, ""), 2, message);
    }
    fails(&mut mpiexec("-wdir /no/such true", ""), 1, "cannot work in /no/such");
    fails(&mut mpiexec("sleep 600 : no-such-program", ""), 127, "cannot run no-such-program");
    fails(&mut mpiexec("-timeout 100ms sleep 600", ""), 124, "its time of 100ms");
}
