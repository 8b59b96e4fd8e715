//! The integration tests, as one binary so that they link once.

mod aggregates;
mod batchmode;
mod clock;
mod composite;
mod conformance;
mod esper;
mod expiry;
mod functions;
mod input;
mod messages;
mod models;
mod mutation;
mod output;
mod plans;
mod random;
mod realtime;
mod resume;
mod rule_tests;
mod sharing;
mod traps;
mod user_functions;
mod why;
mod workers;
