//! The conveyor, through the Rust API.

mod builders;
mod commands;
mod consumers;
mod deadlines;
mod limits;
mod loaders;
mod model;
mod readiness;
mod recipes;
mod replay;
mod rig;
mod stopping;
mod storage;
mod watched;
