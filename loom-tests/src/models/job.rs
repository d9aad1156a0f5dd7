//! A reader and an owner that claim the chunks of one read from both ends.

use std::rc::Rc;

use loom::cell::Cell;
use loom::thread;

use crate::job::{Help, Job, SERIALS};

const CHUNKS: u32 = 3;
const SERIAL: u32 = SERIALS - 1;

#[derive(Default)]
struct Read {
    job: Job,
    /// The reader's buffer: how often each chunk has been written.
    copies: [Cell<u32>; CHUNKS as usize],
}

impl Read {
    /// Begins a job, and starts an owner thread that helps with it.
    fn helped(owner_can_copy: bool) -> Rc<Self> {
        let read = Rc::new(Self::default());
        read.job.begin(SERIAL, CHUNKS);
        let owner = read.clone();
        thread::spawn(move || {
            while let Some(chunk) = owner.job.claim_as_owner(SERIAL) {
                if owner_can_copy {
                    owner.copy(chunk);
                }
                owner.job.finish_as_owner(owner_can_copy);
            }
        });
        read
    }

    fn copy(&self, chunk: u32) {
        let copies = &self.copies[chunk as usize];
        copies.set(copies.get() + 1);
    }

    fn copy_as_reader(&self) {
        while let Some(chunk) = self.job.claim_as_reader() {
            self.copy(chunk);
        }
    }

    fn await_help(&self) -> Help {
        loop {
            match self.job.help(CHUNKS) {
                Help::Busy => thread::yield_now(),
                over => return over,
            }
        }
    }

    fn take_copies(&self) -> [u32; CHUNKS as usize] {
        self.copies.each_ref().map(Cell::take)
    }
}

#[test]
fn every_chunk_is_copied_once() {
    loom::model(|| {
        let read = Read::helped(true);
        read.copy_as_reader();
        assert_eq!(read.await_help(), Help::Done);
        assert_eq!(read.take_copies(), [1; CHUNKS as usize]);
    });
}

#[test]
fn the_reader_learns_which_chunks_the_owner_failed_to_copy() {
    loom::model(|| {
        let read = Read::helped(false);
        read.copy_as_reader();
        match read.await_help() {
            Help::Failed(first) => (first..CHUNKS).for_each(|chunk| read.copy(chunk)),
            other => assert_eq!(other, Help::Done),
        }
        assert_eq!(read.take_copies(), [1; CHUNKS as usize]);
    });
}

#[test]
fn after_a_withdrawal_the_owner_touches_neither_the_buffer_nor_the_next_job() {
    loom::model(|| {
        let read = Read::helped(true);
        read.job.withdraw();
        assert_eq!(read.await_help(), Help::Done);
        read.take_copies();

        read.job.begin((SERIAL + 1) % SERIALS, CHUNKS);
        read.copy_as_reader();
        assert_eq!(read.job.help(CHUNKS), Help::Done);
        assert_eq!(read.take_copies(), [1; CHUNKS as usize]);
    });
}
