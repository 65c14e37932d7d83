//! The two ways in which an algorithm can run: as a future in an arena, or at once.

use core::future::poll_fn;
use core::task::Poll;

use super::exchange::Route;
use super::lanes::Turn;
use super::pipeline::{self, Stages};
use super::varied;
use crate::{Arena, Result, Task};

pub(super) trait Driver<'a> {
    type Output;

    fn drive(self, turn: Turn<'a>, stages: impl Stages + 'a) -> Self::Output;

    /// For a call in which only pairs of ranks know each block's length.
    fn drive_varied(self, turn: Turn<'a>, route: impl Route + 'a) -> Self::Output;
}

impl<'a> Driver<'a> for Arena<'a> {
    type Output = Result<Task<'a>>;

    #[inline(always)]
    fn drive(self, turn: Turn<'a>, stages: impl Stages + 'a) -> Self::Output {
        let mut turn = turn.queued();
        if pipeline::is_one_step(&turn, &stages) {
            let mut posted = turn.take_over();
            return self.place(poll_fn(
                #[inline(always)]
                move |_| {
                    if let Some(stall) = pipeline::one_round(&mut turn, &stages, &mut posted, || ())
                    {
                        return turn.diagnose(stall);
                    }
                    turn.end(stages.hears_from_all(&turn));
                    Poll::Ready(Ok(()))
                },
            ));
        }
        self.place(async move {
            poll_fn(|_| if turn.begin() { Poll::Ready(()) } else { Poll::Pending }).await;
            stages.run(&turn).await?;
            turn.end(stages.hears_from_all(&turn));
            Ok(())
        })
    }

    #[inline(always)]
    fn drive_varied(self, turn: Turn<'a>, route: impl Route + 'a) -> Self::Output {
        self.place(varied::run(turn.queued(), route, turn.take_over()))
    }
}

/// Takes a call of one step as far as it goes without a long wait, and says whether it finished.
/// Nothing here is called through a pointer, so the compiler folds it into its caller. It holds
/// what is to be done between posting and reading.
pub(super) struct AtOnce<F>(pub(super) F);

impl<'a, F: FnOnce()> Driver<'a> for AtOnce<F> {
    type Output = bool;

    #[inline(always)]
    fn drive(self, turn: Turn<'a>, stages: impl Stages + 'a) -> bool {
        if !pipeline::is_one_step(&turn, &stages) {
            return false;
        }
        let (mut turn, mut posted) = (turn.queued(), turn.take_over());
        if pipeline::one_round(&mut turn, &stages, &mut posted, self.0).is_some() {
            turn.hand_over(posted);
            turn.end(false);
            return false;
        }
        turn.end(stages.hears_from_all(&turn));
        true
    }

    #[inline(always)]
    fn drive_varied(self, turn: Turn<'a>, route: impl Route + 'a) -> bool {
        varied::attempt(turn, route)
    }
}
