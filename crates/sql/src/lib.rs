//! Pipeline statements.
