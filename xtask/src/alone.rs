//! Checks each published crate as its users meet it: with any of its features, on the oldest Rust
//! that it claims, packaged, and from a folder outside the checkout.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xshell::{Shell, cmd};

use crate::cross::{self, CORTEX_M4F};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const OLDEST_RUST: &str = env!("CARGO_PKG_RUST_VERSION");

/// The profile of `scoll/firmware`, so that its build of `core` serves here too.
const FIRMWARE_PROFILE: [(&str, &str); 4] = [
    ("CARGO_PROFILE_RELEASE_OPT_LEVEL", "s"),
    ("CARGO_PROFILE_RELEASE_LTO", "fat"),
    ("CARGO_PROFILE_RELEASE_CODEGEN_UNITS", "1"),
    ("CARGO_PROFILE_RELEASE_PANIC", "abort"),
];

const KERNELS_USER: &str = "#![no_std]
pub fn add(input: &[f32], total: &mut [f32]) -> bool {
    scoll_op_kernels::reduce(input, total, scoll_op_kernels::Sum).is_ok()
}";

const RUNTIME_USER: &str = r#"fn main() -> Result<(), Box<dyn std::error::Error>> {
    let world = scoll_runtime::init()?;
    let mut total = [world.rank() as i32 + 1];
    world.allreduce(&mut total, scoll_runtime::Sum)?;
    println!("{}", total[0]);
    Ok(())
}"#;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    crates: crate::Crates,
    /// A rustc of the workspace's rust-version, to check the crates with
    #[arg(long, value_name = "PATH")]
    oldest_rustc: Option<PathBuf>,
}

struct Crate {
    name: String,
    features: Vec<String>,
}

/// Without `verbs`, it leaves out the feature that needs the RDMA headers.
fn published(sh: &Shell, verbs: bool) -> Result<Vec<Crate>> {
    let metadata: Value =
        cmd!(sh, "cargo metadata --no-deps --format-version 1").read()?.parse()?;
    let packages = metadata["packages"].as_array().context("cargo lists no packages")?;
    let describe = |package: &Value| {
        let name = package["name"].as_str().unwrap_or_default().to_owned();
        for field in ["description", "license", "readme", "rust_version", "keywords", "categories"]
        {
            let value = package[field].get(0).unwrap_or(&package[field]);
            ensure!(value.is_string(), "the manifest of {name} has no {field}");
        }
        let features = package["features"].as_object().into_iter().flat_map(|all| all.keys());
        Ok(Crate {
            name,
            features: features.filter(|&one| verbs || one != "verbs").cloned().collect(),
        })
    };
    packages.iter().filter(|package| package["publish"].is_null()).map(describe).collect()
}

fn check_features(sh: &Shell, Crate { name, features }: &Crate) -> Result<()> {
    for set in 0..1 << features.len() {
        let chosen = features.iter().enumerate().filter(|(bit, _)| set >> bit & 1 == 1);
        let list = Vec::from_iter(chosen.map(|(_, feature)| feature.as_str())).join(",");
        cmd!(sh, "cargo check --quiet --locked -p {name} --no-default-features --features={list}")
            .run()?;
    }
    Ok(())
}

fn check_oldest(sh: &Shell, rustc: &Path, crates: &[&Crate]) -> Result<()> {
    let version = cmd!(sh, "{rustc} --version").read()?;
    ensure!(
        version.starts_with(&format!("rustc {OLDEST_RUST}.")),
        "{version} is not Rust {OLDEST_RUST}"
    );
    let options = crates.iter().flat_map(|Crate { name, features }| {
        let features = features.iter().map(move |feature| format!("--features={name}/{feature}"));
        features.chain([format!("--package={name}")])
    });
    let target = crate::target_dir(sh).join("oldest");
    Ok(cmd!(sh, "cargo check --quiet --locked --target-dir {target} {options...}")
        .env("RUSTC", rustc)
        .run()?)
}

/// A shell whose builds share their dependencies, and the folder that they go to.
fn as_user(root: &Shell) -> (Shell, PathBuf) {
    let (sh, built) = (root.clone(), crate::target_dir(root).join("alone"));
    sh.set_var("CARGO_TARGET_DIR", &built);
    sh.set_var("CARGO_PROFILE_DEV_DEBUG", "false");
    sh.set_var("CARGO_INCREMENTAL", "0");
    (sh, built)
}

/// Where a user gets the crates.
struct Source {
    /// What follows `name =` in a manifest.
    dependency: String,
    /// Cargo's configuration.
    config: String,
    /// The arguments of `cargo install`.
    command: Vec<String>,
}

/// A repository of the files as they are now, committed or not.
fn repository(sh: &Shell) -> Result<Source> {
    let git = sh.create_dir(crate::target_dir(sh).join("alone/scoll.git"))?;
    let url = format!("file://{}", git.display());
    cmd!(sh, "git init --quiet --bare --initial-branch=main {git}").run()?;
    cmd!(sh, "git --git-dir {git} --work-tree . add --all").run()?;
    cmd!(
        sh,
        "git --git-dir {git} --work-tree . -c user.name=xtask -c user.email= -c commit.gpgsign=false
         commit --quiet --allow-empty --no-verify --message snapshot"
    )
    .run()?;
    let command = vec!["--git".into(), url.clone(), "scoll-cli".into()];
    Ok(Source { dependency: format!("{{ git = {url:?} }}"), config: String::new(), command })
}

