//! Starts one and the same program under each launcher.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use super::hosts::Hosts;
use super::job::{Job, PATIENCE, Process, wait_for};

/// Where ranks with no launcher meet. Each job has a network of its own.
pub(super) const PORT: u16 = 29400;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(super) enum Launcher {
    /// scoll run
    Scoll,
    /// None: the ranks meet at SCOLL_ADDRESS
    Address,
    /// MPICH's Hydra, as mpiexec.hydra on PATH
    Mpiexec,
    /// Open MPI 5's, on PATH
    Mpirun,
    /// Slurm, whose daemons are started for the test
    SrunPmi2,
    SrunPmix,
    #[value(skip)]
    SrunNone,
    /// PyTorch's, on PATH
    Torchrun,
}

#[derive(Clone)]
pub(super) struct Launch<'a> {
    pub(super) built: &'a Path,
    pub(super) launcher: Launcher,
    /// The host of each rank. With no `hosts`, ranks on different ones only count as apart.
    pub(super) placement: Vec<usize>,
    pub(super) hosts: Option<&'a Hosts<'a>>,
    pub(super) environment: Vec<(&'static str, String)>,
}

impl<'a> Launch<'a> {
    pub(super) fn new(built: &'a Path, launcher: Launcher, placement: Vec<usize>) -> Self {
        Self { built, launcher, placement, hosts: None, environment: Vec::new() }
    }

    pub(super) fn set(mut self, name: &'static str, value: &str) -> Self {
        self.environment.push((name, value.into()));
        self
    }

    /// Starts the rank program in a role.
    pub(super) fn start(&self, role: &str) -> Result<Job> {
        self.start_program("cluster-rank", role)
    }

    pub(super) fn start_program(&self, program: &str, arguments: &str) -> Result<Job> {
        let finish = |mut command: Command| {
            Process::start(
                command
                    .arg(self.built.join(program))
                    .args(arguments.split_whitespace())
                    .envs(self.environment.iter().cloned()),
            )
        };
        match self.launcher {
            Launcher::Address => (0..self.placement.len())
                .map(|rank| finish(self.rank(rank)))
                .collect::<Result<_>>()
                .map(Job),
            _ => Ok(Job(vec![finish(self.launcher()?)?])),
        }
    }

    /// Starts a shell script as each rank, in which `$0` is the rank program.
    pub(super) fn start_script(&self, options: &[&str], script: &str) -> Result<Job> {
        let mut command = self.launcher()?;
        command.args(options).args(["sh", "-c", script]).arg(self.built.join("cluster-rank"));
        Ok(Job(vec![Process::start(command.envs(self.environment.iter().cloned()))?]))
    }

    pub(super) fn rank(&self, rank: usize) -> Command {
        let (host, mut command) = (format!("h{}", self.placement[rank]), Command::new("env"));
        let first = match self.hosts {
            Some(hosts) => {
                command.args(["ip", "netns", "exec", &host]);
                hosts.address(self.placement[0])
            }
            None => {
                command.env("SCOLL_HOST", host).env("SCOLL_INTERFACE", "lo");
                "127.0.0.1".into()
            }
        };
        let address = if first.contains(':') {
            format!("[{first}]:{PORT}")
        } else {
            format!("{first}:{PORT}")
        };
        command.env("SCOLL_ADDRESS", address).env("SCOLL_KEY", "a key for tests");
        command
            .env("SCOLL_RANK", rank.to_string())
            .env("SCOLL_SIZE", self.placement.len().to_string());
        command
    }

