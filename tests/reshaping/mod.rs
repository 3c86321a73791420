//! Keys, labels, properties, decimals and look-ups.
