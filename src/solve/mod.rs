//! Algorithms with small inputs of their own. Nothing here knows the IR.

mod lists;
pub(crate) mod order;
pub(crate) mod pack;
pub(crate) mod partition;

pub(crate) use lists::Lists;

crate::keyword::keyword_enum! {
    /// Why a search ended, from the most conclusive to the least.
    #[derive(Default)]
    pub enum Stop ("stop") {
        /// The result meets a lower bound, so it is the best there is.
        #[default]
        BoundMet = "met its bound",
        /// Nothing was left to try.
        Exhausted = "tried all it could",
        /// The budget of steps ran out. More effort may do better.
        BudgetSpent = "spent its budget",
    }
}
