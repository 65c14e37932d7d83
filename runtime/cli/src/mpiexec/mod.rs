//! `mpiexec`: `scoll run` with the options of the MPI standard, and the common ones of MPICH and
//! Open MPI. They have one dash or two and up to two values, so clap cannot read them.

mod hosts;
mod mapping;

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use mapping::count;
use scoll_runtime::cpus::{self, Domain};

use crate::run::{Bind, Job, JobFailed, Program};

const HELP: &str = include_str!("help.txt");
const MAX_FILE_BYTES: u64 = 1 << 20;
const OPEN_MPI_LABEL: &str = "[1,%r]<%s>: ";

/// Whether a command of this name is the launcher. Distributions add a suffix such as `.scoll`.
pub(crate) fn is_name(command: &OsStr) -> bool {
    let stem = Path::new(command).file_stem().unwrap_or_default();
    ["mpiexec", "mpirun", "oshrun"].iter().any(|name| stem == *name)
}

pub(crate) fn main(words: impl IntoIterator<Item = OsString>) -> Result<()> {
    let parser = Parser { words: words.into_iter().collect(), ..Parser::default() };
    match parser.parse().map_err(|error| JobFailed::new(2, format!("{error:#}")))? {
        Request::Run(job) => job.run_in_foreground(),
        Request::Print(text) => Ok(std::io::stdout().write_all(text.as_bytes())?),
    }
}

enum Request {
    Run(Job),
    Print(&'static str),
}

/// What options say of the ranks' environment.
#[derive(Default)]
struct Environment {
    /// The launcher's variables that are passed on, if not all.
    kept: Option<Vec<OsString>>,
    set: Vec<(OsString, OsString)>,
}

/// One program with its own options.
#[derive(Default)]
struct Part {
    ranks: Option<usize>,
    /// The ranks in each domain, or on the machine, if `ranks` does not say how many there are.
    each: Option<(usize, Option<Domain>)>,
    slots: Option<usize>,
    /// The numbers of ranks that would do.
    soft: Option<Vec<usize>>,
    folder: Option<OsString>,
    path: Option<OsString>,
    environment: Environment,
    command: Vec<OsString>,
}

#[derive(Default)]
struct Parser {
    words: VecDeque<OsString>,
    /// What followed `=` in the option that is being read.
    attached: Option<OsString>,
    job: Job,
    environment: Environment,
    part: Part,
    has_read_file: bool,
}

/// The parts of `word` before and after its first `=`.
fn split(word: &OsStr) -> (OsString, Option<OsString>) {
    let mut parts =
        word.as_bytes().splitn(2, |&byte| byte == b'=').map(|part| OsStr::from_bytes(part).into());
    (parts.next().unwrap_or_default(), parts.next())
}

impl Parser {
    fn parse(mut self) -> Result<Request> {
        self.job.reader = Some(0);
        if let Some(text) =
            std::env::var("MPIEXEC_TIMEOUT").ok().filter(|text| !text.trim().is_empty())
        {
            self.set_timeout(&text).context("MPIEXEC_TIMEOUT")?;
        }
        let mut parts = Vec::new();
        loop {
            while self.words.front().is_some_and(|word| word.as_bytes().starts_with(b"-")) {
                let given;
                (given, self.attached) = split(&self.words.pop_front().unwrap_or_default());
                let given = given.to_string_lossy();
                match given.trim_start_matches('-') {
                    "" => break,
                    "h" | "help" => return Ok(Request::Print(HELP)),
                    "V" | "version" | "info" => {
                        return Ok(Request::Print(concat!(
                            "scoll ",
                            env!("CARGO_PKG_VERSION"),
                            "\n"
                        )));
                    }
                    name => self.option(name).with_context(|| given.to_string())?,
                }
                ensure!(self.attached.is_none(), "{given} takes no value");
            }
            let len = self.words.iter().position(|word| word == ":").unwrap_or(self.words.len());
            ensure!(len > 0, "a program is missing, as in: mpiexec -n 4 ./program");
            self.part.command = self.words.drain(..len).collect();
            parts.push(std::mem::take(&mut self.part));
            if self.words.pop_front().is_none() {
                break;
            }
        }
        self.job.programs =
            parts.into_iter().map(|part| self.program(part)).collect::<Result<_>>()?;
        let size: usize = self.job.programs.iter().map(|program| program.ranks).sum();
        ranks(&size.to_string())?;
        ensure!(
            self.job.reader.is_none_or(|reader| reader < size),
            "-stdin: the job has only {size} ranks"
        );
        Ok(Request::Run(self.job))
    }

