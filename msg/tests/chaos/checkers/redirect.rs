//! Redirected messages reach each incarnation in order and once, and only a message that a dying
//! process had matched is lost.

use std::collections::BTreeMap;

/// By sender and receiver: the incarnation and the number of each message received.
pub type Receipts = BTreeMap<(usize, usize), Vec<(u32, u64)>>;

pub fn check(receipts: &Receipts, deaths: &[u32], senders: usize, numbers: &[u64]) {
    for (to, &deaths) in deaths.iter().enumerate().skip(senders) {
        let mut lost = 0;
        for from in 0..senders {
            let got = receipts.get(&(from, to)).map_or(&[][..], |got| got);
            assert!(got.is_sorted_by(|one, next| one < next), "{from} to {to}: {got:?}");
            lost +=
                numbers.iter().filter(|&&it| got.iter().all(|&(_, number)| number != it)).count();
        }
        // A receiver has one receive open at a time.
        assert!(lost <= deaths as usize, "rank {to} lost {lost} messages: {receipts:?}");
    }
}
