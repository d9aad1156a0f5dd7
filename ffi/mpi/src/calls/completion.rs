//! Waiting for requests, and testing, cancelling and freeing them.

use tautline::{Deadline, Endpoint};

use crate::prelude::*;
use crate::request::{self, COMPLETE, Completion, REQUESTS, Requests, State, complete_fast};
use crate::runtime::endpoint;

/// Runs a call that completes requests, and then unpacks detached receives.
#[inline]
fn completing(body: impl FnOnce(&mut Requests) -> Result) -> Result {
    let result = body(&mut REQUESTS.borrow_mut());
    request::unpack_detached();
    result
}

/// Fills in the statuses of a call that completes several requests. Their error fields are
/// written only if one of them fails.
struct StatusWriter {
    statuses: Out<MPI_Status>,
    count: usize,
    first_error: Option<Error>,
    /// Whether the error fields are being written.
    writes_errors: bool,
    has_fault: bool,
}

impl StatusWriter {
    #[inline]
    fn new(statuses: Out<MPI_Status>) -> Self {
        Self { statuses, count: 0, first_error: None, writes_errors: false, has_fault: false }
    }

    #[inline]
    fn add(&mut self, completion: Completion) {
        self.statuses.at(self.count).report(completion.status);
        if completion.error.is_some() || self.writes_errors {
            self.add_error(completion.error);
        }
        self.count += 1;
    }

    /// Adds requests for as long as [`complete_fast`] takes them. It does nothing once error fields
    /// are being written.
    #[inline(never)]
    fn add_fast(&mut self, endpoint: &Endpoint, requests: &mut [MPI_Request]) {
        let (mut count, statuses) = (self.count, self.statuses);
        let skipped = if self.writes_errors { requests.len() } else { count };
        let mut reaper = tautline::raw::Reaper::new(endpoint);
        for request in &mut requests[skipped..] {
            if complete_fast(request, statuses.at(count), |raw| reaper.reap(raw)).is_none() {
                break;
            }
            count += 1;
        }
        self.count = count;
    }

    /// Adds a request that is ready. An inactive request gets the empty status, with its error
    /// field.
    fn add_ready(&mut self, table: &mut Requests, request: &mut MPI_Request) -> Result {
        if table.readiness(*request)?.is_none() {
            self.statuses.at(self.count).report_error(MPI_SUCCESS);
        }
        table.wait(request).map(|completion| self.add(completion))
    }

    #[cold]
    fn add_error(&mut self, error: Option<Error>) {
        self.mark(error.as_ref().map_or(MPI_SUCCESS, Error::class));
        self.has_fault |= error.as_ref().is_some_and(is_fault);
        // An exception must reach the caller, whatever has failed before it.
        if self.first_error.is_none() || error.as_ref().is_some_and(Error::is_exception) {
            self.first_error = self.first_error.take().filter(Error::is_exception).or(error);
        }
    }

    /// Writes the error field of the next status, and of all before it the first time.
    fn mark(&mut self, class: c_int) {
        if !std::mem::replace(&mut self.writes_errors, true) {
            (0..self.count).for_each(|index| self.statuses.at(index).report_error(MPI_SUCCESS));
        }
        self.statuses.at(self.count).report_error(class);
    }

    /// Completes the requests that are ready, and marks the others as pending. Returns whether
    /// all have completed.
    fn add_rest(&mut self, table: &mut Requests, requests: &mut [MPI_Request]) -> Result<bool> {
        let mut all = true;
        for request in requests {
            if table.readiness(*request)? == Some(false) {
                self.mark(MPI_ERR_PENDING);
                self.count += 1;
            } else {
                self.add_ready(table, request)?;
            }
            all &= table.readiness(*request)?.is_none();
        }
        Ok(all)
    }

    #[inline]
    fn into_result(self) -> Result {
        self.first_error.map_or(Ok(()), |error| Err(error.in_status()))
    }
}

/// Whether an error may keep other requests from completing. A truncation does not, and programs
/// expect the others to complete after one.
fn is_fault(error: &Error) -> bool {
    error.class() != MPI_ERR_TRUNCATE
}