    fn value(&mut self) -> Result<OsString> {
        self.attached.take().or_else(|| self.words.pop_front()).context("its value is missing")
    }

    fn text(&mut self) -> Result<String> {
        Ok(self.value()?.to_string_lossy().trim().into())
    }

    fn names(&mut self) -> Result<Vec<OsString>> {
        Ok(self.text()?.split(',').map(|name| name.trim().into()).collect())
    }

    /// Reads `NAME=VALUE`, or `NAME` and whatever `value` gives for it.
    fn variable(
        &mut self,
        value: fn(&mut Self, &OsStr) -> Result<Option<OsString>>,
    ) -> Result<Option<(OsString, OsString)>> {
        let (name, attached) = split(&self.value()?);
        ensure!(!name.is_empty(), "the variable has no name");
        let value = if attached.is_some() { attached } else { value(self, &name)? };
        Ok(value.map(|value| (name, value)))
    }

    fn file(&mut self) -> Result<String> {
        let (path, mut bytes) = (self.value()?, Vec::new());
        std::fs::File::open(&path)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
            .with_context(|| format!("cannot read {}", path.display()))?;
        ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "{} has more than 1 MiB", path.display());
        let text =
            String::from_utf8(bytes).with_context(|| format!("{} is not UTF-8", path.display()))?;
        Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
    }

    fn set_timeout(&mut self, text: &str) -> Result<()> {
        let time = scoll_runtime::settings::parse_duration(text).map_err(anyhow::Error::msg)?;
        self.job.timeout = Some(time).filter(|time| !time.is_zero());
        Ok(())
    }

