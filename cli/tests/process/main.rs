//! The tests that run the `epl` binary, as one binary so that they link once.

mod cluster;
mod crashes;
mod examples;
mod following;
mod guards;
mod handover;
mod job;
mod limits;
mod live_time;
mod manual;
mod mqtt;
mod own_connectors;
mod pipes;
mod replacing;
mod resuming;
mod server;
mod service;
mod serving;
#[cfg(target_os = "linux")]
mod soak;
mod sockets;
mod webhooks;
