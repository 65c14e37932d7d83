//! Checks the kernels, the trees, selection and the collectives on the board.
#![no_std]
#![no_main]

mod collectives;
mod components;
mod kernels;
mod switch;
mod trees;

scoll_firmware_board::main!(check);

fn check() -> scoll::Result<()> {
    let framework = scoll::Framework::builtin()?;
    kernels::check(framework.kernels())?;
    trees::check()?;
    components::check()?;
    collectives::check(framework)
}
