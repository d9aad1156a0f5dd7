//! Joining and leaving a job, and driving an endpoint.

use std::os::fd::IntoRawFd;

use bytemuck::Zeroable;
use tautline::{Armed, Endpoint, Reach, Secret, Settings, Unjoined};

use crate::prelude::*;
use crate::state::on_state;

/// A flag for options: start from the defaults, not from the `TAUTLINE_*` variables.
pub const TAUTLINE_FLAG_IGNORE_ENVIRONMENT: u32 = 1 << 2;
/// A flag for options: let other hosts reach an endpoint that is opened without a launcher.
pub const TAUTLINE_FLAG_REACH_NETWORK: u32 = 1 << 3;

/// A setting, with the name and value of its environment variable. The prefix `TAUTLINE_` is
/// optional.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct tautline_setting {
    pub name: In<c_char>,
    pub value: In<c_char>,
}

/// How an endpoint is made. Size-tagged.
#[repr(C)]
#[derive(Clone, Copy, Zeroable)]
pub struct tautline_options {
    pub struct_bytes: usize,
    /// The settings, which are applied in order.
    pub settings: In<tautline_setting>,
    pub setting_count: usize,
    /// The secret that peers must prove they know. A launcher provides one; every other way of
    /// joining needs this field.
    pub secret: In<c_void>,
    pub secret_bytes: usize,
    /// `TAUTLINE_FLAG_IGNORE_ENVIRONMENT` and `TAUTLINE_FLAG_REACH_NETWORK`.
    pub flags: u32,
    /// Zero.
    pub reserved: u32,
}

// SAFETY: it holds only numbers and checked pointers, with no gap.
unsafe impl Tagged for tautline_options {}

impl tautline_options {
    fn settings(&self) -> Result<Settings> {
        check_flags(self.flags, TAUTLINE_FLAG_IGNORE_ENVIRONMENT | TAUTLINE_FLAG_REACH_NETWORK)?;
        check_flags(self.reserved, 0)?;
        let mut settings = match self.flags & TAUTLINE_FLAG_IGNORE_ENVIRONMENT {
            0 => Settings::from_env().map_err(tautline::Error::from)?,
            _ => Settings::default(),
        };
        for setting in self.settings.slice(self.setting_count, "settings")? {
            let (name, value) = (setting.name.text("name")?, setting.value.text("value")?);
            settings.set(name, value).map_err(tautline::Error::from)?;
        }
        Ok(settings)
    }

    fn secret(&self) -> Result<Option<Secret>> {
        let secret = self.secret.span(self.secret_bytes, "secret")?;
        Ok((self.secret_bytes > 0).then(|| Secret::new(secret.bytes())))
    }
}

/// Opens an endpoint without a launcher.
fn open<T>(
    options: In<tautline_options>,
    open: impl FnOnce(&Settings, &Secret, Reach) -> tautline::Result<T>,
) -> Result<T> {
    let options = options.tagged("options")?;
    let secret = options.secret()?.ok_or_else(|| Error::invalid("the options have no secret"))?;
    let is_network = options.flags & TAUTLINE_FLAG_REACH_NETWORK != 0;
    Ok(open(&options.settings()?, &secret, if is_network { Reach::Network } else { Reach::Host })?)
}

/// Returns the library's version, such as "0.1.0". The string is static.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// Joins the job that this process was started in. Without a launcher, that is a job of one.
/// `options` may be null.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_endpoint_init(
    options: In<tautline_options>,
    endpoint: Out<Ptr<tautline_endpoint>>,
    error: Out<tautline_error>,
) -> tautline_result {
    boundary(error, || {
        endpoint.set("endpoint", || {
            let options =
                if options.is_null() { Zeroable::zeroed() } else { options.tagged("options")? };
            let settings =
                options.secret()?.into_iter().fold(options.settings()?, Settings::secret);
            Ok(Ptr::new(tautline_endpoint::joined(Endpoint::join(&settings)?)))
        })
    })
}

