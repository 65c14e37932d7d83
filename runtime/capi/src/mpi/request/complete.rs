//! The wait and test families.

use scoll_mpi::request::{Request as Core, Search, find_complete, test_all};

use super::{COMPLETE, callbacks, generalized};
use crate::mpi::comm::COMM_WORLD;
use crate::mpi::failure::{code_of, with_code};
use crate::mpi::prelude::*;
use crate::mpi::request::{REQUEST_NULL, Request};
use crate::mpi::status::Status;

/// In a longer array, a test of all checks the handles only once it succeeds.
const MOST_ALWAYS_CHECKED: usize = 256;

type Place = Out<Handle<Request>>;

#[derive(Clone, Copy, PartialEq)]
enum Way {
    Wait,
    Test,
    /// A test that leaves complete requests as they are.
    Peek,
}

/// For a call that a program may repeat for ever without the runtime being asked about anything.
/// The wait for a request is no such call, since its start has advanced what is in flight.
#[inline(always)]
fn advance() {
    if let Some(world) = COMM_WORLD.find() {
        world.advance();
    }
}

/// Waits for a request, which is then freed or made inactive, and has `report` store its status.
#[inline(always)]
fn collect(place: Place, way: Way, report: impl FnOnce(Status, &Result) -> Result) -> Result {
    let handle = place.get()?;
    let Some(request) = handle.slot() else {
        if handle != COMPLETE && handle != REQUEST_NULL {
            return Err(handle.invalid());
        }
        place.set(if way == Way::Peek { handle } else { REQUEST_NULL })?;
        return report(Status::EMPTY, &Ok(()));
    };
    if way == Way::Peek || request.generalized().is_some() {
        let (status, result) = collect_rarely(place, request, way);
        return report(status, &result).and(result);
    }
    let (status, result) = request.core().wait();
    let result = result.map_err(|failure| request.blame(failure));
    if !request.core().is_persistent() {
        request.remove(drop);
        place.set(REQUEST_NULL)?;
    }
    report(status.into(), &result).and(result)
}

#[inline(never)]
fn collect_rarely(place: Place, request: &'static Request, way: Way) -> (Status, Result) {
    let (status, result) = request.core().peek();
    let Some(generalized) = request.generalized().cloned() else {
        return (status.into(), result.map_err(|failure| request.blame(failure)));
    };
    let (status, result) =
        if result.is_ok() { callbacks::query(&generalized) } else { (Status::EMPTY, result) };
    if way == Way::Peek {
        return (status, result);
    }
    (status, result.and(generalized::release(request)).and(place.set(REQUEST_NULL)))
}

/// An array of requests. A search checks their handles only as far as it gets, since a program that
/// polls may make many for one array.
struct Requests {
    first: Place,
    count: usize,
    way: Way,
}

/// The request that a handle names, unless it is null or was complete at once.
#[inline(always)]
fn checked(handle: Handle<Request>) -> Result<Option<&'static Core<'static>>> {
    if handle == REQUEST_NULL || handle == COMPLETE {
        return Ok(None);
    }
    handle.slot().map(|request| Some(request.core())).ok_or_else(|| handle.invalid())
}

/// Whether a handle names a request that is active and complete.
#[inline(always)]
fn is_complete(handle: Handle<Request>) -> Result<bool> {
    Ok(checked(handle)?
        .map_or(handle == COMPLETE, |request| request.is_active() && !request.is_pending()))
}

impl Requests {
    #[inline(always)]
    fn new(first: Place, count: impl Integer, way: Way) -> Result<Self> {
        Ok(Self { first, count: first.slice(count)?.len(), way })
    }

    #[inline(always)]
    fn handles(&self) -> &[Handle<Request>] {
        self.first.slice(self.count).unwrap_or_default()
    }

    #[inline(always)]
    fn check(&self) -> Result {
        self.handles().iter().try_for_each(|&handle| checked(handle).map(drop))
    }

    #[inline(always)]
    fn advance(&self) {
        if self.way != Way::Wait {
            advance();
        }
    }

    fn search(&self) -> Result<Search> {
        for (at, &handle) in self.handles().iter().enumerate() {
            if is_complete(handle)? {
                self.advance();
                return Ok(Search::Found(at));
            }
        }
        let numbered = self.handles().iter().enumerate();
        let numbered = numbered.filter_map(|(at, handle)| Some((at, handle.slot()?.core())));
        let search = find_complete(numbered, self.way == Way::Wait);
        if search == Search::Inactive {
            advance();
        }
        Ok(search)
    }

