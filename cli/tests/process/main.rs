//! The tests that run the `epl` binary, as one binary so that they link once.

mod examples;
mod pipes;
