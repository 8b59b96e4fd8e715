//! The messages of an MQTT topic, or of all that match a filter.
//!
//! The broker keeps a session for it, and a message is acknowledged only once it is in the journal. The source counts as
//! quiet only when the broker answers a ping with nothing before it, so a connection that has died moves no clock.

use std::io::{self, ErrorKind};
use std::thread;
use std::time::{Duration, Instant};

use rumqttc::{Event, Packet, PingReq, Publish, QoS, RecvTimeoutError, Request, SubscribeReasonCode};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::chunker::CHUNK_BYTES;
use crate::net::mqtt::{Broker, Session, plainly};
use crate::{Address, Inbox, Lane, POLL, Source, add_message};

/// How long the broker may say nothing at all after a ping.
const SILENCE: Duration = Duration::from_secs(10);
const RECONNECT_PAUSE: Duration = Duration::from_millis(500);

pub(super) struct Subscriber {
    broker: Broker,
}

/// It is part of the formats of journals and checkpoints.
#[derive(Serialize, Deserialize)]
struct Position {
    client_id: String,
    has_subscribed: bool,
    /// The digest of the last message that is in the journal and had to be acknowledged.
    last: Option<u64>,
}

impl Position {
    fn save(&self, lane: &Lane, lines: Vec<u8>) -> io::Result<()> {
        lane.put(lines, Some(postcard::to_stdvec(self).map_err(io::Error::other)?))?;
        lane.sync()
    }
}

fn digest(message: &Publish) -> Option<u64> {
    let seed = xxh3_64(message.topic.as_bytes()) ^ u64::from(message.pkid);
    (message.qos != QoS::AtMostOnce).then(|| xxh3_64_with_seed(&message.payload, seed))
}

/// The messages that have come, and have been neither sent on nor acknowledged.
#[derive(Default)]
struct Batch {
    messages: Vec<Publish>,
    bytes: usize,
    /// How many of the first are in the journal already.
    known: usize,
}

impl Subscriber {
    pub fn new(address: &Address) -> io::Result<Self> {
        let broker = Broker::new(address)?;
        if !rumqttc::valid_filter(&broker.topic) {
            return Err(io::Error::other("in a topic, `+` stands for a whole level and `#` for all the last ones"));
        }
        Ok(Self { broker })
    }

    /// Reads until the connection breaks.
    fn receive(&self, mut session: Session, (inbox, lane): (&Inbox, &Lane), position: &mut Position) -> io::Result<()> {
        // The pings are ours, since each must be followed up.
        session.connection.eventloop.mqtt_options.set_keep_alive(Duration::ZERO);
        session.client.try_subscribe(&self.broker.topic, QoS::AtLeastOnce).map_err(io::Error::other)?;
        // The broker first sends again, in order, all that was not acknowledged. Which of those are new shows only when
        // the last one that is in the journal comes, or does not.
        let (mut batch, mut is_repeating, mut is_confirmed) = (Batch::default(), true, false);
        let (mut heard, mut next_ping) = (Instant::now(), Some(Instant::now() + SILENCE));
        while !inbox.is_closed() {
            let mut next = match session.connection.recv_timeout(POLL) {
                Ok(event) => Some(event),
                Err(RecvTimeoutError::Timeout) if heard.elapsed() < SILENCE => None,
                Err(_) => return Err(io::Error::other("the broker does not answer")),
            };
            let mut broken = None;
            while let Some(event) = next.take() {
                heard = if let Ok(Event::Incoming(_)) = event { Instant::now() } else { heard };
                match event {
                    Ok(Event::Incoming(Packet::Publish(message))) => {
                        is_repeating &= message.dup;
                        if is_repeating && digest(&message) == position.last {
                            (batch.known, is_repeating) = (batch.messages.len() + 1, false);
                        }
                        batch.bytes += message.payload.len() + 1;
                        batch.messages.push(message);
                    }
                    Ok(Event::Incoming(Packet::SubAck(answer)))
                        if answer.return_codes == [SubscribeReasonCode::Failure] =>
                    {
                        return Err(io::Error::new(ErrorKind::InvalidInput, "the broker refuses the subscription"));
                    }
                    Ok(Event::Incoming(Packet::SubAck(_))) => next_ping = next_ping.map(|_| Instant::now()),
                    Ok(Event::Incoming(Packet::PingResp)) => {
                        (next_ping, is_repeating) = (Some(Instant::now() + POLL), false);
                        if !std::mem::replace(&mut is_confirmed, true) {
                            // The retained messages have come by now.
                            hand_over(std::mem::take(&mut batch), &session, lane, position)?;
                            position.has_subscribed = true;
                            position.save(lane, Vec::new())?;
                            inbox.say("subscribed");
                        }
                        batch.messages.is_empty().then(|| lane.quiet()).transpose()?;
                    }
                    Ok(_) => {}
                    Err(error) => broken = Some(plainly(error)),
                }
                let has_room = broken.is_none() && batch.bytes < CHUNK_BYTES;
                next = has_room.then(|| session.connection.try_recv().ok()).flatten();
            }
            if !is_repeating && !batch.messages.is_empty() {
                hand_over(std::mem::take(&mut batch), &session, lane, position)?;
                lane.tap.wait_for_room()?;
                heard = Instant::now();
            }
            broken.map_or(Ok(()), Err)?;
            if next_ping.take_if(|due| Instant::now() >= *due).is_some() {
                session.connection.eventloop.pending.push_back(Request::PingReq(PingReq));
            }
        }
        Ok(())
    }
}

fn hand_over(batch: Batch, session: &Session, lane: &Lane, position: &mut Position) -> io::Result<()> {
    let (mut lines, new) = (Vec::new(), &batch.messages[batch.known..]);
    // The broker gives the retained messages again to each subscription.
    let events = new.iter().filter(|message| !(message.retain && position.has_subscribed));
    events.for_each(|message| add_message(&mut lines, &message.payload));
    position.last = new.iter().rev().find_map(digest).or(position.last);
    position.save(lane, lines)?;
    batch.messages.iter().try_for_each(|message| session.client.try_ack(message)).map_err(io::Error::other)
}

impl Source for Subscriber {
    fn run(self: Box<Self>, inbox: Inbox) -> io::Result<()> {
        let lane = inbox.lane("")?;
        let mut position = match lane.position() {
            Some(position) => postcard::from_bytes(&position).map_err(io::Error::other)?,
            None => {
                let client_id = format!("epl{:016x}", getrandom::u64().map_err(io::Error::other)?);
                Position { client_id, has_subscribed: false, last: None }
            }
        };
        position.client_id = self.broker.client_id.clone().unwrap_or(position.client_id);
        position.save(&lane, Vec::new())?;
        let mut is_told = false;
        while !inbox.is_closed() {
            let received = self.broker.connect(&position.client_id, true).and_then(|session| {
                if position.has_subscribed && !session.is_resumed {
                    inbox.say("warning: the broker has lost the session, with any messages that came meanwhile");
                    position.last = None;
                }
                is_told = false;
                self.receive(session, (&inbox, &lane), &mut position)
            });
            match received {
                Err(error) if error.kind() == ErrorKind::InvalidInput => return Err(error),
                Err(error) if !inbox.is_closed() => {
                    lane.pause(error.to_string());
                    if !std::mem::replace(&mut is_told, true) {
                        inbox.say(format_args!("warning: {error}; trying again"));
                    }
                    thread::sleep(RECONNECT_PAUSE);
                }
                _ => {}
            }
        }
        Ok(())
    }
}
