//! Runs commands where there is an RDMA device: here, or else in an emulated machine that has the
//! kernel's Soft-RoCE and no other network. The guest's kernel comes from Debian's package.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::debian;

const QEMU: &str = "qemu-system-x86_64";
const MODULES: [&str; 3] = ["dummy", "crc32_generic", "rdma_rxe"];
const TOOLS: [&str; 5] = ["rdma", "ip", "env", "prlimit", "setpriv"];
const NEEDS: &str =
    "the guest needs Debian on x86-64, with iproute2, ibverbs-providers and kmod installed";
/// The guest's last line, if all went well.
const SUCCESS: &str = "the guest has finished";

/// Runs the verbs crate's own tests, and then `command`.
pub(super) fn run_with_device(sh: &Shell, built: &Path, command: &[OsString]) -> Result<()> {
    let listing =
        cmd!(sh, "cargo test --locked --package scoll-transport-verbs --test device --no-run")
            .ignore_stdout()
            .read_stderr()?;
    let tests = listing
        .rsplit_once('(')
        .map(|(_, path)| sh.current_dir().join(path.trim_end_matches(')')))
        .context(listing.clone())?;
    let commands = [vec![tests.into(), "--include-ignored".into()], command.to_vec()];
    if sh.read_dir("/sys/class/infiniband").is_ok_and(|devices| !devices.is_empty()) {
        return commands
            .iter()
            .try_for_each(|command| Ok(sh.cmd(&command[0]).args(&command[1..]).run()?));
    }
    println!("there is no RDMA device, so this runs in a guest with Soft-RoCE");
    let parts = crate::target_dir(sh).join("rdma-guest");
    debian::once(sh, &parts, || unpack(sh)).context(NEEDS)?;
    let programs = ["scoll", "cluster-rank", "examples/conjugate_gradient"]
        .map(|program| built.join(program))
        .into_iter()
        .chain(commands.iter().map(|command| command[0].clone().into()));
    boot(sh, &parts, &image(sh, &parts, programs, &commands).context(NEEDS)?)
}

/// Unpacks the kernel, a shell and the emulator in the current folder.
fn unpack(sh: &Shell) -> Result<()> {
    let kernel = cmd!(sh, "apt-cache depends linux-image-amd64").read()?;
    let kernel = kernel
        .split_whitespace()
        .skip(1)
        .find(|word| word.starts_with("linux-image"))
        .context("finding the kernel")?;
    debian::unpack(sh, &[kernel, "busybox-static"])?;
    debian::unpack_qemu(sh, &["qemu-system-x86", "seabios", "qemu-system-data"], &[QEMU])?;
    let version = kernel.trim_start_matches("linux-image-");
    cmd!(sh, "/sbin/depmod -b . {version}").run()?;
    sh.hard_link(format!("boot/vmlinuz-{version}"), "kernel")?;
    Ok(sh.write_file("version", version)?)
}

fn quoted(word: &OsString) -> String {
    format!("'{}'", word.to_string_lossy().replace('\'', r"'\''"))
}

