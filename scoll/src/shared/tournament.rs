//! The order in which the ranks of an alltoall meet.

/// The turns of a round-robin tournament, in which every two ranks meet once.
#[inline(always)]
pub(super) fn turns(size: usize) -> usize {
    (size - 1) | 1
}

/// Whom `rank` meets in a turn. In a team of an odd size, that is once the rank itself.
#[inline(always)]
pub(super) fn partner(size: usize, rank: usize, turn: usize) -> usize {
    let turns = turns(size);
    if rank == turns {
        return turn;
    }
    if rank == turn {
        return if turns < size { turns } else { rank };
    }
    // This is `2 * turn - rank`, modulo the number of turns.
    match (2 * turn).checked_sub(rank) {
        Some(other) if other >= turns => other - turns,
        Some(other) => other,
        None => 2 * turn + turns - rank,
    }
}

#[test]
fn every_two_ranks_meet_in_one_turn() {
    for size in 2..40 {
        for rank in 0..size {
            let mut met = [0; 40];
            for turn in 0..turns(size) {
                let other = partner(size, rank, turn);
                assert_eq!(partner(size, other, turn), rank);
                met[other] += 1;
            }
            assert!((0..size).all(|other| other == rank || met[other] == 1), "{rank} of {size}");
        }
    }
}
