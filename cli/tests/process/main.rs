//! The tests that run the `epl` binary, as one binary so that they link once.

mod crashes;
mod examples;
mod following;
mod job;
mod limits;
mod live_time;
mod manual;
mod own_connectors;
mod pipes;
mod resuming;
mod service;
mod sockets;