/// Cargo takes a package that it has unpacked or built once to be unchanged.
fn forget_packages(sh: &Shell, crates: &[Crate]) -> Result<()> {
    let registries = sh.read_dir(home::cargo_home()?.join("registry/src")).unwrap_or_default();
    // A registry's folder is named after its host, and the one for packaging has none.
    let is_local =
        |path: &&PathBuf| path.file_name().is_some_and(|it| it.to_string_lossy().starts_with('-'));
    for registry in registries.iter().filter(is_local) {
        for Crate { name, .. } in crates {
            sh.remove_path(registry.join(format!("{name}-{VERSION}")))?;
        }
    }
    let names = crates.iter().map(|one| format!("--package={}", one.name));
    Ok(cmd!(sh, "cargo clean --quiet {names...}").run()?)
}

/// The packages, unpacked in `folder`, where they stand in for the registry's.
/// Cargo builds either all of them or none, as `verify` says.
fn packages(root: &Shell, crates: &[Crate], verify: bool, folder: &Path) -> Result<Source> {
    let (sh, built) = &as_user(root);
    forget_packages(sh, crates)?;
    let names = crates.iter().map(|one| format!("--package={}", one.name));
    let skip = (!verify).then_some("--no-verify");
    cmd!(sh, "cargo package --quiet --locked --allow-dirty {skip...} {names...}").run()?;
    let unpacked = |name: &str| folder.join(format!("{name}-{VERSION}"));
    let mut config = String::from("[patch.crates-io]\n");
    for Crate { name, .. } in crates {
        let archive = built.join(format!("package/{name}-{VERSION}.crate"));
        cmd!(sh, "tar -xzmf {archive} -C {folder}").quiet().run()?;
        for licence in ["LICENSE-MIT", "LICENSE-APACHE"] {
            let same = sh.read_file(unpacked(name).join(licence))? == sh.read_file(licence)?;
            ensure!(same, "the {licence} of {name} is not the workspace's");
        }
        config += &format!("{name} = {{ path = {:?} }}\n", unpacked(name));
    }
    let command = vec!["--path".into(), unpacked("scoll-cli").display().to_string()];
    Ok(Source { dependency: format!("{VERSION:?}"), config, command })
}

/// Builds a `no_std` library, a program and the command in the empty `folder`, and runs a job.
fn use_from(root: &Shell, source: &Source, folder: &Path) -> Result<()> {
    let (sh, built) = &as_user(root);
    sh.change_dir(folder);
    sh.write_file(".cargo/config.toml", &source.config)?;
    let project = |name: &str, dependency: &str, file: &str, code: &str| {
        let manifest = format!(
            "package = {{ name = {name:?}, edition = \"2024\" }}\ndependencies.{dependency} = {}\n",
            source.dependency
        );
        sh.write_file(format!("{name}/Cargo.toml"), manifest)?;
        sh.write_file(format!("{name}/src/{file}"), code)?;
        anyhow::Ok(format!("--manifest-path={name}/Cargo.toml"))
    };
    let board = project("board", "scoll-op-kernels", "lib.rs", KERNELS_USER)?;
    let build = cross::cargo(sh, &cross::target_dir(root), "build", CORTEX_M4F)?;
    build.args(["--quiet", &board]).envs(FIRMWARE_PROFILE).run()?;
    let program = project("program", "scoll-runtime", "main.rs", RUNTIME_USER)?;
    cmd!(sh, "cargo build --quiet {program}").run()?;
    cmd!(sh, "cargo install --quiet --debug --root .").args(&source.command).run()?;

    let (scoll, program) = (folder.join("bin/scoll"), built.join("debug/program"));
    let totals = cmd!(sh, "{scoll} run -n 3 {program}").read()?;
    ensure!(totals.lines().eq(["6"; 3]), "three ranks should each print 6, not {totals:?}");
    Ok(cmd!(sh, "{scoll} bench allreduce --bytes 8,64k").run()?)
}

pub(crate) fn check(sh: &Shell, arguments: &Arguments) -> Result<()> {
    let verbs = arguments.crates.flag().is_some();
    let crates = published(sh, verbs)?;
    let buildable =
        Vec::from_iter(crates.iter().filter(|one| verbs || !one.name.ends_with("verbs")));
    buildable.iter().try_for_each(|one| check_features(sh, one))?;
    match &arguments.oldest_rustc {
        Some(rustc) => check_oldest(sh, rustc, &buildable)?,
        None => eprintln!("skipped: the check with Rust {OLDEST_RUST}; --oldest-rustc includes it"),
    }
    let (first, second) = (sh.create_temp_dir()?, sh.create_temp_dir()?);
    use_from(sh, &repository(sh)?, first.path())?;
    use_from(sh, &packages(sh, &crates, verbs, second.path())?, second.path())
}
