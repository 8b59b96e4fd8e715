//! Kafka as a source and a sink, at `kafka://[USER:PASSWORD@]BROKER[,BROKER...]/TOPIC[?SETTING=VALUE&...]`.
//!
//! It is a crate of its own, written against the public traits, so that only those who want it build librdkafka.

#![cfg(feature = "librdkafka")]

mod client;
mod reader;
mod writer;

pub use reader::TopicReader;
pub use writer::TopicWriter;