    /// Reads one option, whose dashes are gone.
    fn option(&mut self, name: &str) -> Result<()> {
        let next_word = |parser: &mut Self, _: &OsStr| parser.value().map(Some);
        match name {
            "n" | "np" | "c" => self.part.ranks = Some(ranks(&self.text()?)?),
            "ppn" | "N" | "npernode" | "perhost" => {
                self.part.each = Some((ranks(&self.text()?)?, None))
            }
            "pernode" => self.part.each = Some((1, None)),
            "soft" => self.part.soft = Some(soft(&self.text()?)?),
            "wdir" | "wd" => self.part.folder = Some(self.value()?),
            "path" => self.part.path = Some(self.value()?),
            "host" | "hosts" | "hostlist" | "H" => {
                let slots = hosts::list(&self.text()?)?;
                self.part.slots = Some(slots.saturating_add(self.part.slots.unwrap_or(0)));
            }
            "hostfile" | "machinefile" | "default-hostfile" | "f" => {
                self.part.slots = Some(hosts::file(&self.file()?)?)
            }
            "arch" => {
                let own = std::env::consts::ARCH;
                ensure!(
                    self.text()?.eq_ignore_ascii_case(own),
                    "this machine is {own}, and ranks start on no other"
                );
            }

            "x" => {
                let variable = self.variable(|_, name| Ok(std::env::var_os(name)))?;
                self.environment.set.extend(variable);
            }
            "genv" => {
                let variable = self.variable(next_word)?;
                self.environment.set.extend(variable);
            }
            "env" => {
                let variable = self.variable(next_word)?;
                self.part.environment.set.extend(variable);
            }
            "genvlist" => self.environment.kept = Some(self.names()?),
            "envlist" => self.part.environment.kept = Some(self.names()?),
            "genvnone" => self.environment.kept = Some(Vec::new()),
            "envnone" => self.part.environment.kept = Some(Vec::new()),
            "genvall" => self.environment.kept = None,
            "envall" => {
                self.part.environment.kept =
                    Some(std::env::vars_os().map(|(name, _)| name).collect())
            }

            "bind-to" | "binding" => mapping::bind_to(&self.text()?, &mut self.job.placement)?,
            "bind-to-core" => self.job.placement.bind = Bind::Core,
            "bind-to-socket" => self.job.placement.bind = Bind::Socket,
            "map-by" => {
                self.part.each =
                    mapping::map_by(&self.text()?, &mut self.job.placement)?.or(self.part.each)
            }
            "npersocket" => {
                self.part.each = mapping::map_by(
                    &format!("ppr:{}:socket", self.text()?),
                    &mut self.job.placement,
                )?
            }
            "cpus-per-rank" | "cpus-per-proc" => {
                self.job.placement.width = Some(count(&self.text()?)?)
            }
            "cpu-set" | "cpu-list" => {
                self.job.placement.cpus =
                    Some(cpus::parse_list(&self.text()?).context("write the CPUs like 0-3,8")?);
            }
            "report-bindings" => self.job.reports_bindings = true,

            "l" | "prepend-rank" => self.job.label = "[%r] ".into(),
            "prepend-pattern" => self.job.label = self.value()?.to_string_lossy().into(),
            "tag-output" => self.job.label = OPEN_MPI_LABEL.into(),
            "merge-stderr-to-stdout" => self.job.merges_stderr = true,
            "output" => {
                for word in self.text()?.to_ascii_lowercase().split([',', ':']) {
                    match word.trim() {
                        "tag" => self.job.label = OPEN_MPI_LABEL.into(),
                        "merge" | "merge-stderr-to-stdout" => self.job.merges_stderr = true,
                        _ => bail!("scoll has only tag and merge"),
                    }
                }
            }
            "stdin" => {
                self.job.reader = match &*self.text()?.to_ascii_lowercase() {
                    "none" => None,
                    rank => {
                        Some(rank.parse().ok().context("the input goes to one rank, or to none")?)
                    }
                }
            }
            "timeout" => {
                let time = self.text()?;
                self.set_timeout(&time)?;
            }
            "configfile" | "app" => self.read_programs()?,

            "oversubscribe" | "allow-run-as-root" | "use-hwthread-cpus" | "q" | "quiet" => {}
            "bycore" | "byslot" | "bynode" => {}
            // The standard makes it a request, which a library may decline.
            "memory-alloc-kinds" => drop(self.value()?),
            "launcher" => {
                ensure!(self.text()? == "fork", "scoll's mpiexec starts ranks on this machine only")
            }
            "initial-errhandler" => ensure!(
                ["mpi_errors_are_fatal", "mpi_errors_abort"]
                    .contains(&&*self.text()?.to_ascii_lowercase()),
                "scoll always starts with errors fatal: call MPI_Comm_set_errhandler"
            ),
            _ => match name
                .strip_prefix("np")
                .or(name.strip_prefix('n'))
                .filter(|rest| rest.parse::<usize>().is_ok())
            {
                Some(number) => self.part.ranks = Some(ranks(number)?),
                None => bail!("{}", refusal(name)),
            },
        }
        Ok(())
    }

    /// Puts the lines of a file in the place of its option, with a colon between them.
    fn read_programs(&mut self) -> Result<()> {
        ensure!(!std::mem::replace(&mut self.has_read_file, true), "only one such file is read");
        let mut lines = Vec::new();
        for line in self.file()?.replace("\\\n", "").lines() {
            let mut words =
                shlex::split(line).with_context(|| format!("a quote is not closed in: {line}"))?;
            words.pop_if(|last| last == ":");
            lines.extend(Some(words).filter(|words| !words.is_empty()));
        }
        ensure!(self.words.is_empty(), "the file names the programs, so nothing may follow it");
        self.words = lines.join(&String::from(":")).into_iter().map(OsString::from).collect();
        Ok(())
    }

