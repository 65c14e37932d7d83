//! The host's side of the firmware: runs images under QEMU, and plays the offload's other ranks.

mod emulator;
mod image;
mod job;
mod rank;
mod sizes;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::Parser;

use crate::emulator::Emulator;
use crate::image::Image;

/// Runs scoll's bare-metal images under QEMU. The board follows from the image's CPU.
#[derive(Parser)]
enum Task {
    /// Runs an image, and shows its log and its size
    Run { image: PathBuf },
    /// Runs the self-test, and checks that it fails on a wrong answer
    Selftest { image: PathBuf },
    /// Runs the offload's job, and checks that it fails on a corrupted kernel
    Offload { image: PathBuf },
    /// Measures the size-* images in a folder, and fails if one is over its budget
    Sizes { folder: PathBuf },
    /// Is one rank of the offload's job, whose line is the standard input
    #[command(hide = true)]
    Rank { rank: u8 },
}

fn run(image: &Image) -> Result<()> {
    let outcome = Emulator::start(image, None)?.finish()?;
    image.log(&outcome.output)?.iter().for_each(|line| println!("  {line}"));
    ensure!(outcome.status.success(), "the board failed with {}", outcome.status);
    println!("  passed, in {} bytes of flash", image.flash()?);
    Ok(())
}

fn selftest(path: &Path) -> Result<()> {
    let mut image = Image::read(path)?;
    run(&image)?;
    let answers = image.symbol_mut(&["ANSWERS"])?;
    answers[answers.len() - 1] ^= 0x10;
    let outcome = Emulator::start(&image, None)?.finish()?;
    let noticed = image.log(&outcome.output)?.iter().any(|line| line.contains("is wrong in case"));
    ensure!(noticed && !outcome.status.success(), "a wrong answer did not fail the self-test");
    println!("  fails, as it must, on one wrong answer");
    Ok(())
}

fn offload(path: &Path) -> Result<()> {
    let mut image = Image::read(path)?;
    let report = job::run(&image)?;
    report.lines.iter().for_each(|line| println!("  {line}"));
    ensure!(report.passed, "the job failed");
    println!("  passed, in {} bytes of flash", image.flash()?);
    image.corrupt_kernel()?;
    let report = job::run(&image)?;
    let noticed = report.lines.iter().any(|line| line.contains(rank::WRONG_BITS));
    ensure!(
        noticed && !report.passed,
        "a corrupted kernel did not fail the job: {:#?}",
        report.lines
    );
    println!("  fails, as it must, with a corrupted kernel on the board");
    Ok(())
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Run { image } => run(&Image::read(&image)?),
        Task::Selftest { image } => selftest(&image),
        Task::Offload { image } => offload(&image),
        Task::Sizes { folder } => sizes::check(&folder),
        Task::Rank { rank } => rank::run(rank),
    }
}
