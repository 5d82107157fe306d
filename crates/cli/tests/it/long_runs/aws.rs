//! Kinesis and MSK on a real cloud's network.
