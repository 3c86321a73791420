//! Tests of the whole host, with real plugins, a real store and the real binary.

mod authoring;
mod binary;
mod cluster;
mod conformance;
mod connectors;
mod conveyor;
mod dashboard;
mod examples;
mod faults;
mod first_job;
mod languages;
mod layers;
mod looper;
mod manual;
mod operations;
mod pipeline;
mod queue;
mod retry;
mod serving;
mod simulation;
mod soak;
pub mod support;
