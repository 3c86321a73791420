//! The conveyor, through the Rust API.

mod builders;
mod commands;
mod consumers;
mod deadlines;
mod files;
mod held;
mod keys;
mod limits;
mod loaders;
mod many;
mod model;
mod readiness;
mod recipes;
mod replay;
mod rig;
mod splits;
mod stopping;
mod storage;
mod watched;
mod whole;
mod workers;
