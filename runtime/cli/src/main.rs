//! The `scoll` command.

mod run;

use std::process::ExitCode;

use clap::Parser;

/// Collective communication: starts jobs, and shows, measures and tunes what runs in them.
#[derive(Parser)]
#[command(name = "scoll", version)]
enum Command {
    Run(run::Arguments),
}

fn ranks(text: &str) -> Result<usize, String> {
    let most = scoll_runtime::MAX_RANKS;
    text.trim()
        .parse()
        .ok()
        .filter(|ranks| (1..=most).contains(ranks))
        .ok_or(format!("a job has 1 to {most} ranks"))
}

fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Run(arguments) => run::main(arguments),
    };
    let Err(error) = result else { return ExitCode::SUCCESS };
    // A reader that has seen enough, such as `head`, is not worth a message.
    if error
        .downcast_ref::<std::io::Error>()
        .is_none_or(|error| error.kind() != std::io::ErrorKind::BrokenPipe)
    {
        eprintln!("scoll: {error:#}");
    }
    ExitCode::from(error.downcast_ref::<run::JobFailed>().map_or(1, |failed| failed.status))
}