    fn any(&self, index: Out<c_int>, flag: Out<c_int>, status: Out<Status>) -> Result {
        let (index, flag, search) = (index.required()?, flag.required()?, self.search()?);
        flag.flag(search != Search::Pending).and(index.set(UNDEFINED))?;
        match search {
            Search::Found(at) => {
                index.put(at).and(collect(self.first.at(at), self.way, |got, _| status.report(got)))
            }
            Search::Inactive => status.report_empty(),
            Search::Pending => Ok(()),
        }
    }

    /// Collects these requests into consecutive statuses.
    #[inline(always)]
    fn report(&self, requests: impl Iterator<Item = usize>, statuses: Out<Status>) -> Result {
        let mut first = Ok(());
        for (index, at) in requests.enumerate() {
            let collected = collect(
                self.first.at(at),
                self.way,
                #[inline(always)]
                |status, result| {
                    let Some(place) = statuses.at(index).optional() else { return Ok(()) };
                    place.set(status.with_error(result.as_ref().map_or_else(code_of, |()| SUCCESS)))
                },
            );
            if collected.is_err() && first.is_ok() {
                first = collected;
            }
        }
        first.map_err(|failure| with_code(failure, ERR_IN_STATUS))
    }

    /// One copy of [`report`](Self::report) for all its other callers.
    #[inline(never)]
    fn report_any(
        &self,
        requests: &mut dyn Iterator<Item = usize>,
        statuses: Out<Status>,
    ) -> Result {
        self.report(requests, statuses)
    }

    #[inline(always)]
    fn all(&self, flag: Out<c_int>, statuses: Out<Status>) -> Result {
        let flag = flag.required()?;
        // The last to be started is likely the last to complete.
        let requests = self.handles().iter().rev().filter_map(|handle| handle.slot());
        let is_done = self.way == Way::Wait || test_all(requests.map(Request::core));
        if is_done || self.count <= MOST_ALWAYS_CHECKED {
            self.check()?;
        }
        flag.flag(is_done)?;
        self.advance();
        let collected = 0..if is_done { self.count } else { 0 };
        match statuses.optional() {
            // Most programs ignore them, and a loop that knows so does not work them out.
            None if self.way == Way::Wait => self.report(collected, Out::NULL),
            _ => self.report_any(&mut { collected }, statuses),
        }
    }

    fn some(&self, count: Out<c_int>, indices: Out<c_int>, statuses: Out<Status>) -> Result {
        let count = count.required()?;
        let awaited = match self.check().and_then(|()| self.search())? {
            Search::Inactive => return count.set(UNDEFINED),
            Search::Pending => return count.set(0),
            Search::Found(at) => at,
        };
        // The standard wants all that can complete to be reported, so that none is starved.
        COMM_WORLD.get()?.catch_up()?;
        let mut found = 0;
        for (at, &handle) in self.handles().iter().enumerate() {
            if at == awaited || is_complete(handle)? {
                indices.at(found).put(at)?;
                found += 1;
            }
        }
        count.put(found)?;
        self.report_any(&mut indices.slice(found)?.iter().map(|&at| at as usize), statuses)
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

/// Waits for one request, or if there is a `flag` tests it.
#[inline(always)]
fn one(place: Place, way: Way, flag: Option<Out<c_int>>, status: Out<Status>) -> Result {
    let handle = place.get()?;
    let request = handle.slot().map(Request::core);
    let is_active = request.map_or(handle != REQUEST_NULL, Core::is_active);
    if request.is_none() && (flag.is_some() || !is_active) {
        advance();
    }
    if let Some(flag) = flag {
        let is_done = request.is_none_or(Core::test);
        flag.flag(is_done)?;
        if !is_done {
            return Ok(());
        }
    }
    if !is_active {
        return status.report_empty();
    }
    collect(
        place,
        way,
        #[inline(always)]
        |got, _| status.report(got),
    )
}

#[inline(always)]
pub(crate) fn wait(request: Place, status: Out<Status>) -> Result {
    one(request, Way::Wait, None, status)
}

#[inline(always)]
pub(crate) fn test(request: Place, flag: Out<c_int>, status: Out<Status>) -> Result {
    one(request, Way::Test, Some(flag), status)
}

pub(crate) fn request_get_status(
    mut request: Handle<Request>,
    flag: Out<c_int>,
    status: Out<Status>,
) -> Result {
    one(Out::new(&mut request), Way::Peek, Some(flag), status)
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

#[inline(always)]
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
