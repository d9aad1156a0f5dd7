//! Asks the `server` example, whose address is in `SERVER`, for the sum of 1 to 100.

use std::error::Error;
use std::time::Duration;

use tautline::{Address, Endpoint, Reach, Secret, Settings};

const SERVER: usize = 0;

/// Has the server at `address` add numbers up.
pub fn ask(endpoint: &Endpoint, address: &Address, numbers: &[u64]) -> tautline::Result<u64> {
    let (pair, mut sum) = (endpoint.connect(address, Duration::from_secs(60))?, [0]);
    let asked = pair.sendrecv((SERVER, 0, numbers), (SERVER, 0, &mut sum));
    pair.free()?;
    asked.map(|_| sum[0])
}

/// Prints the answer.
pub fn main() -> Result<(), Box<dyn Error>> {
    let secret = std::env::var("SECRET").or(Err("set SECRET, alike for server and clients"))?;
    let address = std::env::var("SERVER").or(Err("set SERVER to what the server printed"))?;
    // Nothing connects to a client, so it need not listen beyond its host.
    let endpoint = Endpoint::alone(&Settings::from_env()?, &Secret::new(secret), Reach::Host)?;
    println!("{}", ask(&endpoint, &address.parse()?, &Vec::from_iter(1..=100))?);
    Ok(endpoint.close()?)
}
