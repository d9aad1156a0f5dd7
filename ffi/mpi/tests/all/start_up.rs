//! What happens to other ranks while one is still in `MPI_Init`.

use crate::program::{Prefix, Survives};

#[test]
fn neither_a_revoke_nor_a_death_ends_a_rank_that_is_starting() {
    let program = Prefix::new().build("start_up");
    for (how, survivors) in [("revoke", 8), ("die", 4)].repeat(3) {
        let (outcome, said) = program.run(8, how, Survives::Kills);
        assert_eq!(said, "survived\n".repeat(survivors), "{how}: {outcome:?}");
    }
}
