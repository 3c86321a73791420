//! Text with placeholders that a message fills in.