/// A file system that has each program, with its libraries, at the path that it has here.
fn image(
    sh: &Shell,
    parts: &Path,
    programs: impl Iterator<Item = PathBuf>,
    commands: &[Vec<OsString>],
) -> Result<tempfile::NamedTempFile> {
    let (root, version) = (tempfile::tempdir()?, sh.read_file(parts.join("version"))?);
    let path = format!("{}:/usr/sbin:/sbin", sh.var("PATH")?);
    let tools = TOOLS.map(|tool| {
        std::env::split_paths(&path)
            .map(|bin| bin.join(tool))
            .find(|path| path.exists())
            .context(tool)
    });
    let provider = sh
        .read_dir("/usr/lib/x86_64-linux-gnu/libibverbs")?
        .into_iter()
        .filter(|path| path.to_string_lossy().contains("librxe"));
    let tools = tools.into_iter().collect::<Result<Vec<_>>>()?;
    let mut files = BTreeSet::from_iter(programs.chain(provider).chain(tools.clone()));
    let needed = cmd!(sh, "ldd").args(&files).read()?;
    files.extend(
        needed
            .split_whitespace()
            .filter(|word| word.starts_with('/') && !word.ends_with(':'))
            .map(PathBuf::from),
    );
    files.insert("/etc/libibverbs.d/rxe.driver".into());
    let order = cmd!(
        sh,
        "/sbin/modprobe -d {parts} -S {version} -C /dev/null --show-depends -a {MODULES...}"
    )
    .read()?;
    let mut modules = Vec::from_iter(
        order
            .lines()
            .filter_map(|line| line.strip_prefix("insmod "))
            .map(|path| PathBuf::from(path.trim())),
    );
    modules.retain(|module| files.insert(module.clone()));
    files.insert(parts.join("bin/busybox"));
    for file in &files {
        let copy = root.path().join(file.strip_prefix("/")?);
        sh.create_dir(copy.parent().unwrap_or(root.path()))?;
        sh.copy_file(file, copy)?;
    }

    let line = |words: &[OsString]| Vec::from_iter(words.iter().map(quoted)).join(" ") + "\n";
    let tools =
        tools.iter().map(|tool| line(&["ln".into(), "-sf".into(), tool.into(), "/tools".into()]));
    let modules = modules.into_iter().map(|module| line(&["insmod".into(), module.into()]));
    let busybox = quoted(&parts.join("bin/busybox").into());
    let script = format!(
        "#!/shell/sh\nset -e\nexport PATH=/tools:/shell\n{busybox} --install -s /shell\nmkdir -p /tools /proc /sys /tmp\n{}\
         mount -t proc proc /proc\nmount -t sysfs sys /sys\nmount -t devtmpfs dev /dev\n{}\
         /tools/ip link set lo up\n/tools/ip link add wire mtu 9000 up type dummy\n/tools/ip address add 192.0.2.1/24 dev wire\n\
         rdma link add rxe0 type rxe netdev wire\nchmod 666 /dev/infiniband/*\nulimit -l unlimited\n{}echo {SUCCESS}\npoweroff -f\n",
        String::from_iter(tools),
        String::from_iter(modules),
        String::from_iter(commands.iter().map(|command| line(command)))
    );
    sh.write_file(root.path().join("init"), script)?;
    std::os::unix::fs::symlink(
        parts.join("bin/busybox"),
        sh.create_dir(root.path().join("shell"))?.join("sh"),
    )?;
    let (_inside, image, busybox) =
        (sh.push_dir(root.path()), tempfile::NamedTempFile::new()?, parts.join("bin/busybox"));
    cmd!(sh, "chmod -R a+rx .").quiet().run()?;
    let (list, archive) = (cmd!(sh, "find .").read()?, image.path());
    cmd!(sh, "{busybox} cpio -o -H newc -F {archive}").stdin(list).quiet().ignore_stderr().run()?;
    Ok(image)
}

fn boot(sh: &Shell, parts: &Path, image: &tempfile::NamedTempFile) -> Result<()> {
    let (qemu, kernel, image) =
        (parts.join("launchers").join(QEMU), parts.join("kernel"), image.path());
    let firmware = ["qemu", "seabios"]
        .into_iter()
        .flat_map(|name| ["-L".into(), parts.join("usr/share").join(name)]);
    let machine = "-accel tcg,thread=multi -cpu max -smp 2 -m 2048 -nodefaults -nic none -display none -no-reboot".split(' ');
    let log = tempfile::NamedTempFile::new()?;
    let console =
        format!("stdio,id=console,logfile={}", log.path().to_string_lossy().replace(',', ",,"));
    cmd!(sh, "timeout 1200 {qemu} {firmware...} {machine...} -chardev {console} -serial chardev:console -kernel {kernel} -initrd {image}")
        // On a busy host the kernel's test of its timer can fail, and that would be a panic.
        .args(["-append", "console=ttyS0 loglevel=0 panic=-1 mitigations=off no_timer_check"])
        .quiet()
        .run()?;
    ensure!(
        String::from_utf8_lossy(&sh.read_binary_file(log.path())?).contains(SUCCESS),
        "a command in the guest failed"
    );
    Ok(())
}
