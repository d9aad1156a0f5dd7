//! Latency and streaming between ranks 0 and 1.

use std::collections::BTreeSet;
use std::ops::DerefMut;
use std::time::Instant;

use tautline::{BufferMut, Comm};

use super::report::{MessageRow, size};
use super::timer::{Timer, Timing, quantile};
use super::{Result, floor};

const TAG: u64 = 0;
/// A window has this many messages, within this much memory.
const WINDOW: usize = 64;
const WINDOW_BYTES: usize = 16 << 20;

pub fn measure(
    timer: &mut Timer<'_>,
    bytes: usize,
    verify: bool,
    notes: &mut BTreeSet<String>,
) -> Result<MessageRow> {
    let window = (WINDOW_BYTES / bytes.max(1)).clamp(1, WINDOW);
    // Ping-pong needs one buffer to send from and one to receive into.
    let count = window.max(2);
    match timer.world.endpoint().allocate(bytes * count) {
        Ok(mut region) => {
            let buffers = (0..count).rev().map(|index| region.split_off(index * bytes)).collect();
            measure_with(timer, buffers, window, verify)
        }
        Err(error) => {
            notes.insert(format!("buffers of {} are not registered: {error}", size(bytes)));
            measure_with(timer, (0..count).map(|_| vec![0; bytes]).collect(), window, verify)
        }
    }
}

fn measure_with<B>(
    timer: &mut Timer<'_>,
    mut buffers: Vec<B>,
    window: usize,
    verify: bool,
) -> Result<MessageRow>
where
    B: BufferMut + DerefMut<Target = [u8]>,
{
    let bytes = buffers[0].len();
    buffers.iter_mut().for_each(|buffer| buffer.fill(1));
    let (mut trips_ns, latency) = ping_pong(timer, &mut buffers, verify)?;
    let stream = stream(timer, &mut buffers[0], verify)?;
    buffers.truncate(window);
    let windows = windows(timer, buffers, verify)?;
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

/// Contents that differ for every message and position, if they are to be checked.
struct Contents {
    verify: bool,
    made: u64,
    checked: u64,
}

impl Contents {
    fn new(verify: bool) -> Self {
        Self { verify, made: 0, checked: 0 }
    }

    fn bytes(serial: u64) -> impl Iterator<Item = u8> {
        (0u64..)
            .map(move |at| ((at + (serial << 40)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8)
    }

    #[inline]
    fn make(&mut self, buffer: &mut [u8]) {
        if self.verify {
            self.made += 1;
            buffer.iter_mut().zip(Self::bytes(self.made)).for_each(|(byte, made)| *byte = made);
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
            return Err(format!(
                "message {} of {} arrived damaged",
                self.checked,
                size(buffer.len())
            )
            .into());
        }
        Ok(())
    }
}

/// Also returns the time of every round trip.
fn ping_pong(
    timer: &mut Timer<'_>,
    buffers: &mut [impl DerefMut<Target = [u8]>],
    verify: bool,
) -> Result<(Vec<f64>, Timing)> {
    let (world, mut contents, mut trips_ns) = (timer.world, Contents::new(verify), Vec::new());
    let [outgoing, incoming, ..] = buffers else {
        return Err("ping-pong needs two buffers".into());
    };
    let (first, other) = (world.rank() == 0, 1 - world.rank());
    let timing = timer.run(|steps, counts| {
        trips_ns.reserve(steps as usize);
        let mut last = None;
        // One trip more, since a time lies between two sends.
        for _ in 0..=steps {
            if !first {
                contents.receive(world, other, incoming)?;
            }
            contents.make(outgoing);
            world.send(other, TAG, outgoing)?;
            // The clock is read while the message is under way, so that it adds nothing.
            let now = Instant::now();
            trips_ns.extend(
                last.replace(now).filter(|_| counts).map(|last| (now - last).as_nanos() as f64),
            );
            if first {
                contents.receive(world, other, incoming)?;
            }
        }
        Ok(())
    })?;
    Ok((trips_ns, timing))
}

/// Keeps rank 0 until rank 1 has everything.
fn acknowledge(world: Comm<'_>) -> Result<()> {
    if world.rank() == 0 {
        world.recv::<u8>(1, TAG, &mut [])?;
    } else {
        world.send::<u8>(0, TAG, &[])?;
    }
    Ok(())
}

/// A step is one blocking message from rank 0.
fn stream(timer: &mut Timer<'_>, buffer: &mut [u8], verify: bool) -> Result<Timing> {
    let (world, mut contents) = (timer.world, Contents::new(verify));
    timer.run(|steps, _| {
        for _ in 0..steps {
            if world.rank() == 0 {
                contents.make(buffer);
                world.send(1, TAG, buffer)?;
            } else {
                contents.receive(world, 0, buffer)?;
            }
        }
        acknowledge(world)
    })
}

/// A step is one window of non-blocking messages from rank 0, and an empty reply.
fn windows<B>(timer: &mut Timer<'_>, mut buffers: Vec<B>, verify: bool) -> Result<Timing>
where
    B: BufferMut + DerefMut<Target = [u8]>,
{
    let (world, mut contents) = (timer.world, Contents::new(verify));
    let (sends, mut requests) = (world.rank() == 0, Vec::with_capacity(buffers.len()));
    timer.run(|steps, _| {
        for _ in 0..steps {
            for mut buffer in buffers.drain(..) {
                requests.push(if sends {
                    contents.make(&mut buffer);
                    world.isend(1, TAG, buffer).map_err(tautline::Error::from)?
                } else {
                    world.irecv(0, TAG, buffer).map_err(tautline::Error::from)?
                });
            }
            for request in requests.drain(..) {
                let (buffer, status) = request.wait().map_err(tautline::Error::from)?;
                if !sends {
                    contents.check(&buffer, status.bytes)?;
                }
                buffers.push(buffer);
            }
            acknowledge(world)?;
        }
        Ok(())
    })
}
