//! Each rank greets the next: `tautline run -n 4 target/debug/examples/hello`.

fn main() -> tautline::Result<()> {
    let endpoint = tautline::init()?;
    let world = endpoint.world();
    world.send((world.rank() + 1) % world.size(), 0, b"hello")?;
    let (text, status) = world.recv_vec::<u8>(tautline::Any, 0)?;
    println!("rank {} says {} to rank {}", status.source, text.escape_ascii(), world.rank());
    endpoint.close()
}