/// Makes an endpoint that has an address but no job, for `tautline_endpoint_join`.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_endpoint_open(
    options: In<tautline_options>,
    endpoint: Out<Ptr<tautline_endpoint>>,
    error: Out<tautline_error>,
) -> tautline_result {
    let make = || Ok(Ptr::new(tautline_endpoint::unjoined(open(options, Unjoined::open)?)));
    boundary(error, || endpoint.set("endpoint", make))
}

/// As `tautline_endpoint_open`, for a process that replaces the one at the address `predecessor`.
/// Then join with the latest address of every rank, giving this endpoint's in place of the
/// predecessor's.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_endpoint_open_replacement(
    options: In<tautline_options>,
    predecessor: In<c_void>,
    predecessor_bytes: usize,
    endpoint: Out<Ptr<tautline_endpoint>>,
    error: Out<tautline_error>,
) -> tautline_result {
    let make = || {
        let predecessor = read_address(predecessor, predecessor_bytes)?;
        let unjoined = open(options, |settings, secret, reach| {
            Unjoined::open_replacement(settings, secret, reach, &predecessor)
        })?;
        Ok(Ptr::new(tautline_endpoint::unjoined(unjoined)))
    };
    boundary(error, || endpoint.set("endpoint", make))
}

/// Makes a job of one rank, even under a launcher. The endpoint can then connect and accept.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_endpoint_open_alone(
    options: In<tautline_options>,
    endpoint: Out<Ptr<tautline_endpoint>>,
    error: Out<tautline_error>,
) -> tautline_result {
    let make = || Ok(Ptr::new(tautline_endpoint::joined(open(options, Endpoint::alone)?)));
    boundary(error, || endpoint.set("endpoint", make))
}

/// Writes this endpoint's address to `blob`, and its length to `bytes`. The address holds no
/// secret. A capacity of `TAUTLINE_MAX_BLOB_BYTES` is always enough.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_endpoint_address(
    endpoint: Ptr<tautline_endpoint>,
    blob: Out<c_void>,
    capacity: usize,
    bytes: Out<usize>,
    error: Out<tautline_error>,
) -> tautline_result {
    on_state(endpoint, error, |state| blob.set_blob(capacity, bytes, &state.address()?.to_bytes()))
}

/// Forms a job from every rank's address in rank order, including this endpoint's. It does not wait
/// for the other ranks. If the addresses are well-formed but do not make such a job, the endpoint
/// is closed.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_endpoint_join(
    endpoint: Ptr<tautline_endpoint>,
    addresses: In<tautline_slice>,
    count: usize,
    error: Out<tautline_error>,
) -> tautline_result {
    on_state(endpoint, error, |state| {
        let blobs = addresses.slice(count, "addresses")?.iter();
        state.join(&heap::collect(blobs.map(|blob| read_address(blob.data, blob.bytes)))?)
    })
}

/// Forms a communicator with the endpoint at `address`. That endpoint must accept, and becomes rank
/// 0.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_endpoint_connect(
    endpoint: Ptr<tautline_endpoint>,
    address: In<c_void>,
    address_bytes: usize,
    timeout_ns: i64,
    comm: Out<tautline_comm>,
    error: Out<tautline_error>,
) -> tautline_result {
    on(endpoint, error, |endpoint, state| {
        state.objects.comms.hand_out(comm, "comm", || {
            let address = read_address(address, address_bytes)?;
            Ok((endpoint.connect(&address, timeout(timeout_ns))?.id(), None))
        })
    })
}

