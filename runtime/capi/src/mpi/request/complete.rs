//! The wait and test families.

use scoll_runtime::raw::Operation;

use super::{EMPTY_SUCCESS, Outcome, State, wait_until};
use crate::mpi::prelude::*;

type Place = Out<Handle<Request>>;

#[derive(Clone, Copy, PartialEq)]
enum Way {
    Wait,
    Test,
    /// A test that leaves complete requests as they are.
    Peek,
}

/// An array of requests, whose handles are all valid or null.
struct Requests {
    first: Place,
    count: usize,
    way: Way,
}

impl Requests {
    fn new(first: Place, count: impl Integer, way: Way) -> Result<Self> {
        for handle in first.slice(count)?.iter().filter(|&&handle| handle != REQUEST_NULL) {
            handle.get()?;
        }
        Ok(Self { first, count: count.count()?, way })
    }

    /// What `ask` says about the request at `at`, unless that is null.
    fn with<T>(&self, at: usize, ask: impl FnOnce(&Request) -> T) -> Option<T> {
        let handle = self.first.at(at).get().ok().filter(|&handle| handle != REQUEST_NULL)?;
        handle.get().ok().map(ask)
    }

    fn those(&self, test: impl Fn(&Request) -> bool) -> impl Iterator<Item = usize> {
        (0..self.count).filter(move |&at| self.with(at, &test) == Some(true))
    }

    fn complete(&self) -> impl Iterator<Item = usize> {
        self.those(|request| !request.is_pending() && request.is_active())
    }

    /// Waits until some request is complete, or advances them. Says whether any is active.
    fn await_any(&self) -> bool {
        let mut active = self.those(Request::is_active);
        let Some(first) = active.next() else { return false };
        if self.way != Way::Wait {
            self.with(first, Request::test);
        } else if active.next().is_none() {
            self.with(first, |request| _ = request.wait());
        } else if let Some(collective) = self.those(Request::is_collective).next() {
            // A collective's own wait also finds out if ranks disagree.
            while self.complete().next().is_none() {
                self.with(collective, |request| {
                    _ = request.step(|operation| operation.into_iter().for_each(Operation::idle));
                });
            }
        } else if let Err(failure) = wait_until(|| self.complete().next().is_some()) {
            (0..self.count).for_each(|at| _ = self.with(at, |request| request.give_up(&failure)));
        }
        true
    }

    /// Waits for the outcome of a request, which is then freed or made inactive.
    #[inline(always)]
    fn collect(&self, at: usize) -> Result<Outcome> {
        let place = self.first.at(at);
        let handle = place.get()?;
        if handle == REQUEST_NULL {
            return Ok(EMPTY_SUCCESS);
        }
        let request = handle.get()?;
        if request.is_shared {
            let left = if self.way == Way::Peek { handle } else { REQUEST_NULL };
            return place.set(left).map(|()| EMPTY_SUCCESS);
        }
        let (status, mut result) = request.outcome();
        match &request.generalized {
            _ if self.way == Way::Peek => {}
            None if request.is_persistent => *lock(&request.state) = State::Inactive,
            None => drop(place.free()?),
            Some(_) => {
                let request = handle.share()?;
                let released = request.generalized.iter().try_for_each(|it| it.release(handle));
                result = result.and(released).and(place.set(REQUEST_NULL));
            }
        }
        Ok((status, result))
    }

    fn any(&self, index: Out<c_int>, flag: Out<c_int>, status: Out<Status>) -> Result {
        let (index, flag) = (index.required()?, flag.required()?);
        let (is_active, found) = (self.await_any(), self.complete().next());
        let is_done = found.is_some() || !is_active;
        flag.flag(is_done).and(index.put_or_undefined(found))?;
        match found {
            Some(at) => self.collect(at).and_then(|(got, result)| status.report(got).and(result)),
            None if is_done => status.report_empty(),
            None => Ok(()),
        }
    }

    /// Collects these requests into consecutive statuses.
    fn report(&self, requests: impl Iterator<Item = usize>, statuses: Out<Status>) -> Result {
        let mut first = Ok(());
        for (index, at) in requests.enumerate() {
            let (status, result) = self.collect(at)?;
            let error = result.as_ref().map_or_else(Failure::code, |()| SUCCESS);
            statuses
                .at(index)
                .optional()
                .map_or(Ok(()), |place| place.set(status.with_error(error)))?;
            first = first.and(result);
        }
        first.map_err(|failure| failure.with_code(ERR_IN_STATUS))
    }

