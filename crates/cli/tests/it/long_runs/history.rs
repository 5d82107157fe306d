//! Cost follows the live work, not what has gone before.
