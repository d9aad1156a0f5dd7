//! The floors: what the hardware achieves without the library.

use std::hint::black_box;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use tautline::Comm;
use tautline_driver::{
    Access, Address, Config, Endpoint, Key, MemoryKind, Secret, Span, Transport,
};

use super::Result;
use super::statistics::quantile;

const TAG: u64 = 1;
/// Far enough apart that the CPU never prefetches the two words together.
const WORD_STRIDE_BYTES: usize = 256;
/// Room for an address or a key.
const MAX_BLOB_BYTES: usize = 256;
const TIMEOUT: Duration = Duration::from_secs(20);

/// Two shared cache lines, through which ranks 0 and 1 ping-pong a counter.
pub struct CacheLinePair {
    memory: Span,
    rank: usize,
    turn: u64,
}

impl CacheLinePair {
    /// Maps shared memory at both ranks. Returns `None` if they cannot share memory.
    pub fn connect(world: Comm<'_>) -> Result<Option<Self>> {
        let (rank, other) = (world.rank(), 1 - world.rank());
        let swap = |bytes: &[u8]| -> Result<Vec<u8>> {
            let mut theirs = vec![0; MAX_BLOB_BYTES];
            let status = world.sendrecv((other, TAG, bytes), (other, TAG, &mut theirs[..]))?;
            theirs.truncate(status.bytes);
            Ok(theirs)
        };
        let address = world.endpoint().address();
        if Address::from_bytes(&swap(&address.to_bytes())?)?.host() != address.host() {
            return Ok(None);
        }

        // Share the memory through a separate pair of driver endpoints, whose secret has a random
        // half from each rank.
        let mut halves = [[0u8; 16].to_vec(), Vec::new()];
        getrandom::fill(&mut halves[0])?;
        halves[1] = swap(&halves[0])?;
        halves.sort();
        let mut config = Config::default();
        config.transport = Some(Transport::Shm);
        let driver = Endpoint::open(&config, &Secret::new(halves.concat())).ok();
        let theirs =
            swap(&driver.as_ref().map_or(Vec::new(), |driver| driver.address().to_bytes()))?;
        let Some(mut driver) = driver.filter(|_| !theirs.is_empty()) else { return Ok(None) };
        let peer = driver.add_peer(&Address::from_bytes(&theirs)?)?;
        while driver.link(peer).is_none() {
            driver.connect(peer)?;
            driver
                .wait(Some(Instant::now() + TIMEOUT))
                .map(drop)
                .ok_or("the other rank does not answer")?;
        }

        let ours = driver.allocate(2 * WORD_STRIDE_BYTES, MemoryKind::Shareable)?.into_span();
        let key = driver.export(ours.clone(), Access::ReadWrite)?;
        driver.share(peer, &key)?;
        let theirs = driver.map(peer, &Key::from_bytes(&swap(key.to_bytes().as_ref())?)?)?;
        let both_mapped = swap(&[theirs.is_some().into()])? == [1];
        let memory =
            theirs.filter(|_| both_mapped).map(|theirs| if rank == 0 { ours } else { theirs });
        Ok(memory.map(|memory| Self { memory, rank, turn: 0 }))
    }

    /// The nanoseconds that one cache-line transfer takes. Both ranks must call this.
    pub fn measure(&mut self) -> Result<f64> {
        const TRIPS: u32 = 500;
        self.round_trip()?;
        let start = Instant::now();
        (0..TRIPS).try_for_each(|_| self.round_trip())?;
        Ok(start.elapsed().as_nanos() as f64 / f64::from(2 * TRIPS))
    }

    #[inline]
    fn round_trip(&mut self) -> Result<()> {
        let word = |rank: usize| self.memory.word(rank * WORD_STRIDE_BYTES);
        let (mine, theirs) = (word(self.rank), word(1 - self.rank));
        self.turn += 1;
        // Release and Acquire: each store pairs with the other rank's load, as a ring's flag does.
        if self.rank == 0 {
            mine.store(self.turn, Ordering::Release);
        }
        let (mut spins, mut since) = (0u32, None);
        while theirs.load(Ordering::Acquire) != self.turn {
            spins = spins.wrapping_add(1);
            // Yield and check the clock now and then: the ranks may share a CPU, or the other rank
            // may have died.
            if spins.is_multiple_of(1 << 14) {
                std::thread::yield_now();
                if since.get_or_insert_with(Instant::now).elapsed() > TIMEOUT {
                    return Err("the other rank has stopped answering".into());
                }
            }
        }
        if self.rank == 1 {
            mine.store(self.turn, Ordering::Release);
        }
        Ok(())
    }
}

/// The nanoseconds for one `memcpy` of `bytes`. It cycles through `count` buffers, to use the
/// caches as a window of messages does.
pub fn copy_ns(bytes: usize, count: usize) -> f64 {
    let (from, mut into) = (vec![1u8; bytes * count], vec![2u8; bytes * count]);
    let rounds = ((1 << 20) / from.len().max(512)).max(1);
    let batch = |_| {
        let start = Instant::now();
        for at in (0..rounds).flat_map(|_| (0..count).map(|index| index * bytes)) {
            black_box(&mut into[at..at + bytes]).copy_from_slice(&from[at..at + bytes]);
        }
        start.elapsed().as_nanos() as f64 / (rounds * count) as f64
    };
    quantile(&mut (0..7).map(batch).collect::<Vec<_>>(), 0.5)
}
