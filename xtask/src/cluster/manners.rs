//! What a job needs of its launcher beyond a start: ending it, numbering its programs, starting again.

use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::job::{PATIENCE, Tally};
use super::launchers::{Launch, Launcher};

/// Far less than the ranks would go on for if nothing ended them.
const PROMPTLY: Duration = Duration::from_secs(120);
/// A shell's word for the rank under any launcher.
const RANK: &str = "${PMI_RANK:-${PMIX_RANK:-$RANK}}";

pub(super) fn check(launch: &Launch<'_>, title: &str, tally: &mut Tally) {
    let (launcher, size) = (launch.launcher, launch.placement.len());
    let mut check = |what: &str, check: &dyn Fn() -> Result<()>| {
        tally.check(&format!("{title}: {what}"), || check().map(|()| String::new()));
    };
    check("an abort ends the job", &|| {
        let mut job = launch.start("abort 42")?;
        job.end_within(PROMPTLY)?;
        job.fail_with(&["last words"])?;
        // Slurm and torchrun have statuses of their own.
        let status = job.0[0].status().context("it has ended")?;
        let passes_on = matches!(launcher, Launcher::Scoll | Launcher::Mpiexec | Launcher::Mpirun);
        ensure!(status.code() == Some(42) || !passes_on, "{status}");
        Ok(())
    });
    check("a failed start ends the job", &|| {
        let script = format!("[ {RANK} = 1 ] && export SCOLL_SCRATCH=much; exec $0 census");
        let mut job = launch.start_script(&[], &script)?;
        job.end_within(PROMPTLY)?;
        job.fail_with(&["SCOLL_SCRATCH=much"]).map(drop)
    });
    if matches!(launcher, Launcher::Mpiexec | Launcher::Mpirun) {
        check("programs know their numbers", &|| {
            let program = launch.built.join("cluster-rank");
            let role = format!("applications : -n 2 {} applications", program.display());
            let numbers = launch.start(&role)?.succeed_within(PATIENCE)?;
            ensure!(numbers == format!("{:?}", [vec![0; size], vec![1; 2]].concat()), "{numbers}");
            Ok(())
        });
    }
    check("several sessions in a process", &|| {
        let serves_once = matches!(launcher, Launcher::Mpiexec | Launcher::SrunPmi2);
        let role = if serves_once { "sessions" } else { "sessions --again" };
        launch.start(role)?.succeed_within(PATIENCE).map(drop)
    });
    // The others serve a rank only once, or show the second program the keys of the first.
    if matches!(launcher, Launcher::Scoll | Launcher::Torchrun) {
        check("two programs in turn", &|| {
            launch.start_script(&[], "$0 census && $0 census")?.succeed_within(PATIENCE).map(drop)
        });
    }
    if launcher == Launcher::Torchrun {
        // The first attempt fails during the start, and the second after it. The third succeeds.
        let script = "[ $RANK$TORCHELASTIC_RESTART_COUNT = 10 ] && sleep 1 && exit 1; \
                      $0 census && [ $TORCHELASTIC_RESTART_COUNT = 2 ]";
        check("restarts", &|| {
            launch
                .start_script(&["--max-restarts", "2"], script)?
                .succeed_within(PATIENCE)
                .map(drop)
        });
    }
}
