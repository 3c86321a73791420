//! Files and standard streams, and the formats that they hold.