/// Forms a communicator with the connecting endpoint that has waited longest, or gives
/// `TAUTLINE_PENDING`.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_endpoint_accept(
    endpoint: Ptr<tautline_endpoint>,
    timeout_ns: i64,
    comm: Out<tautline_comm>,
    error: Out<tautline_error>,
) -> tautline_result {
    on(endpoint, error, |endpoint, state| {
        state.objects.comms.hand_out(comm, "comm", || {
            let (look, wait) = (|| endpoint.try_accept(), |timeout| endpoint.accept(timeout));
            Ok((within(timeout_ns, "nobody has connected", look, wait)?.id(), None))
        })
    })
}

/// Starts a request that ends once an endpoint is waiting to be accepted. The request does not
/// accept it.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_endpoint_watch_incoming(
    endpoint: Ptr<tautline_endpoint>,
    request: Out<tautline_request>,
    error: Out<tautline_error>,
) -> tautline_result {
    on(endpoint, error, |endpoint, state| state.start(request, || endpoint.incoming(())))
}

/// Handles incoming messages and events, and advances open requests. If there are none, it waits up
/// to the timeout, and then gives `TAUTLINE_PENDING`. With a timeout of 0 it only polls, and always
/// gives `TAUTLINE_OK`.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_endpoint_progress(
    endpoint: Ptr<tautline_endpoint>,
    timeout_ns: i64,
    error: Out<tautline_error>,
) -> tautline_result {
    on(endpoint, error, |endpoint, _| {
        if timeout_ns == 0 {
            endpoint.progress();
        } else if !endpoint.wait_for_progress(timeout(timeout_ns)) {
            return Err(Error::pending("nothing has happened"));
        }
        Ok(())
    })
}

/// Makes a descriptor that an event loop can poll for reading. The caller closes it.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_endpoint_descriptor(
    endpoint: Ptr<tautline_endpoint>,
    descriptor: Out<c_int>,
    error: Out<tautline_error>,
) -> tautline_result {
    on(endpoint, error, |endpoint, _| {
        descriptor.set("descriptor", || Ok(endpoint.descriptor()?.into_raw_fd()))
    })
}

/// Prepares for a sleep on the descriptor. Sleep only if `idle` is true. Otherwise make progress,
/// check everything that you are waiting for, and arm again. Any other call disarms the endpoint,
/// so arm last.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_endpoint_arm(
    endpoint: Ptr<tautline_endpoint>,
    idle: Out<bool>,
    error: Out<tautline_error>,
) -> tautline_result {
    on(endpoint, error, |endpoint, _| idle.set("idle", || Ok(endpoint.arm() == Armed::Idle)))
}

fn close(
    endpoint: Ptr<tautline_endpoint>,
    error: Out<tautline_error>,
    close: impl FnOnce(Endpoint) -> tautline::Result<()>,
) -> tautline_result {
    on_state(endpoint, error, |state| {
        let (endpoint, _regions) = state.take()?;
        Ok(close(endpoint)?)
    })
}

/// Leaves the job in good order. It revokes exports, cancels unmatched receives, and waits for
/// sends. That wait lasts as long as the receiver lives, unless the settings have a close timeout.
/// Whatever the result, no buffer is in use afterwards, regions and windows are gone, and later
/// calls give `TAUTLINE_ERROR_CLOSED`. So if a peer on this host is stopped in the middle of a
/// write, the call waits until that peer resumes or dies.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_endpoint_close(
    endpoint: Ptr<tautline_endpoint>,
    error: Out<tautline_error>,
) -> tautline_result {
    close(endpoint, error, Endpoint::close)
}

/// As `tautline_endpoint_close`, with a timeout. If it expires, the error says what was not
/// delivered.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_endpoint_close_within(
    endpoint: Ptr<tautline_endpoint>,
    timeout_ns: i64,
    error: Out<tautline_error>,
) -> tautline_result {
    close(endpoint, error, |endpoint| endpoint.close_by(timeout(timeout_ns)))
}

/// Closes an endpoint if it is open, ignoring the result, and frees it. Null is ignored.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_endpoint_free(endpoint: Ptr<tautline_endpoint>) {
    endpoint.free(tautline_endpoint::prepare_drop);
}
