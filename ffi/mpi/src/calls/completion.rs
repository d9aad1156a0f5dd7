//! Waiting for requests, testing them, and giving them up.

use tautline::Deadline;

use crate::prelude::*;
use crate::request::{self, COMPLETE, Ending, REQUESTS, Requests, State};
use crate::runtime::endpoint;

/// Runs a call that completes requests.
#[inline]
fn completing(body: impl FnOnce(&mut Requests) -> Result) -> Result {
    let result = body(&mut REQUESTS.borrow_mut());
    request::deliver_strays();
    result
}

/// Fills in the statuses of a call that completes several requests. Their error fields are
/// written only if one of them fails.
struct Report {
    statuses: Out<MPI_Status>,
    count: usize,
    first_error: Option<Error>,
}

impl Report {
    #[inline]
    fn new(statuses: Out<MPI_Status>) -> Self {
        Self { statuses, count: 0, first_error: None }
    }

    #[inline]
    fn add(&mut self, ending: Ending) {
        self.statuses.at(self.count).report(ending.status);
        if ending.error.is_some() || self.first_error.is_some() {
            self.add_error(ending.error);
        }
        self.count += 1;
    }

    #[cold]
    fn add_error(&mut self, error: Option<Error>) {
        self.statuses.at(self.count).report_error(error.as_ref().map_or(MPI_SUCCESS, Error::class));
        if self.first_error.is_none() {
            (0..self.count).for_each(|index| self.statuses.at(index).report_error(MPI_SUCCESS));
            self.first_error = error;
        }
    }

    /// Completes those that are ready, and marks the others as pending. One must have failed.
    #[cold]
    fn add_rest(&mut self, table: &mut Requests, requests: &mut [MPI_Request]) -> Result<bool> {
        let mut all = true;
        let mut pending = Vec::new();
        for request in requests {
            let ending = match table.readiness(*request)? {
                Some(false) => None,
                _ => Some(table.wait(request)?),
            };
            all &= ending.as_ref().is_some_and(|ending| !ending.is_interruption());
            pending.extend(ending.is_none().then_some(self.count));
            self.add(ending.unwrap_or(Ending::well(MPI_Status::EMPTY)));
        }
        pending.into_iter().for_each(|index| self.statuses.at(index).report_error(MPI_ERR_PENDING));
        Ok(all)
    }

    #[inline]
    fn verdict(self) -> Result {
        self.first_error.map_or(Ok(()), |error| Err(error.with_class(MPI_ERR_IN_STATUS)))
    }
}

#[cold]
fn any_has_failed(table: &mut Requests, requests: &[MPI_Request]) -> Result<bool> {
    // A wrong length harms no other request, and programs expect those to complete.
    let is_fault = |error: Error| error.class() != MPI_ERR_TRUNCATE;
    for &request in requests {
        if table.peek(request)?.and_then(|ending| ending.error).is_some_and(is_fault) {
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

/// Linear: it waits for each in turn, and looks at the others only after something has gone wrong.
#[inline]
pub fn MPI_Waitall(count: c_int, requests: Out<MPI_Request>, statuses: Out<MPI_Status>) -> Result {
    let (endpoint, requests) = (endpoint()?, requests.slice(natural(count, MPI_ERR_COUNT)?)?);
    completing(|table| {
        let (mut report, mut setbacks, mut has_failed) = (Report::new(statuses), 0, false);
        for index in 0..requests.len() {
            let mut readiness = table.readiness(requests[index])?;
            while readiness == Some(false) {
                // What is left may depend on a rank that is itself held up by the failure.
                let rest = &mut requests[index..];
                let now = endpoint.setbacks();
                if has_failed
                    || std::mem::replace(&mut setbacks, now) != now && any_has_failed(table, rest)?
                {
                    report.add_rest(table, rest)?;
                    return report.verdict();
                }
                // Looking at the others may have made progress.
                if setbacks == 0 || table.readiness(rest[0])? == Some(false) {
                    endpoint.wait_for_progress(Deadline::NEVER);
                }
                readiness = table.readiness(rest[0])?;
            }
            if readiness.is_none() {
                statuses.at(index).report_error(MPI_SUCCESS);
            }
            let ending = table.wait(&mut requests[index])?;
            has_failed |=
                ending.error.as_ref().is_some_and(|error| error.class() != MPI_ERR_TRUNCATE);
            report.add(ending);
        }
        report.verdict()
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
        let mut report = Report::new(statuses);
        if all_ready || endpoint.setbacks() > 0 && any_has_failed(table, requests)? {
            flag.set(report.add_rest(table, requests)?.into())?;
        }
        report.verdict()
    })
}

/// Makes progress, until a request is ready if it `blocks`. Returns the index of the first that
/// is, or the number of requests if none is, or `None` if none is active.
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

/// Completes one of the requests. Without a `flag` to set, it waits for that.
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
        let ending = table.wait(request)?;
        *index = first as c_int;
        set_flag(!ending.is_interruption())?;
        ending.report(status)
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
    // A request that is always ready must not starve the others.
    endpoint()?.progress();
    completing(|table| {
        let Some(first) = first_ready(table, requests, blocks)? else { return Ok(()) };
        let mut report = Report::new(statuses);
        for (index, request) in requests.iter_mut().enumerate().skip(first) {
            if table.readiness(*request)? == Some(true) {
                indices.at(report.count).set(index as c_int)?;
                report.add(table.wait(request)?);
            }
        }
        outcount.set(report.count as c_int)?;
        report.verdict()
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
        let Some(ending) = table.peek(request)? else { return Ok(()) };
        flag.set((!ending.is_interruption()).into())?;
        ending.report(status)
    })
}

pub fn MPI_Cancel(request: Out<MPI_Request>) -> Result {
    let request = request.get()?;
    if request == COMPLETE {
        return Ok(());
    }
    let table = REQUESTS.borrow();
    let operation = table.get(request)?;
    match &operation.state {
        State::Send(request, _) | State::Receive(request, _) => request.start_cancel(),
        State::Inactive | State::Ended(_) => {}
        State::Task(_) => {
            let error = Error::new(MPI_ERR_REQUEST, "only a send or a receive can be cancelled");
            return Err(error.on(operation.owner.clone()));
        }
    }
    Ok(())
}

pub fn MPI_Request_free(request: Out<MPI_Request>) -> Result {
    if request.get()? != COMPLETE {
        request::detach(REQUESTS.remove(request.get()?)?);
    }
    request.set(MPI_REQUEST_NULL)
}
