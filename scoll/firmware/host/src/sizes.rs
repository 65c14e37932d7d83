//! What a kernel and an allreduce add to an empty image.

use std::path::Path;

use anyhow::{Result, ensure};

use crate::emulator::Emulator;
use crate::image::Image;

/// The image, what it holds, and the flash and RAM that it must stay under.
const BUDGETS: [(&str, &str, [u64; 2]); 2] = [
    ("size-sum", "one f32 sum", [1 << 10, 256]),
    ("size-allreduce", "an allreduce with its tree", [12 << 10, 2 << 10]),
];

/// Flash, and static data together with the deepest stack of a run.
fn measure(path: &Path) -> Result<[u64; 2]> {
    let image = Image::read(path)?;
    let outcome = Emulator::start(&image, None)?.finish()?;
    ensure!(outcome.status.success(), "{} failed with {}", path.display(), outcome.status);
    let stack = u32::from_le_bytes(outcome.output.as_slice().try_into()?);
    Ok([image.flash()?, image.static_ram()? + u64::from(stack)])
}

pub fn check(folder: &Path) -> Result<()> {
    let empty = measure(&folder.join("size-empty"))?;
    for (name, what, [most_flash, most_ram]) in BUDGETS {
        let whole = measure(&folder.join(name))?;
        let [flash, ram] = [0, 1].map(|at| whole[at].saturating_sub(empty[at]));
        println!(
            "  {what} adds {flash} bytes of flash (budget {most_flash}) and {ram} of RAM (budget {most_ram})"
        );
        ensure!(flash < most_flash && ram < most_ram, "{what} is over its budget");
    }
    Ok(())
}
