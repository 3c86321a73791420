//! The whole jobs of docs/examples, against mocks, with the host killed at random.
