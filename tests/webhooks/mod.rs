//! Webhooks as senders send them, and what any source can do with its records.
