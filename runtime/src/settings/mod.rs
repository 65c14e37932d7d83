//! The `SCOLL_*` settings and tuning files. This is the only place that reads them.

mod cluster;
mod components;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
pub(crate) mod interfaces;
mod parse;
mod pretence;
mod symmetric;
pub mod tuning;

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::io::Write;
use std::time::Duration;

pub(crate) use cluster::{Cluster, Transport, Verbs};
use components::Writer;
pub use parse::{bytes as parse_bytes, collective as parse_collective, duration as parse_duration};
pub(crate) use pretence::Pretence;
use scoll::active::SetComponent;
use scoll::component::{Available, Component, Filter, Setting, SettingKind, Threading, same_name};
use scoll::kernels::{OpComponent, builtin};
use scoll::{CollComponent, Framework, TeamFacts};

use crate::error::warn;
use crate::{Error, Result};

const PREFIX: &str = "SCOLL_";
/// The launcher's variables, which are not settings.
const FROM_LAUNCHER: [&str; 4] = ["SCOLL_RANK", "SCOLL_SIZE", "SCOLL_ADDRESS", "SCOLL_KEY"];
const SCRATCH_RANGE: std::ops::RangeInclusive<usize> = 1 << 10..=1 << 30;

/// Settings and components for a job, not yet checked.
///
/// ```
/// let config = scoll_runtime::Config::new().set("SCOLL_ALGO", "allreduce:ring");
/// config.threads(4, |world| world.allreduce(&mut [1.0, 2.0], scoll_runtime::Sum))?;
/// # Ok::<(), scoll_runtime::Error>(())
/// ```
#[derive(Clone)]
pub struct Config {
    values: BTreeMap<String, String>,
    collectives: Vec<&'static dyn CollComponent>,
    operators: Vec<&'static dyn OpComponent>,
    sets: Vec<&'static dyn SetComponent>,
    threading: Option<Threading>,
}

/// One setting, as `scoll info` lists it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Listed {
    /// The variable.
    pub name: String,
    /// What was given, or else the default.
    pub value: String,
    /// What it does.
    pub help: &'static str,
}

/// A checked [`Config`], with its components found.
pub struct Settings {
    framework: Box<Framework>,
    scratch_bytes: usize,
    pub(crate) cluster: Cluster,
    pub(crate) pretence: Pretence,
    pub(crate) symmetric: symmetric::Symmetric,
    /// After how long a wait is reported, if ever.
    pub(crate) warn_after: Option<Duration>,
    /// Whether long messages within a host go by a single copy, if that has been forced.
    pub(crate) single_copy: Option<bool>,
    /// How long data is written into shared memory, if that is not left to measurement.
    pub(crate) stores: Option<scoll_shm::copy::Stores>,
    pub(crate) is_single_threaded: bool,
    /// Whether the program has said that several threads make calls at once.
    pub(crate) shares_teams: bool,
    listed: Vec<Listed>,
    /// The value of each setting of each component.
    values: Vec<(&'static Setting, i32)>,
}

/// Digests of what all ranks must have set alike.
pub(crate) type Fingerprint = [u64; 4];

pub(crate) fn digest(value: impl Hash) -> u64 {
    let mut hasher = fnv::FnvHasher::default();
    value.hash(&mut hasher);
    hasher.finish()
}

impl Default for Config {
    fn default() -> Self {
        Self::new()
    }
}

impl Config {
    /// The defaults and the built-in components, whatever the environment says.
    pub fn new() -> Self {
        let (collectives, operators) = (scoll::COMPONENTS.into(), builtin::COMPONENTS.into());
        let sets = scoll::active::COMPONENTS.into();
        Self { values: BTreeMap::new(), collectives, operators, sets, threading: None }
    }

    /// The built-in components, with the `SCOLL_*` variables of the environment.
    pub fn from_env() -> Self {
        std::env::vars_os().fold(Self::new(), |config, (name, value)| {
            let name = name.to_string_lossy().to_ascii_uppercase();
            let is_setting = name.starts_with(PREFIX) && !FROM_LAUNCHER.contains(&&*name);
            if is_setting { config.set(&name, &value.to_string_lossy()) } else { config }
        })
    }

    /// Sets one setting, by the name of its variable. An empty value means the default.
    pub fn set(mut self, name: &str, value: &str) -> Self {
        self.values.insert(name.trim().to_ascii_uppercase(), value.trim().into());
        self
    }

    /// Adds a collective component.
    pub fn collective_component(mut self, component: &'static dyn CollComponent) -> Self {
        self.collectives.push(component);
        self
    }

    /// Adds an operator component.
    pub fn op_component(mut self, component: &'static dyn OpComponent) -> Self {
        self.operators.push(component);
        self
    }

    /// Adds a component for the collectives of active sets.
    pub fn set_component(mut self, component: &'static dyn SetComponent) -> Self {
        self.sets.push(component);
        self
    }

