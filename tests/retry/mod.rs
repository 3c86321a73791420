//! Named retries, and the policy that stages, sinks and loopers share.

mod answers;
mod named;
mod outage;
mod policy;
