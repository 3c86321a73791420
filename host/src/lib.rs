//! Millrace is an integration host.

pub mod config;
pub mod connector;
pub mod engine;
pub mod http_client;
pub mod message;
pub mod plugin;
pub mod runtime;
pub mod store;
