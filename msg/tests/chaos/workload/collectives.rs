//! One collective, checked against its definition.

use fastrand::Rng;
use tautline::{Comm, InPlace, Op, Result};

use super::length;

pub fn one(comm: &Comm<'_>, shared: &mut Rng, own: &mut Rng, longest: usize) -> Result<()> {
    let (me, size, salt) = (comm.rank(), comm.size(), shared.u32(..) as usize);
    // Now and then long enough for the algorithms that cut data into segments.
    let longest = if shared.u8(..32) == 0 { 8 * longest } else { longest };
    let (root, len) = (shared.usize(..size), length(shared, longest / 8));
    let block = len.div_ceil(size);
    let value = |rank: usize, at: usize| (salt + (rank + 1) * (at + 7)) as u64;
    let input = |len| Vec::from_iter((0..len).map(|at| value(me, at)));
    let sum = |ranks: usize, at| (ranks * salt + ranks * (ranks + 1) / 2 * (at + 7)) as u64;
    let check = |name: &str, output: &[u64], expected: &dyn Fn(usize) -> u64| {
        let wrong = (0..output.len()).find(|&at| output[at] != expected(at));
        assert_eq!(wrong, None, "{name} of {len} among {size} is wrong at rank {me}");
    };
    let (mut whole, mut blocks, mut part) = (input(len), vec![0; block * size], vec![0; block]);
    match shared.u8(..10) {
        0 => comm.barrier()?,
        1 => {
            if own.bool() {
                comm.broadcast(root, &mut whole)?;
            } else {
                whole = comm.ibroadcast(root, whole)?.wait()?.0;
            }
            check("broadcast", &whole, &|at| value(root, at));
        }
        2 => {
            if own.bool() {
                comm.allreduce(InPlace, &mut whole, Op::Sum)?;
            } else {
                whole = comm.iallreduce(InPlace, whole, Op::Sum)?.wait()?.0.1;
            }
            check("allreduce", &whole, &|at| sum(size, at));
        }
        3 => {
            comm.reduce(root, &input(len)[..], &mut whole, Op::Sum)?;
            check("reduce", if me == root { &whole } else { &[] }, &|at| sum(size, at));
        }
        4 => {
            comm.scan(InPlace, &mut whole, Op::Sum)?;
            check("scan", &whole, &|at| sum(me + 1, at));
        }
        5 => {
            comm.allgather(&input(block)[..], &mut blocks)?;
            check("allgather", &blocks, &|at| value(at / block, at % block));
        }
        6 => {
            comm.alltoall(&input(block * size)[..], &mut blocks)?;
            check("alltoall", &blocks, &|at| value(at / block, me * block + at % block));
        }
        7 => {
            comm.gather(root, &input(block)[..], &mut blocks)?;
            let gathered = if me == root { &blocks[..] } else { &[] };
            check("gather", gathered, &|at| value(at / block, at % block));
        }
        8 => {
            comm.scatter(root, &input(block * size)[..], &mut part)?;
            check("scatter", &part, &|at| value(root, me * block + at));
        }
        _ => {
            comm.reduce_scatter(&input(block * size)[..], &mut part, Op::Sum)?;
            check("reduce-scatter", &part, &|at| sum(size, me * block + at));
        }
    }
    Ok(())
}
