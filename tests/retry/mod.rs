//! Named retries, and the policy that stages, sinks and loopers share.

mod named;
mod outage;
mod policy;
