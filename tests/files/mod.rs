//! A file's life, templated sinks, and the stages that decode and encode.