    fn launcher(&self) -> Result<Command> {
        let ranks = self.placement.len();
        let slots =
            |host| format!("h{host}:{}", self.placement.iter().filter(|&&own| own == host).count());
        let list = self.hosts.map(|hosts| Vec::from_iter((0..hosts.count).map(slots)).join(","));
        let words = match (self.launcher, list) {
            (Launcher::Mpiexec, Some(list)) => {
                format!(
                    "mpiexec.hydra -launcher ssh -launcher-exec {} -localhost {} -hosts {list} -n {ranks}",
                    remote_shell()?,
                    Hosts::OUTSIDE
                )
            }
            (Launcher::Mpirun, Some(list)) => format!(
                "mpirun --allow-run-as-root --mca plm_ssh_agent {} --mca plm_ssh_no_tree_spawn 1 --prtemca prte_if_include 10.77.0.0/24 --bind-to none --host {list} -n {ranks}{}",
                remote_shell()?,
                String::from_iter(self.environment.iter().map(|(name, _)| format!(" -x {name}")))
            ),
            (_, Some(_)) => anyhow::bail!("this launcher is tested on one host only"),
            (Launcher::Mpiexec, _) => format!("mpiexec.hydra -n {ranks}"),
            (Launcher::Mpirun, _) => {
                format!("mpirun --allow-run-as-root --oversubscribe -n {ranks}")
            }
            (Launcher::SrunPmi2, _) => format!("srun --mpi=pmi2 -n {ranks}"),
            (Launcher::SrunPmix, _) => format!("srun --mpi=pmix -n {ranks}"),
            (Launcher::SrunNone, _) => format!("srun --mpi=none -n {ranks}"),
            (Launcher::Torchrun, _) => format!(
                "torchrun --standalone --local-addr 127.0.0.1 --nproc-per-node {ranks} --no-python"
            ),
            (Launcher::Scoll | Launcher::Address, _) => {
                let mut command = Command::new(self.built.join("scoll"));
                command.args(["run", "-n", &ranks.to_string()]);
                return Ok(command);
            }
        };
        let mut command = Command::new("env");
        command.args(words.split(' ')).env("SLURM_CONF", SLURM_CONF);
        Ok(command)
    }
}

/// A script that stands in for ssh: it skips the options, and runs the rest on the named host.
fn remote_shell() -> Result<&'static str> {
    const PATH: &str = "/run/remote-shell";
    let script = "#!/bin/sh\nwhile case $1 in -*) true ;; *) false ;; esac; do shift; done\nhost=$1\nshift\n\
                  exec ip netns exec \"$host\" unshare --uts sh -c \"hostname $host && $*\"\n";
    std::fs::write(PATH, script)?;
    std::fs::set_permissions(PATH, PermissionsExt::from_mode(0o755))?;
    Ok(PATH)
}

const SLURM_CONF: &str = "/run/slurm/slurm.conf";

/// Starts a Slurm of one node, if the launcher needs it. It has no authentication, and so exists only
/// in this process's own network.
pub(super) fn daemons(sh: &Shell, launcher: Launcher) -> Result<Option<Job>> {
    if !matches!(launcher, Launcher::SrunPmi2 | Launcher::SrunPmix) {
        return Ok(None);
    }
    ensure!(rustix::process::geteuid().is_root(), "Slurm's daemons need root");
    let (node, folder) = (cmd!(sh, "hostname -s").read()?, PathBuf::from("/run/slurm"));
    let places = [
        ("StateSaveLocation", "state"),
        ("SlurmdSpoolDir", "spool"),
        ("SlurmctldPidFile", "control.pid"),
        ("SlurmdPidFile", "node.pid"),
    ];
    let places = String::from_iter(
        places.map(|(name, file)| format!("{name}={}\n", folder.join(file).display())),
    );
    sh.write_file(
        SLURM_CONF,
        format!(
            "ClusterName=scoll\nSlurmctldHost={node}(127.0.0.1)\nSlurmUser=root\nAuthType=auth/none\nCredType=cred/none\n\
             ProctrackType=proctrack/pgid\nTaskPlugin=task/none\nSelectType=select/cons_tres\nReturnToService=2\n\
             MessageTimeout=100\nTCPTimeout=20\n\
             SlurmdParameters=config_overrides\n{places}NodeName={node} NodeAddr=127.0.0.1 CPUs=64\n\
             PartitionName=all Nodes=ALL Default=YES State=UP\n"
        ),
    )?;
    ["state", "spool"]
        .into_iter()
        .try_for_each(|name| sh.create_dir(folder.join(name)).map(drop))?;
    let start =
        |daemon| Process::start(Command::new(daemon).arg("-D").env("SLURM_CONF", SLURM_CONF));
    let daemons = Job(vec![start("slurmctld")?, start("slurmd")?]);
    let state = || {
        cmd!(sh, "timeout 10 sinfo -h -o %T").env("SLURM_CONF", SLURM_CONF).ignore_stderr().read()
    };
    wait_for(PATIENCE, || state().is_ok_and(|state| state == "idle"))
        .with_context(|| daemons.stderr())?;
    Ok(Some(daemons))
}
