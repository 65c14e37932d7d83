//! One set-up of an installed library, and how its jobs start.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Cmd, Shell};

use super::Suite;

// Each library ignores the variables of the others.
const TCP: [(&str, &str); 6] = [
    ("SCOLL_TRANSPORT", "tcp"),
    ("OMPI_MCA_btl", "self,tcp"),
    ("OMPI_MCA_btl_tcp_if_include", "lo"),
    ("MPIR_CVAR_NOLOCAL", "1"),
    ("UCX_TLS", "tcp,self"),
    ("FI_PROVIDER", "tcp"),
];
const OVERSUBSCRIBED: [(&str, &str); 3] = [
    ("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"),
    ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
    ("OMPI_MCA_mpi_yield_when_idle", "1"),
];

#[derive(Clone)]
pub(super) struct Library {
    pub(super) name: String,
    pub(super) prefix: PathBuf,
    pub(super) variables: Vec<(String, String)>,
    flags: Vec<String>,
}

impl Library {
    pub(super) fn new(name: &str, prefix: &Path) -> Result<Self> {
        let found = prefix.canonicalize().ok().filter(|prefix| prefix.join("bin").is_dir());
        let prefix = found.with_context(|| format!("{} has no folder bin", prefix.display()))?;
        Ok(Self { name: name.into(), prefix, variables: Vec::new(), flags: Vec::new() })
    }

    /// Words are split and quoted as in a shell.
    pub(super) fn parse(text: &str) -> Result<Self> {
        let words = shlex::split(text).context("a quote is not closed")?;
        let (first, rest) = words.split_first().context("it names no prefix")?;
        let folder = Path::new(first).file_name().and_then(|name| name.to_str()).unwrap_or(first);
        let (name, prefix) = first.split_once('=').unwrap_or((folder, first));
        let variables = Vec::from_iter(rest.iter().map_while(|word| {
            let (name, value) = word.split_once('=').filter(|_| !word.starts_with('-'))?;
            Some((name.into(), value.into()))
        }));
        let flags = rest[variables.len()..].into();
        Ok(Self { variables, flags, ..Self::new(name, prefix.as_ref())? })
    }

    /// The command that starts a job, up to the program. The user's words overrule its own.
    pub(super) fn launcher<'s>(
        &self,
        sh: &'s Shell,
        suite: Suite,
        ranks: usize,
        is_oversubscribed: bool,
        tcp: bool,
    ) -> Cmd<'s> {
        let binding = ["--bind-to", if is_oversubscribed { "none" } else { "core" }];
        let is_bound = self.flags.iter().any(|flag| flag.contains("-bind-to"));
        sh.cmd(self.prefix.join("bin").join(suite.tools()[1]))
            .envs(TCP.into_iter().filter(|_| tcp))
            .envs(OVERSUBSCRIBED.into_iter().filter(|_| is_oversubscribed))
            .envs(self.variables.clone())
            .args(binding.into_iter().filter(|_| !is_bound))
            .args(&self.flags)
            .args(["-n", &ranks.to_string()])
    }
}

#[test]
fn a_peer_has_a_name_variables_and_flags() -> Result<()> {
    let plain = Library::parse(" /usr/ ")?;
    assert_eq!((plain.name.as_str(), plain.variables.len(), plain.flags.len()), ("usr", 0, 0));
    let full = Library::parse("'Open MPI'=/usr UCX_TLS=tcp,self --bind-to=none -x A=b")?;
    assert_eq!(full.name, "Open MPI");
    assert_eq!(full.variables, [("UCX_TLS".into(), "tcp,self".into())]);
    assert_eq!(
        full.launcher(&Shell::new()?, Suite::Collectives, 3, false, false).to_string(),
        "/usr/bin/mpiexec --bind-to=none -x A=b -n 3"
    );
    assert!(["", "'/usr", "/no/such/prefix"].iter().all(|text| Library::parse(text).is_err()));
    Ok(())
}
