//! Tests of the whole host, with real plugins, a real store and the real binary.

mod authoring;
mod binary;
mod calls;
mod cluster;
mod conformance;
mod connectors;
mod conveyor;
mod dashboard;
mod examples;
mod faults;
mod files;
mod first_job;
mod jobs;
mod languages;
mod layers;
mod looper;
mod manual;
mod operations;
mod pipeline;
mod queue;
mod reshaping;
mod retry;
mod serving;
mod simulation;
mod soak;
pub mod support;
mod webhooks;