    fn program(&self, part: Part) -> Result<Program> {
        let filling = match part.each {
            Some((each, Some(domain))) => {
                Some(each.saturating_mul(self.job.placement.count(domain)?))
            }
            each => each.map(|(each, _)| each),
        };
        let most = part.ranks.or(filling).or(part.slots);
        let size = match part.soft {
            Some(soft) => {
                (soft.into_iter().filter(|&size| most.is_none_or(|most| size <= most)).max())
                    .context("-soft: none of its numbers of ranks can be started")?
            }
            None => ranks(&most.unwrap_or(1).to_string())?,
        };
        let mut program = Program::new(size, part.command);
        if let Some(kept) = part.environment.kept.as_ref().or(self.environment.kept.as_ref()) {
            program.environment.retain(|name, _| kept.contains(name));
        }
        program
            .environment
            .extend(self.environment.set.iter().cloned().chain(part.environment.set));
        let paths = part.path.iter().chain(program.environment.get(OsStr::new("PATH")));
        program.search.splice(..0, paths.flat_map(std::env::split_paths));
        program.search.push(".".into());
        program.folder = part.folder.map(Into::into);
        Ok(program)
    }
}

fn ranks(text: &str) -> Result<usize> {
    crate::ranks(text).map_err(anyhow::Error::msg)
}

/// The numbers of ranks in the standard's list of `a`, `a:b` and `a:b:step`.
fn soft(text: &str) -> Result<Vec<usize>> {
    let mut sizes = Vec::new();
    for item in text.split(',') {
        let numbers: Option<Vec<i32>> =
            item.split(':').map(|number| number.trim().parse().ok()).collect();
        let [first, last, step] = match numbers.as_deref() {
            Some(&[only]) => [only, only, 1],
            Some(&[first, last]) => [first, last, 1],
            Some(&[first, last, step]) if step != 0 => [first, last, step],
            _ => bail!("write the numbers like 2:8:2,11"),
        }
        .map(i64::from);
        let is_listed = |size: i64| {
            (size - first) % step == 0 && (size - first) * step >= 0 && (last - size) * step >= 0
        };
        sizes.extend((1..=scoll_runtime::MAX_RANKS_ON_HOST).filter(|&size| is_listed(size as i64)));
    }
    Ok(sizes)
}

/// Why an option is not taken.
fn refusal(name: &str) -> &'static str {
    match name {
        "mca" | "gmca" | "pmixmca" | "prtemca" | "omca" | "tune" | "am" => {
            "it sets parameters of Open MPI, which scoll is not: leave it out; `scoll info` lists scoll's settings"
        }
        "launcher-exec" | "rmk" | "localhost" | "prefix" | "noprefix" | "nolocal"
        | "skip-launch-node" | "enable-x" | "disable-x" | "rankmap" | "order-nodes"
        | "preload-binary" | "preload-files" => {
            "it concerns other hosts, and scoll's mpiexec starts ranks on this machine only"
        }
        "iface" => "the launcher uses no network: SCOLL_INTERFACE chooses that of the ranks",
        "outfile-pattern" | "errfile-pattern" | "output-filename" | "output-directory" => {
            "scoll writes no files of output: run sh -c 'exec PROGRAM >log.$SCOLL_RANK'"
        }
        "rank-by" | "rankfile" | "membind" => {
            "scoll places ranks by -map-by, -bind-to and -cpu-set only"
        }
        "disable-auto-cleanup" | "with-ft" | "enable-recovery" => {
            "the first rank to fail always ends the job"
        }
        "usize" | "nameserver" | "ompi-server" => {
            "scoll's programs cannot spawn or connect to others"
        }
        "file" => "the standard gives this file no format: use -configfile or -hostfile",
        _ => "scoll has no such option: `mpiexec -help` lists those that it has",
    }
}
