use anyhow::Result;
use xshell::Shell;
#[derive(clap::Args)]
pub(crate) struct Arguments {}
pub(crate) fn programs(_: &Shell) -> Result<()> {
    Ok(())
}
pub(crate) fn suite(_: &Shell, _: &Arguments) -> Result<()> {
    Ok(())
}
