//! The MySQL server of the whole host's tests.

#![allow(dead_code, reason = "those use the rest")]

#[path = "../../../../../tests/support/port.rs"]
mod port;
#[path = "../../../../../tests/support/process.rs"]
mod process;
#[path = "../../../../../tests/systems/mysql/server.rs"]
mod server;

use port::ReservedPort;
use process::{Process, installed, output_of};
pub use server::{Flavor, PASSWORD, Server};
