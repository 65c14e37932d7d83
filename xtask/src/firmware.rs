//! Builds the images of `scoll/firmware` and the C library, and runs them under QEMU.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use xshell::{Cmd, Shell, cmd};

use crate::cross::{self, CORTEX_M4F, RISC_V};
use crate::debian;

const HOST_CRATES: [&str; 3] =
    ["-pscoll-firmware-host", "-pscoll-firmware-serial", "-pscoll-firmware-c-generator"];
const BOARD_CRATES: [&str; 4] =
    ["-pscoll-firmware", "-pscoll-firmware-board", "-pscoll-firmware-probes", "-pscoll-firmware-c"];
const EMULATORS: [&str; 2] = ["qemu-system-arm", "qemu-system-riscv32"];
const LIBRARY: &str = "libscoll_embedded.a";
const HEADER: &str = "scoll_embedded.h";

#[derive(clap::Args)]
pub(crate) struct Library {
    /// A bare-metal Rust target
    #[arg(long, default_value = CORTEX_M4F)]
    target: String,
}

/// The firmware's workspace, which builds in `target/firmware`.
pub(crate) struct Firmware {
    sh: Shell,
    built: PathBuf,
}

impl Firmware {
    pub(crate) fn enter(root: &Shell) -> Self {
        let (sh, built) = (root.clone(), cross::target_dir(root));
        sh.change_dir("scoll/firmware");
        sh.set_var("CARGO_TARGET_DIR", &built);
        Self { sh, built }
    }

    fn release(&self, action: &str, target: &str) -> Result<Cmd<'_>> {
        Ok(cross::cargo(&self.sh, &self.built, action, target)?
            .args(["--quiet", "--locked"])
            .quiet())
    }

    fn images(&self, target: &str) -> PathBuf {
        self.built.join(target).join("release")
    }

    fn host(&self, task: &str, path: PathBuf) -> Result<()> {
        let run =
            cmd!(self.sh, "cargo run --quiet --locked -pscoll-firmware-host -- {task} {path}");
        Ok(run.quiet().run()?)
    }

    pub(crate) fn lint(&self) -> Result<()> {
        cmd!(self.sh, "cargo build --quiet --locked {HOST_CRATES...} --all-targets")
            .env("RUSTC_WORKSPACE_WRAPPER", crate::CLIPPY)
            .env("CLIPPY_ARGS", "-Dwarnings")
            .run()?;
        for target in [CORTEX_M4F, RISC_V] {
            self.release("clippy", target)?
                .args(BOARD_CRATES)
                .args(["--", "-D", "warnings"])
                .run()?;
        }
        Ok(())
    }

    /// Puts the emulators on the path, unless they are installed.
    fn provide_emulators(&self) -> Result<()> {
        let sh = &self.sh;
        if EMULATORS.iter().all(|program| cmd!(sh, "{program} --version").output().is_ok()) {
            return Ok(());
        }
        let (folder, packages) = (self.built.join("qemu"), ["qemu-system-arm", "qemu-system-misc"]);
        debian::once(sh, &folder, || debian::unpack_qemu(sh, &packages, &EMULATORS))
            .with_context(|| format!("install {}", EMULATORS.join(" and ")))?;
        sh.set_var("PATH", format!("{}/launchers:{}", folder.display(), sh.var("PATH")?));
        Ok(())
    }

    pub(crate) fn test(&self) -> Result<()> {
        self.provide_emulators()?;
        cmd!(self.sh, "cargo test --quiet --locked -pscoll-firmware-serial --test link").run()?;
        for target in [CORTEX_M4F, RISC_V] {
            println!("{target}: building");
            self.release("build", target)?.run()?;
            for image in ["selftest", "offload"] {
                println!("{target}: {image}");
                self.host(image, self.images(target).join(image))?;
            }
            println!("{target}: sizes and panic paths");
            self.probe(target)?;
        }
        println!("{CORTEX_M4F}: the C example");
        self.run_c_example()
    }

    /// The probes are built apart from the other images, whose logging they must not have.
    fn probe(&self, target: &str) -> Result<()> {
        let build = || {
            Ok::<_, anyhow::Error>(self.release("build", target)?.arg("-pscoll-firmware-probes"))
        };
        build()?.run()?;
        self.host("sizes", self.images(target))?;
        let control = build()?
            .args(["--bin=no-panic", "--features=control"])
            .ignore_status()
            .read_stderr()?;
        ensure!(
            control.contains("a_kernel_or_a_tree_can_panic"),
            "a panic path did not stop the link: {control}"
        );
        println!("  the kernels and topo link with no panic handler; an added panic path does not");
        Ok(())
    }

    /// Returns the folder that holds the library and its header.
    pub(crate) fn c_library(&self, Library { target }: &Library) -> Result<PathBuf> {
        self.release("build", target)?.arg("-pscoll-firmware-c").run()?;
        let folder = self.sh.create_dir(self.built.join("c").join(target))?;
        self.sh.copy_file(self.images(target).join(LIBRARY), &folder)?;
        let header =
            cmd!(self.sh, "cargo run --quiet --locked -pscoll-firmware-c-generator").read()?;
        self.sh.write_file(folder.join(HEADER), header + "\n")?;
        Ok(folder)
    }

    fn run_c_example(&self) -> Result<()> {
        let folder = self.c_library(&Library { target: CORTEX_M4F.into() })?;
        let header = self.sh.read_file(folder.join(HEADER))?;
        let declared = header
            .lines()
            .filter(|line| line.ends_with(");"))
            .filter_map(|line| line.split([' ', '(']).nth(1));
        let required = declared.map(|name| format!("-Wl,--require-defined={name}"));
        let everything = Vec::from_iter(required.chain(["-DWITH_TABLE".into()]));
        for (what, options) in
            [("with the functions that it names", &[][..]), ("with all of them", &everything)]
        {
            let image = self.built.join("c/example");
            cmd!(
                self.sh,
                "arm-none-eabi-gcc -mcpu=cortex-m4 -mfpu=fpv4-sp-d16 -mfloat-abi=hard -Os -std=c99
                 -Wall -Wextra -Wpedantic -Werror -ffreestanding -nostdlib -Wl,--gc-sections,-z,noexecstack
                 -T c/example/mps2.ld c/example/start.c c/example/main.c
                 -I {folder} -L {folder} -lscoll_embedded {options...} -o {image}"
            )
            .quiet()
            .run()?;
            println!("  {what}:");
            self.host("run", image)?;
        }
        Ok(())
    }
}
