//! Seeded random graphs are lowered, simulated and compared bit for bit with the reference.
//! `PROPTEST_CASES=100000 cargo test --release --test generated` runs more of them.

mod common;

use common::checked;
use common::generate::generate;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn lowering_changes_no_bit(dice in prop::collection::vec(any::<u16>(), 80..700)) {
        let (graph, options) = generate(&dice);
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| checked(&graph, &options)));
        prop_assert!(outcome.is_ok(), "{options:?}\n{graph}");
    }
}