#[cold]
fn any_has_failed(table: &mut Requests, requests: &[MPI_Request]) -> Result<bool> {
    for &request in requests {
        let error = table.peek(request)?.and_then(|completion| completion.error);
        if error.as_ref().is_some_and(is_fault) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// A request that is null or inactive gives the empty status, its error field included.
#[inline]
fn wait_one(table: &mut Requests, request: &mut MPI_Request, status: Out<MPI_Status>) -> Result {
    if !status.is_null() && table.readiness(*request)?.is_none() {
        return status.set(MPI_Status::EMPTY);
    }
    table.wait(request)?.report(status)
}

#[inline]
pub fn MPI_Wait(request: Out<MPI_Request>, status: Out<MPI_Status>) -> Result {
    completing(|table| wait_one(table, &mut request.slice(1)?[0], status))
}

pub fn MPI_Test(request: Out<MPI_Request>, flag: Out<c_int>, status: Out<MPI_Status>) -> Result {
    let mut index = MPI_UNDEFINED;
    any(request.slice(1)?, Some(flag), &mut index, status)
}

/// Waits for each request in turn, which takes linear time. It looks at the later requests only
/// after the endpoint has counted an error.
#[inline]
pub fn MPI_Waitall(count: c_int, requests: Out<MPI_Request>, statuses: Out<MPI_Status>) -> Result {
    let (endpoint, requests) = (endpoint()?, requests.slice(natural(count, MPI_ERR_COUNT)?)?);
    completing(|table| {
        let (mut writer, mut error_count) = (StatusWriter::new(statuses), 0);
        loop {
            writer.add_fast(endpoint, requests);
            let Some(request) = requests.get_mut(writer.count) else { break };
            if table.readiness(*request)? != Some(false) {
                writer.add_ready(table, request)?;
            } else if !writer.has_fault && endpoint.error_count() == error_count {
                endpoint.wait_for_progress(Deadline::NEVER);
                endpoint.take_in_at_hand(requests.len() - writer.count - 1);
            } else {
                // This request may be waiting for a rank that a failure has blocked. So return
                // early if any request has failed.
                error_count = endpoint.error_count();
                let rest = &mut requests[writer.count..];
                if writer.has_fault || any_has_failed(table, rest)? {
                    writer.add_rest(table, rest)?;
                }
            }
        }
        writer.into_result()
    })
}

pub fn MPI_Testall(
    count: c_int,
    requests: Out<MPI_Request>,
    flag: Out<c_int>,
    statuses: Out<MPI_Status>,
) -> Result {
    let (endpoint, requests) = (endpoint()?, requests.slice(natural(count, MPI_ERR_COUNT)?)?);
    flag.set(0)?;
    endpoint.progress();
    completing(|table| {
        let mut all_ready = true;
        for &request in requests.iter() {
            all_ready = all_ready && table.readiness(request)? != Some(false);
        }
        let mut writer = StatusWriter::new(statuses);
        if all_ready || endpoint.error_count() > 0 && any_has_failed(table, requests)? {
            flag.set(writer.add_rest(table, requests)?.into())?;
        }
        writer.into_result()
    })
}

/// Makes progress once, or until a request is ready if `blocks` is set. Returns the index of the
/// first ready request, the number of requests if none is ready, or `None` if none is active.
fn first_ready(
    table: &mut Requests,
    requests: &[MPI_Request],
    blocks: bool,
) -> Result<Option<usize>> {
    let endpoint = endpoint()?;
    for round in 0usize.. {
        let mut any_active = false;
        for (index, &request) in requests.iter().enumerate() {
            match table.readiness(request)? {
                Some(true) => return Ok(Some(index)),
                readiness => any_active |= readiness.is_some(),
            }
        }
        match (any_active, round, blocks) {
            (false, ..) => return Ok(None),
            (true, 0, _) => endpoint.progress(),
            (true, _, true) => drop(endpoint.wait_for_progress(Deadline::NEVER)),
            (true, _, false) => break,
        }
    }
    Ok(Some(requests.len()))
}

/// Completes one of the requests. It waits if `flag` is `None`, and otherwise only tests.
fn any(
    requests: &mut [MPI_Request],
    flag: Option<Out<c_int>>,
    index: &mut c_int,
    status: Out<MPI_Status>,
) -> Result {
    let set_flag = |done: bool| flag.map_or(Ok(()), |flag| flag.set(done.into()));
    set_flag(false)?;
    *index = MPI_UNDEFINED;
    completing(|table| {
        let Some(first) = first_ready(table, requests, flag.is_none())? else {
            set_flag(true)?;
            return if status.is_null() { Ok(()) } else { status.set(MPI_Status::EMPTY) };
        };
        let Some(request) = requests.get_mut(first) else { return Ok(()) };
        let completion = table.wait(request)?;
        *index = first as c_int;
        set_flag(!completion.is_interruption())?;
        completion.report(status)
    })
}

pub fn MPI_Waitany(
    count: c_int,
    requests: Out<MPI_Request>,
    index: Out<c_int>,
    status: Out<MPI_Status>,
) -> Result {
    any(requests.slice(natural(count, MPI_ERR_COUNT)?)?, None, &mut index.slice(1)?[0], status)
}

pub fn MPI_Testany(
    count: c_int,
    requests: Out<MPI_Request>,
    index: Out<c_int>,
    flag: Out<c_int>,
    status: Out<MPI_Status>,
) -> Result {
    any(
        requests.slice(natural(count, MPI_ERR_COUNT)?)?,
        Some(flag),
        &mut index.slice(1)?[0],
        status,
    )
}

fn some(
    (count, requests): (c_int, Out<MPI_Request>),
    blocks: bool,
    (outcount, indices, statuses): (Out<c_int>, Out<c_int>, Out<MPI_Status>),
) -> Result {
    let requests = requests.slice(natural(count, MPI_ERR_COUNT)?)?;
    indices.slice(requests.len().min(1))?;
    outcount.set(MPI_UNDEFINED)?;
    // Make progress first, so that a request that is always ready cannot starve the others.
    endpoint()?.progress();
    completing(|table| {
        let Some(first) = first_ready(table, requests, blocks)? else { return Ok(()) };
        let mut writer = StatusWriter::new(statuses);
        for (index, request) in requests.iter_mut().enumerate().skip(first) {
            if table.readiness(*request)? == Some(true) {
                indices.at(writer.count).set(index as c_int)?;
                writer.add(table.wait(request)?);
            }
        }
        outcount.set(writer.count as c_int)?;
        writer.into_result()
    })
}

pub fn MPI_Waitsome(
    incount: c_int,
    requests: Out<MPI_Request>,
    outcount: Out<c_int>,
    indices: Out<c_int>,
    statuses: Out<MPI_Status>,
) -> Result {
    some((incount, requests), true, (outcount, indices, statuses))
}

pub fn MPI_Testsome(
    incount: c_int,
    requests: Out<MPI_Request>,
    outcount: Out<c_int>,
    indices: Out<c_int>,
    statuses: Out<MPI_Status>,
) -> Result {
    some((incount, requests), false, (outcount, indices, statuses))
}

pub fn MPI_Request_get_status(
    request: MPI_Request,
    flag: Out<c_int>,
    status: Out<MPI_Status>,
) -> Result {
    flag.set(0)?;
    endpoint()?.progress();
    completing(|table| {
        if table.readiness(request)?.is_none() {
            status.report_error(MPI_SUCCESS);
        }
        let Some(completion) = table.peek(request)? else { return Ok(()) };
        flag.set((!completion.is_interruption()).into())?;
        completion.report(status)
    })
}

pub fn MPI_Cancel(request: Out<MPI_Request>) -> Result {
    let request = request.get()?;
    if request == COMPLETE {
        return Ok(());
    }
    let mut table = REQUESTS.borrow_mut();
    let operation = table.get_mut(request)?;
    match &operation.state {
        State::Send(request, _) | State::Receive(request, _) => request.start_cancel(),
        State::Inactive | State::Completed(_) => {}
        State::Task(_) => {
            let error = Error::new(MPI_ERR_REQUEST, "only a send or a receive can be cancelled");
            return Err(operation.owner.attach(error));
        }
    }
    Ok(())
}

pub fn MPI_Request_free(request: Out<MPI_Request>) -> Result {
    if request.get()? != COMPLETE {
        request::detach(request.get()?)?;
    }
    request.set(MPI_REQUEST_NULL)
}
