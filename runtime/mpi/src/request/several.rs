//! Waiting for, and testing, several requests at once. A look at them all is linear in their number.

use super::{Job, Request, State};

/// What a search among requests has found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Search {
    /// None is active.
    Inactive,
    /// All that are active are pending.
    Pending,
    /// The one with this number is complete, or in a wait is the only one left to wait for.
    Found(usize),
}

/// Looks among numbered requests for one that is active and complete, until there is one if it
/// `waits`. If a wait can never end, the request in whose name it waited completes with the error.
pub fn find_complete<'r, 'c: 'r>(
    requests: impl Iterator<Item = (usize, &'r Request<'c>)> + Clone,
    waits: bool,
) -> Search {
    let active = requests.filter(|(_, request)| request.is_active());
    let complete = || active.clone().find(|(_, request)| !request.is_pending()).map(|(at, _)| at);
    let Some((first_at, first)) = active.clone().next() else { return Search::Inactive };
    if !waits {
        return if first.test() {
            Search::Found(first_at)
        } else {
            complete().map_or(Search::Pending, Search::Found)
        };
    }
    if active.clone().nth(1).is_none() {
        return Search::Found(first_at);
    }
    // A collective's own wait also finds out if ranks disagree.
    let is_collective = |request: &Request<'_>| {
        matches!(request.state.get(), State::Job | State::JobWith(_))
            && request.job(|job| matches!(job, Job::Collective(..)))
    };
    if let Some((_, collective)) = active.clone().find(|(_, request)| is_collective(request)) {
        loop {
            if let Some(at) = complete() {
                return Search::Found(at);
            }
            collective.job(|job| {
                if let Job::Collective(operation, _) = job {
                    operation.idle();
                }
            });
        }
    }
    let awaited = |(at, request): (usize, &'r Request<'c>)| match request.state.get() {
        State::Transfer(transfer) => Some((at, request, transfer)),
        State::Job | State::JobWith(_) => {
            request.job(Job::awaited).map(|transfer| (at, request, transfer))
        }
        _ => None,
    };
    let mut found = None;
    let is_done = || {
        found = complete();
        found.is_some()
    };
    let (at, named, waited) = match active.clone().find_map(awaited) {
        Some((at, request, transfer)) => (at, request, request.team.wait_any(transfer, is_done)),
        None => (first_at, first, first.team.wait_until(is_done)),
    };
    waited.unwrap_or_else(|error| named.give_up(error.into()));
    Search::Found(found.unwrap_or(at))
}

/// Advances all that the process has in flight if any of these is pending, and says whether none is.
pub fn test_all<'r, 'c: 'r>(mut requests: impl Iterator<Item = &'r Request<'c>>) -> bool {
    requests.all(|request| !request.is_pending() || request.test())
}
