//! What `tautline info` says about RDMA.

use super::discovery::Candidates;
use super::port::{Port, Refusal};
use super::ranking::Ranked;
use super::{check_memlock, discovery, settings};
use crate::types::{Config, Finding, Transport};

pub(crate) fn survey(config: &Config) -> Vec<Finding> {
    if let Err(error) = settings::check(&config.verbs) {
        let why = error.to_string();
        return vec![Finding::fails(Transport::Verbs, "RDMA", why, "correct the setting")];
    }
    let Candidates { usable, unusable, .. } = discovery::candidates(config);
    let refused = |it: Refusal| Finding::fails(Transport::Verbs, &it.subject, it.why, it.advice);
    usable.into_iter().map(finding).chain(unusable.into_iter().map(refused)).collect()
}

fn finding(port: Port) -> Finding {
    let subject = port.to_string();
    if let Err(error) = check_memlock(&port.device) {
        let words = error.to_string();
        let (why, advice) = words.split_once("; ").unwrap_or((&words, "see the kernel log"));
        return Finding::fails(Transport::Verbs, &subject, why, advice);
    }
    let speed = match port.is_emulated() {
        true => "emulated in software".into(),
        false => format!("{} Gb/s", port.rate_gbps),
    };
    let address = port.describe(&port.best_address());
    let detail = format!("{address}, MTU {}, {speed}", port.mtu_bytes);
    Finding::works(Transport::Verbs, &subject, detail)
}