    fn all(&self, flag: Out<c_int>, statuses: Out<Status>) -> Result {
        let flag = flag.required()?;
        let is_done = self.way == Way::Wait
            || self.those(|request| request.test() && request.is_pending()).next().is_none();
        flag.flag(is_done)?;
        self.report((0..self.count).filter(|_| is_done), statuses)
    }

    fn some(&self, count: Out<c_int>, indices: Out<c_int>, statuses: Out<Status>) -> Result {
        if !self.await_any() {
            return count.set(UNDEFINED);
        }
        let found = Vec::from_iter(self.complete());
        count
            .put(found.len())
            .and(indices.fill(found.len(), found.iter().map(|&at| at as c_int)))?;
        self.report(found.into_iter(), statuses)
    }
}

/// The calls that only look take their requests by value.
fn peek(
    count: c_int,
    requests: In<Handle<Request>>,
    then: impl FnOnce(Requests) -> Result,
) -> Result {
    let mut copy = [requests.slice(count)?, &[REQUEST_NULL]].concat();
    then(Requests::new(Out::array(&mut copy), count, Way::Peek)?)
}

pub(crate) fn wait(request: Place, status: Out<Status>) -> Result {
    let one = Requests::new(request, 1, Way::Wait)?;
    if one.with(0, |request| !request.is_persistent || request.is_active()) != Some(true) {
        return status.report_empty();
    }
    one.collect(0).and_then(|(got, result)| status.report(got).and(result))
}

pub(crate) fn test(request: Place, flag: Out<c_int>, status: Out<Status>) -> Result {
    testany(1, request, Out::new(&mut 0), flag, status)
}

pub(crate) fn request_get_status(
    mut request: Handle<Request>,
    flag: Out<c_int>,
    status: Out<Status>,
) -> Result {
    Requests::new(Out::new(&mut request), 1, Way::Peek)?.any(Out::new(&mut 0), flag, status)
}

pub(crate) fn waitany(
    count: c_int,
    requests: Place,
    index: Out<c_int>,
    status: Out<Status>,
) -> Result {
    Requests::new(requests, count, Way::Wait)?.any(index, Out::new(&mut 0), status)
}

pub(crate) fn testany(
    count: c_int,
    requests: Place,
    index: Out<c_int>,
    flag: Out<c_int>,
    status: Out<Status>,
) -> Result {
    Requests::new(requests, count, Way::Test)?.any(index, flag, status)
}

pub(crate) fn request_get_status_any(
    count: c_int,
    requests: In<Handle<Request>>,
    index: Out<c_int>,
    flag: Out<c_int>,
    status: Out<Status>,
) -> Result {
    peek(count, requests, |requests| requests.any(index, flag, status))
}

pub(crate) fn waitall(count: c_int, requests: Place, statuses: Out<Status>) -> Result {
    Requests::new(requests, count, Way::Wait)?.all(Out::new(&mut 0), statuses)
}

pub(crate) fn testall(
    count: c_int,
    requests: Place,
    flag: Out<c_int>,
    statuses: Out<Status>,
) -> Result {
    Requests::new(requests, count, Way::Test)?.all(flag, statuses)
}

pub(crate) fn request_get_status_all(
    count: c_int,
    requests: In<Handle<Request>>,
    flag: Out<c_int>,
    statuses: Out<Status>,
) -> Result {
    peek(count, requests, |requests| requests.all(flag, statuses))
}

pub(crate) fn waitsome(
    count: c_int,
    requests: Place,
    found: Out<c_int>,
    indices: Out<c_int>,
    statuses: Out<Status>,
) -> Result {
    Requests::new(requests, count, Way::Wait)?.some(found, indices, statuses)
}

pub(crate) fn testsome(
    count: c_int,
    requests: Place,
    found: Out<c_int>,
    indices: Out<c_int>,
    statuses: Out<Status>,
) -> Result {
    Requests::new(requests, count, Way::Test)?.some(found, indices, statuses)
}

pub(crate) fn request_get_status_some(
    count: c_int,
    requests: In<Handle<Request>>,
    found: Out<c_int>,
    indices: Out<c_int>,
    statuses: Out<Status>,
) -> Result {
    peek(count, requests, |requests| requests.some(found, indices, statuses))
}