    /// Tells the components how the program uses threads, so that those that cannot cope withdraw.
    /// The built-in ones always can.
    ///
    /// Unless `multiple` is set, it is also a promise that no other thread makes a call for a rank
    /// while that rank waits. A deadlock is then an error even in a process with many threads.
    pub fn threading(self, threading: Threading) -> Self {
        Self { threading: Some(threading), ..self }
    }

    /// Checks every setting and finds the components, as a session does at its start. The verbosity
    /// holds for the whole process.
    pub fn resolve(&self) -> Result<Settings> {
        let mut reader = Reader {
            unread: self.values.clone(),
            listed: Vec::new(),
            values: Vec::new(),
            writer: Writer::lock(),
        };
        let help = "log lines up to this level: 10 selection and calls, 12 algorithms, 14 messages";
        if let verbosity @ 1.. = reader.read("SCOLL_VERBOSE", "0", help, parse::level)? {
            scoll::logging::set_verbosity(verbosity);
            log_to_stderr();
        }
        let help = "how long a rank waits before it says for whom, or 0 for never";
        let warn_after = reader.read("SCOLL_WARN_AFTER", "60s", help, parse::duration)?;
        let (cluster, threading) =
            (Cluster::read(&mut reader)?, self.threading.unwrap_or_default());
        let help = "the scratch memory of each call; longer messages go through it in pieces";
        let scratch_bytes = reader.read("SCOLL_SCRATCH", "1MiB", help, |text| {
            Some(parse::bytes(text)?)
                .filter(|bytes| SCRATCH_RANGE.contains(bytes))
                .ok_or("use 1KiB to 1GiB".into())
        })?;
        let help =
            "whether long messages within a host are copied only once: auto, always or never";
        let single_copy = reader.read("SCOLL_SINGLE_COPY", "auto", help, parse::forced_or_auto)?;
        let help = "how long data is written into shared memory: auto, vector, string or streaming";
        let stores = reader.read("SCOLL_SHM_STORES", "auto", help, parse::stores)?;
        let pretence = Pretence::read(&mut reader)?;
        let mut framework = empty_framework();
        let rules = framework.rules_mut();
        let help = "forced algorithms, as in allreduce:ring,bcast:chain";
        reader.read("SCOLL_ALGO", "", help, |text| parse::forced(text, rules))?;
        reader.read("SCOLL_TUNING", "", "a file of rules from `scoll tune`", |path| {
            tuning::load(path, rules)
        })?;
        let help = "the collective components to use, as in basic,shared or ^tuned";
        let collectives = reader.components("SCOLL_COLL", help, &self.collectives, threading)?;
        let help = "the operator components to use, as in scalar or ^avx512";
        let operators = reader.components("SCOLL_OP", help, &self.operators, threading)?;
        let symmetric = symmetric::Symmetric::read(&mut reader, &self.sets, threading)?;

        if !rules.as_slice().is_empty() && !has_component(collectives.components(), "tuned") {
            let message = "SCOLL_ALGO and SCOLL_TUNING name algorithms of the tuned component, which SCOLL_COLL leaves out";
            return Err(Error::Setting(message.into()));
        }
        for name in reader.unread.keys() {
            // It may be meant for a later version or another program, so it is no error.
            warn(format_args!("{name} is not a setting and is ignored; `scoll info` lists them"));
        }
        framework.fill(collectives, operators)?;
        Ok(Settings {
            framework,
            scratch_bytes,
            cluster,
            pretence,
            symmetric,
            warn_after: Some(warn_after).filter(|time| !time.is_zero()),
            single_copy,
            stores,
            shares_teams: threading.multiple,
            is_single_threaded: self.threading.is_some_and(|threading| !threading.multiple),
            listed: reader.listed,
            values: reader.values,
        })
    }
}

/// `Box::new` would build it on the stack, which may be smaller than it.
#[allow(unsafe_code)]
fn empty_framework() -> Box<Framework> {
    static EMPTY: Framework = Framework::empty();
    let mut framework = Box::<Framework>::new_uninit();
    // SAFETY: an empty framework owns nothing, so a copy of its bytes is another one.
    unsafe {
        framework.as_mut_ptr().copy_from_nonoverlapping(&EMPTY, 1);
        framework.assume_init()
    }
}

fn has_component(components: &[&dyn CollComponent], name: &str) -> bool {
    components.iter().any(|component| component.name() == name)
}

/// Does nothing if the program has a logger of its own.
fn log_to_stderr() {
    let mut logger = env_logger::Builder::new();
    _ = logger
        .filter_module("scoll", log::LevelFilter::Info)
        .format(|out, line| writeln!(out, "{}", line.args()))
        .try_init();
}

struct Reader {
    unread: BTreeMap<String, String>,
    listed: Vec<Listed>,
    values: Vec<(&'static Setting, i32)>,
    writer: Writer,
}

impl Reader {
    fn read<T>(
        &mut self,
        name: &str,
        default: &str,
        help: &'static str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<T> {
        let value = self
            .unread
            .remove(name)
            .filter(|value| !value.is_empty())
            .unwrap_or_else(|| default.into());
        let parsed =
            parse(&value).map_err(|cause| Error::Setting(format!("{name}={value}: {cause}")));
        self.listed.push(Listed { name: name.into(), value, help });
        parsed
    }

