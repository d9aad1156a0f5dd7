//! What happens while ranks are still in `MPI_Init`.

use crate::confine;
use crate::program::{Prefix, Survives};

#[test]
fn neither_a_revoke_nor_a_death_ends_a_rank_that_is_starting() {
    let program = Prefix::new().build("start_up");
    for (how, survivors) in [("revoke", 8), ("die", 4)].repeat(3) {
        let (outcome, said) = program.run(8, how, Survives::Kills);
        assert_eq!(said, "survived\n".repeat(survivors), "{how}: {outcome:?}");
    }
}

#[test]
fn a_fall_to_tcp_is_printed_once() {
    let program = Prefix::new().build("start_up").env("TAUTLINE_TRANSPORT", "auto");
    confine::refuse(&[libc::SYS_memfd_create]);
    let (_, said) = program.run(4, "revoke", Survives::Nothing);
    assert_eq!(said.matches("has fallen back to tcp").count(), 1, "{said}");
}
