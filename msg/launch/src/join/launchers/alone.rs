//! A job of one.

use tautline_driver::Secret;

use crate::config::JoinConfig;
use crate::error::{JoinError, Result};
use crate::exchange::wire::random;
use crate::join::session::Joining;

pub fn join(config: &JoinConfig) -> Result<Joining> {
    let secret = match &config.secret {
        Some(secret) => secret.clone(),
        None => Secret::new(random::<32>().map_err(JoinError::os("make a secret"))?),
    };
    Ok(Joining {
        rank: 0,
        size: 1,
        incarnation: 0,
        secret,
        one_host: true,
        exchange: Box::new(|mine| Ok((vec![Some(mine.clone())], None))),
    })
}
