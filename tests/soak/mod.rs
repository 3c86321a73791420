//! The real binary and real plugins over all five engines, killed or kept under load.
//! `make soak` runs these long.

mod kills;
mod load;
mod plant;
