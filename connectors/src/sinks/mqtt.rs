//! Each row as a message of an MQTT topic, which the broker has acknowledged before the run goes on.

use std::io;
use std::time::{Duration, Instant};

use rumqttc::{Event, Packet, QoS, RecvTimeoutError};

use super::{Delivery, Refusal, Row, Sink};
use crate::net::mqtt::{Broker, Session, plainly};
use crate::{Address, POLL};

/// How many rows may be unacknowledged, and so be sent twice if the connection breaks.
const WINDOW: usize = 20;
const SILENCE: Duration = Duration::from_secs(10);

pub(super) struct Publisher {
    broker: Broker,
    delivery: Delivery,
    session: Option<Session>,
}

impl Publisher {
    pub fn new(address: &Address, delivery: Delivery) -> io::Result<Self> {
        let broker = Broker::new(address)?;
        if !rumqttc::valid_topic(&broker.topic) {
            return Err(io::Error::other("rows cannot be published to a topic with `+` or `#`"));
        }
        Ok(Self { broker, delivery, session: None })
    }

    /// Takes from `rows` those that the broker has acknowledged, which it does in order.
    fn publish(&mut self, rows: &mut &[Row<'_>]) -> io::Result<()> {
        // Not every broker takes an id of more than 23 characters.
        let own_id = || format!("epl{:016x}", xxhash_rust::xxh3::xxh3_64(self.delivery.sender.as_bytes()));
        let connect = || self.broker.connect(&self.broker.client_id.clone().unwrap_or_else(own_id), false);
        let mut session = self.session.take().map_or_else(connect, Ok)?;
        let (mut in_flight, mut heard) = (0, Instant::now());
        while !rows.is_empty() {
            for row in rows.iter().take(WINDOW).skip(in_flight) {
                let published =
                    session.client.try_publish(&self.broker.topic, QoS::AtLeastOnce, false, row.line.trim_ascii_end());
                published.map_err(io::Error::other)?;
                in_flight += 1;
            }
            match session.connection.recv_timeout(POLL) {
                Ok(Ok(Event::Incoming(Packet::PubAck(_)))) => {
                    (*rows, in_flight, heard) = (&rows[1..], in_flight - 1, Instant::now())
                }
                Ok(Ok(_)) => {}
                Ok(Err(error)) => return Err(plainly(error)),
                Err(RecvTimeoutError::Timeout) if heard.elapsed() < SILENCE && !self.delivery.gives_up() => {}
                Err(_) => return Err(io::Error::other("the broker does not answer")),
            }
        }
        self.session = Some(session);
        Ok(())
    }
}

impl Sink for Publisher {
    fn write(&mut self, mut rows: &[Row<'_>]) -> io::Result<Vec<Refusal>> {
        self.delivery.clone().persist(|| self.publish(&mut rows)).map(|()| Vec::new())
    }
}
