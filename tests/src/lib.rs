//! End-to-end, property and snapshot tests.
