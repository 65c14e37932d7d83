//! Child processes that cannot outlive their use, and QEMU as one of them.

use std::os::fd::OwnedFd;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use tempfile::NamedTempFile;
use wait_timeout::ChildExt;

use crate::image::{Cpu, Image};

/// Far more than any image needs, even on a busy machine.
const PATIENCE: Duration = Duration::from_secs(600);

pub struct Outcome {
    pub status: ExitStatus,
    pub output: Vec<u8>,
}

/// Dropping it kills it.
pub struct Process {
    child: Child,
    output: NamedTempFile,
}

impl Process {
    /// `capture` points the wanted streams at a file.
    pub fn start(
        command: &mut Command,
        capture: fn(&mut Command, std::fs::File) -> &mut Command,
    ) -> Result<Self> {
        let output = NamedTempFile::new()?;
        let child = capture(command, output.reopen()?).spawn();
        Ok(Self {
            child: child.with_context(|| format!("cannot start {:?}", command.get_program()))?,
            output,
        })
    }

    /// Waits for it, and kills it if it takes too long.
    pub fn finish(mut self) -> Result<Outcome> {
        if self.child.wait_timeout(PATIENCE)?.is_none() {
            eprintln!("process {} is killed after {PATIENCE:?}", self.child.id());
            self.child.kill()?;
        }
        Ok(Outcome { status: self.child.wait()?, output: std::fs::read(&self.output)? })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

pub struct Emulator {
    process: Process,
    complaints: NamedTempFile,
    _image: NamedTempFile,
}

impl Emulator {
    /// Boots the image, with a socket as its serial line. The board has no network.
    pub fn start(image: &Image, line: Option<OwnedFd>) -> Result<Self> {
        let file = NamedTempFile::new()?;
        std::fs::write(&file, &image.bytes)?;
        let (program, board, package) = match image.cpu {
            Cpu::CortexM => ("qemu-system-arm", "-machine mps2-an386", "qemu-system-arm"),
            Cpu::RiscV => ("qemu-system-riscv32", "-machine virt -bios none", "qemu-system-misc"),
        };
        let serial = if line.is_some() {
            "-chardev socket,id=line,fd=0 -serial chardev:line"
        } else {
            "-serial null"
        };
        let common = "-display none -monitor none -nic none -semihosting-config enable=on,target=native -kernel";
        let mut command = Command::new(program);
        command
            .args([board, serial, common].iter().flat_map(|words| words.split(' ')))
            .arg(file.path());
        let complaints = NamedTempFile::new()?;
        command.stdin(line.map_or(Stdio::null(), Stdio::from)).stderr(complaints.reopen()?);
        let process = Process::start(&mut command, Command::stdout)
            .with_context(|| format!("QEMU is needed: Debian has it in {package}"))?;
        Ok(Self { process, complaints, _image: file })
    }

    pub fn finish(self) -> Result<Outcome> {
        let outcome = self.process.finish();
        // mps2-an386 always has an Ethernet port, and warns that it is unplugged.
        let complaints = std::fs::read_to_string(&self.complaints)?;
        complaints
            .lines()
            .filter(|line| !line.ends_with("has no peer"))
            .for_each(|line| eprintln!("{line}"));
        outcome
    }
}
