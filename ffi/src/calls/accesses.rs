//! Reading, writing and updating a window.

use tautline::{Failed, Foreign, Op, Request};

use super::windows::on_window;
use crate::prelude::*;

/// Starts an access. `request` may be null.
fn start(
    state: &mut State,
    request: Out<tautline_request>,
    begin: impl FnOnce() -> Result<Request<'static, Foreign>, Failed<Foreign>>,
) -> Result {
    if request.optional("request")?.is_wanted() {
        return state.start(request, begin);
    }
    Ok(begin().map(drop)?)
}

/// Writes to a target, and returns once `data` may be reused. The data has arrived when the epoch
/// ends.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_window_put(
    endpoint: Ptr<tautline_endpoint>,
    window: tautline_window,
    to: usize,
    offset: usize,
    data: In<c_void>,
    bytes: usize,
    error: Out<tautline_error>,
) -> tautline_result {
    on_window(endpoint, window, error, |window, _| {
        Ok(window.put(to, offset, data.span(bytes, "data")?.bytes())?)
    })
}

/// Reads from a target, and returns once `into` is filled.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_window_get(
    endpoint: Ptr<tautline_endpoint>,
    window: tautline_window,
    from: usize,
    offset: usize,
    into: Out<c_void>,
    bytes: usize,
    error: Out<tautline_error>,
) -> tautline_result {
    on_window(endpoint, window, error, |window, _| {
        Ok(window.get(from, offset, into.span(bytes, "into")?.bytes_mut())?)
    })
}

/// Starts a `tautline_window_put`. `request` may be null. The next flush or the end of the epoch
/// then releases the buffer, and reports any error.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_window_iput(
    endpoint: Ptr<tautline_endpoint>,
    window: tautline_window,
    to: usize,
    offset: usize,
    data: In<c_void>,
    bytes: usize,
    request: Out<tautline_request>,
    error: Out<tautline_error>,
) -> tautline_result {
    on_window(endpoint, window, error, |window, state| {
        let data = data.span(bytes, "data")?.foreign();
        start(state, request, || window.iput(to, offset, data))
    })
}

/// Starts a `tautline_window_get`. `request` may be null, as for `tautline_window_iput`.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_window_iget(
    endpoint: Ptr<tautline_endpoint>,
    window: tautline_window,
    from: usize,
    offset: usize,
    into: Out<c_void>,
    bytes: usize,
    request: Out<tautline_request>,
    error: Out<tautline_error>,
) -> tautline_result {
    on_window(endpoint, window, error, |window, state| {
        let into = into.span(bytes, "into")?.foreign();
        start(state, request, || window.iget(from, offset, into))
    })
}

/// Combines `operand` into a target's elements. Each element is updated atomically, in the order of
/// this rank's calls. If `earlier` is not null, it gets the old values. `TAUTLINE_OP_NO_OP` needs
/// no operand.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_window_accumulate(
    endpoint: Ptr<tautline_endpoint>,
    window: tautline_window,
    to: usize,
    offset: usize,
    operand: In<c_void>,
    earlier: Out<c_void>,
    bytes: usize,
    datatype: tautline_datatype,
    op: tautline_op,
    error: Out<tautline_error>,
) -> tautline_result {
    on_window(endpoint, window, error, |window, _| {
        let how = (read_datatype(datatype)?, read_op(op)?);
        if !earlier.optional("earlier")?.is_wanted() {
            let operand = operand.span(bytes, "operand")?;
            return Ok(window.accumulate(to, offset, operand.bytes(), how)?);
        }
        let earlier = earlier.span(bytes, "earlier")?;
        let operand_bytes = if how.1 == Op::NoOp { 0 } else { bytes };
        let operand = operand.span_apart(operand_bytes, "operand", earlier)?;
        Ok(window.get_accumulate(to, offset, operand.bytes(), earlier.bytes_mut(), how)?)
    })
}

/// Atomically stores `desired` in one element, if the element has the same bits as `expected`.
/// `earlier` gets the old value.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_window_compare_and_swap(
    endpoint: Ptr<tautline_endpoint>,
    window: tautline_window,
    to: usize,
    offset: usize,
    expected: In<c_void>,
    desired: In<c_void>,
    earlier: Out<c_void>,
    datatype: tautline_datatype,
    error: Out<tautline_error>,
) -> tautline_result {
    on_window(endpoint, window, error, |window, _| {
        let datatype = read_datatype(datatype)?;
        let earlier = earlier.span(datatype.size(), "earlier")?;
        let expected = expected.span_apart(datatype.size(), "expected", earlier)?;
        let desired = desired.span_apart(datatype.size(), "desired", earlier)?;
        let values = (expected.bytes(), desired.bytes());
        Ok(window.compare_and_swap(to, offset, values, earlier.bytes_mut(), datatype)?)
    })
}
