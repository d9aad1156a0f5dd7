//! Latency and streaming between ranks 0 and 1.

use std::collections::BTreeSet;
use std::ops::DerefMut;
use std::time::Instant;

use tautline::{BufferMut, Comm};

use super::report::{MessageRow, size};
use super::statistics::quantile;
use super::timer::{Timer, Timing};
use super::{Result, floor};

const TAG: u64 = 0;
/// A window has `WINDOW` messages, or fewer if they would exceed `WINDOW_BYTES`.
const WINDOW: usize = 64;
const WINDOW_BYTES: usize = 16 << 20;

pub fn measure(
    timer: &mut Timer<'_>,
    bytes: usize,
    notes: &mut BTreeSet<String>,
) -> Result<MessageRow> {
    let window = (WINDOW_BYTES / bytes.max(1)).clamp(1, WINDOW);
    // Ping-pong needs one buffer to send from and one to receive into.
    let count = window.max(2);
    match timer.world.endpoint().allocate(bytes * count) {
        Ok(mut region) => {
            let buffers = (0..count).rev().map(|index| region.split_off(index * bytes)).collect();
            measure_with(timer, buffers, window)
        }
        Err(error) => {
            notes.insert(format!("buffers of {} are not registered: {error}", size(bytes)));
            measure_with(timer, (0..count).map(|_| vec![0; bytes]).collect(), window)
        }
    }
}

fn measure_with(
    timer: &mut Timer<'_>,
    mut buffers: Vec<impl BufferMut + DerefMut<Target = [u8]>>,
    window: usize,
) -> Result<MessageRow> {
    let verifier = &mut Verifier { verify: timer.verify, filled: 0, checked: 0 };
    let bytes = buffers[0].len();
    buffers.iter_mut().for_each(|buffer| buffer.fill(1));
    let [outgoing, incoming] = buffers.get_disjoint_mut([0, 1])?;
    let (mut trips_ns, latency) = ping_pong(timer, outgoing, incoming, verifier)?;
    let stream = stream(timer, outgoing, verifier)?;
    buffers.truncate(window);
    let windows = windows(timer, buffers, verifier)?;
    let message_ns = windows.step_ns / window as f64;
    Ok(MessageRow {
        size_bytes: bytes,
        latency_median_ns: quantile(&mut trips_ns, 0.5) / 2.0,
        latency_p99_ns: quantile(&mut trips_ns, 0.99) / 2.0,
        latency_line_ns: latency.line_ns,
        stream_message_ns: stream.step_ns,
        stream_line_ns: stream.line_ns,
        window_message_ns: message_ns,
        window_line_ns: windows.line_ns,
        messages_per_second: 1e9 / message_ns,
        bytes_per_second: 1e9 * bytes as f64 / message_ns,
        memcpy_ns: if timer.world.rank() == 0 { floor::copy_ns(bytes, window) } else { 0.0 },
    })
}

/// With `--verify`, fills and checks messages with bytes that differ for every message and
/// position.
struct Verifier {
    verify: bool,
    filled: u64,
    checked: u64,
}

impl Verifier {
    fn bytes(serial: u64) -> impl Iterator<Item = u8> {
        (0u64..)
            .map(move |at| ((at + (serial << 40)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8)
    }

    #[inline]
    fn fill(&mut self, buffer: &mut [u8]) {
        if self.verify {
            self.filled += 1;
            buffer.iter_mut().zip(Self::bytes(self.filled)).for_each(|(byte, value)| *byte = value);
        }
    }

    #[inline]
    fn receive(&mut self, world: Comm<'_>, from: usize, into: &mut [u8]) -> Result<()> {
        let status = world.recv(from, TAG, into)?;
        self.check(into, status.bytes)
    }

    #[inline]
    fn check(&mut self, buffer: &[u8], received_bytes: usize) -> Result<()> {
        self.checked += 1;
        let intact = || buffer.iter().copied().eq(Self::bytes(self.checked).take(received_bytes));
        if self.verify && !intact() {
            let (serial, size) = (self.checked, size(buffer.len()));
            return Err(format!("message {serial} of {size} arrived damaged").into());
        }
        Ok(())
    }
}

/// A step is one round trip. Also returns the time of each round trip.
fn ping_pong(
    timer: &mut Timer<'_>,
    outgoing: &mut [u8],
    incoming: &mut [u8],
    verifier: &mut Verifier,
) -> Result<(Vec<f64>, Timing)> {
    let (world, mut trips_ns) = (timer.world, Vec::new());
    let (first, other) = (world.rank() == 0, 1 - world.rank());
    let timing = timer.run(|steps, is_measured| {
        trips_ns.reserve(steps as usize);
        let mut last = None;
        // Make one extra trip, because each sample is the time between two sends.
        for _ in 0..=steps {
            if !first {
                verifier.receive(world, other, incoming)?;
            }
            verifier.fill(outgoing);
            world.send(other, TAG, outgoing)?;
            // Read the clock while the message is in flight, so that reading it adds no latency.
            let now = Instant::now();
            let previous = last.replace(now).filter(|_| is_measured);
            trips_ns.extend(previous.map(|previous| (now - previous).as_nanos() as f64));
            if first {
                verifier.receive(world, other, incoming)?;
            }
        }
        Ok(())
    })?;
    Ok((trips_ns, timing))
}

/// Makes rank 0 wait until rank 1 has received everything.
fn acknowledge(world: Comm<'_>) -> Result<()> {
    if world.rank() == 0 {
        world.recv::<u8>(1, TAG, &mut [])?;
    } else {
        world.send::<u8>(0, TAG, &[])?;
    }
    Ok(())
}

/// A step is one blocking message from rank 0.
fn stream(timer: &mut Timer<'_>, buffer: &mut [u8], verifier: &mut Verifier) -> Result<Timing> {
    let world = timer.world;
    timer.run(|steps, _| {
        for _ in 0..steps {
            if world.rank() == 0 {
                verifier.fill(buffer);
                world.send(1, TAG, buffer)?;
            } else {
                verifier.receive(world, 0, buffer)?;
            }
        }
        acknowledge(world)
    })
}

/// A step is one window of non-blocking messages from rank 0, and an empty reply.
fn windows<B>(timer: &mut Timer<'_>, mut buffers: Vec<B>, verifier: &mut Verifier) -> Result<Timing>
where
    B: BufferMut + DerefMut<Target = [u8]>,
{
    let world = timer.world;
    let (sends, mut requests) = (world.rank() == 0, Vec::with_capacity(buffers.len()));
    timer.run(|steps, _| {
        for _ in 0..steps {
            for mut buffer in buffers.drain(..) {
                requests.push(if sends {
                    verifier.fill(&mut buffer);
                    world.isend(1, TAG, buffer).map_err(tautline::Error::from)?
                } else {
                    world.irecv(0, TAG, buffer).map_err(tautline::Error::from)?
                });
            }
            for request in requests.drain(..) {
                let (buffer, status) = request.wait().map_err(tautline::Error::from)?;
                if !sends {
                    verifier.check(&buffer, status.bytes)?;
                }
                buffers.push(buffer);
            }
            acknowledge(world)?;
        }
        Ok(())
    })
}
