//! Stages, sinks and loopers that call HTTP servers.
