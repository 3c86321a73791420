//! The MySQL server of the whole host's tests.

#![allow(dead_code, reason = "those use the rest")]

#[path = "../../../../../tests/support/port.rs"]
mod port;
#[path = "../../../../../tests/systems/mysql/server.rs"]
mod server;

use super::process::{Process, installed, output_of};
use port::ReservedPort;
pub use server::{Flavor, PASSWORD, Server};