    /// Reads the list `name` and each component's `name_COMPONENT_SETTING`.
    fn components<C: Component + ?Sized>(
        &mut self,
        name: &str,
        help: &'static str,
        known: &[&'static C],
        threading: Threading,
    ) -> Result<Available<C>> {
        let names = || known.iter().map(|component| component.name());
        if let Some(twice) =
            names().find(|one| names().filter(|other| same_name(one, other)).count() > 1)
        {
            return Err(Error::Setting(format!("two components are named {twice}: rename one")));
        }
        let list = self.read(name, "", help, |text| {
            Filter::new(text)
                .names()
                .try_for_each(|given| parse::one_of("component", given, names()).map(drop))?;
            Ok(text.to_owned())
        })?;
        for &component in known {
            for setting in component.settings() {
                let variable =
                    format!("{name}_{}_{}", component.name(), setting.name).to_ascii_uppercase();
                let default = match (self.writer.default(setting), setting.kind) {
                    (value, SettingKind::Flag) => (value != 0).to_string(),
                    (value, _) => value.to_string(),
                };
                let value = self.read(&variable, &default, setting.help, |text| {
                    parse::setting(setting.kind, text)
                })?;
                self.writer.write(setting, value);
                self.values.push((setting, value));
            }
        }
        Ok(Available::find(known, Filter::new(&list), threading)?)
    }
}

impl Settings {
    /// The available components, the kernels and the rules.
    #[inline]
    pub fn framework(&self) -> &Framework {
        &self.framework
    }

    /// Gives the components these settings' values, which last at least as long as the result.
    pub(crate) fn configure_components(&self) -> Writer {
        let mut writer = Writer::lock();
        self.values.iter().for_each(|&(setting, value)| writer.write(setting, value));
        writer
    }

    /// Every setting with its value.
    pub fn list(&self) -> &[Listed] {
        &self.listed
    }

    /// What the components would be told of a job of `size` ranks on this machine.
    pub fn world_facts(&self, size: usize) -> TeamFacts {
        let mut facts = TeamFacts::new(0, size, self.scratch_bytes);
        let shares = self.uses_rings() && self.cluster.transport.shares_memory();
        facts.chunk_bytes = shares.then_some(scoll_shm::FRAGMENT_BYTES);
        facts
    }

    /// Without the `shared` component, teams count as sharing no memory.
    pub(crate) fn uses_rings(&self) -> bool {
        has_component(self.framework.collectives(), "shared")
    }

    /// Without the `hier` component, teams count as having one level.
    pub(crate) fn uses_levels(&self) -> bool {
        has_component(self.framework.collectives(), "hier")
    }

    pub(crate) fn scratch_bytes(&self) -> usize {
        self.scratch_bytes
    }

    /// Operator components are left out: all give the same bits, so ranks may differ in them.
    pub(crate) fn fingerprint(&self) -> Fingerprint {
        let _configured = self.configure_components();
        let describe = |component: &&dyn CollComponent| {
            (
                component.name(),
                Vec::from_iter(component.settings().iter().map(|setting| setting.get())),
            )
        };
        let components = BTreeMap::from_iter(self.framework.collectives().iter().map(describe));
        let rules = self.framework.rules().as_slice();
        let forced = Vec::from_iter(rules.iter().map(|rule| rule.forced));
        [
            digest(components),
            digest((tuning::render(rules), forced)),
            digest((self.scratch_bytes, env!("CARGO_PKG_VERSION"))),
            digest(self.cluster.transport),
        ]
    }

    /// A digest of the settings of active sets, which all PEs must share.
    pub(crate) fn symmetric_fingerprint(&self) -> u64 {
        let _configured = self.configure_components();
        self.symmetric.fingerprint()
    }

    /// An error that names what `rank` has set otherwise than rank 0.
    pub(crate) fn compare(
        first: Fingerprint,
        rank: usize,
        theirs: Fingerprint,
    ) -> Result<(), String> {
        let parts = [
            "collective components (SCOLL_COLL and SCOLL_COLL_*)",
            "rules (SCOLL_ALGO and SCOLL_TUNING)",
            "values of SCOLL_SCRATCH, or versions of scoll",
            "values of SCOLL_TRANSPORT",
        ];
        match (0..parts.len()).find(|&part| first[part] != theirs[part]) {
            Some(part) => Err(format!(
                "ranks 0 and {rank} have different {}: give all ranks the same",
                parts[part]
            )),
            None => Ok(()),
        }
    }
}
