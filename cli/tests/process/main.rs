//! The tests that run the `epl` binary, as one binary so that they link once.

mod crashes;
mod examples;
mod job;
mod limits;
mod pipes;
mod resuming;
