//! The lanes of the senders of one port, and how long each holds the clock once its connection is gone.

use std::collections::HashMap;
use std::io;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use crate::net::link::Hello;
use crate::{Inbox, Lane};

/// A sender that stays for less than this has said all that it had to, and is not waited for.
const STEADY: Duration = Duration::from_secs(1);
/// How long the others wait for a sender that has gone, unless the address says.
const USUAL_WAIT: Duration = Duration::from_secs(60);

pub(super) struct Senders {
    inbox: Inbox,
    wait: Option<Duration>,
    /// By lane, the number of the connection that has it. A later one of the same `epl` takes it over.
    present: HashMap<String, u64>,
    /// Each lane that has no connection, and since when it has been keeping others waiting.
    absent: Vec<(Lane, Instant)>,
    connections: u64,
}

/// A connection's hold on a lane.
pub(super) struct Seat {
    pub lane: Lane,
    connection: u64,
    /// From when it will be waited for if it goes.
    steady_at: Option<Instant>,
}

/// The name of a plain sender's lane is its host and a number, and that of another `epl` is one of these and its id.
const RESUMING: &str = "resuming epl";
const PASSING: &str = "epl";
/// That of a connection that has not yet shown what it is.
const NEWCOMER: &str = "newcomer";

fn sender_of(lane: &Lane) -> &str {
    lane.name().rsplit_once(' ').map_or("", |parts| parts.0)
}

impl Senders {
    pub fn new(inbox: Inbox, wait: Option<Duration>) -> io::Result<Self> {
        inbox.explain("no sender is connected");
        let mut senders = Self { inbox, wait, present: HashMap::new(), absent: Vec::new(), connections: 0 };
        for lane in senders.inbox.open_lanes() {
            if sender_of(&lane) == NEWCOMER { lane.close()? } else { senders.miss(lane) }
        }
        Ok(senders)
    }

    fn miss(&mut self, lane: Lane) {
        lane.pause(match sender_of(&lane) {
            RESUMING | PASSING => "an epl that was sending to it is disconnected".into(),
            host => format!("a sender at {host} is disconnected"),
        });
        self.absent.push((lane, Instant::now()));
    }

    fn seat(&mut self, name: String, trial: Option<Duration>) -> io::Result<Seat> {
        self.absent.retain(|absent| absent.0.name() != name);
        let lane = self.inbox.lane(&name)?;
        lane.pause("a sender has connected, and has sent nothing yet");
        self.connections += 1;
        self.present.insert(name, self.connections);
        Ok(Seat { lane, connection: self.connections, steady_at: trial.map(|trial| Instant::now() + trial) })
    }

    /// Holds the clock for a connection that has just been accepted.
    pub fn admit(&mut self) -> io::Result<Seat> {
        self.seat(format!("{NEWCOMER} {}", self.connections), None)
    }

    /// Moves a newcomer to a lane of its own. It is taken for a sender from the same host that has gone.
    pub fn seat_plain(&mut self, seat: &mut Seat, host: IpAddr) -> io::Result<()> {
        let host = host.to_string();
        let earlier = self.absent.iter().find(|absent| sender_of(&absent.0) == host);
        let trial = if earlier.is_some() { Duration::ZERO } else { STEADY };
        let mut unused = (0..).map(|number| format!("{host} {number}")).filter(|name| !self.present.contains_key(name));
        let name = earlier.map(|absent| absent.0.name().into()).or_else(|| unused.next()).unwrap_or_default();
        // It may not be the one that has gone, which must still be waited for if this one leaves at once.
        let own = self.seat(name, Some(trial))?;
        self.leave(std::mem::replace(seat, own), false)
    }

    pub fn seat_epl(&mut self, seat: &mut Seat, hello: &Hello) -> io::Result<()> {
        let name = format!("{} {}", if hello.resumes { RESUMING } else { PASSING }, hello.sender);
        let own = self.seat(name, Some(Duration::ZERO))?;
        self.leave(std::mem::replace(seat, own), false)
    }

    pub fn holds(&self, seat: &Seat) -> bool {
        self.present.get(seat.lane.name()) == Some(&seat.connection)
    }

    /// The connection is gone. Its sender `has_finished` if it is an `epl` that has said so.
    pub fn leave(&mut self, seat: Seat, has_finished: bool) -> io::Result<()> {
        if !self.holds(&seat) {
            return Ok(());
        }
        self.present.remove(seat.lane.name());
        match has_finished {
            true if sender_of(&seat.lane) == PASSING => seat.lane.close(),
            false if seat.steady_at.is_some_and(|steady| Instant::now() >= steady) => {
                self.miss(seat.lane);
                Ok(())
            }
            _ => seat.lane.release(),
        }
    }

    /// Lets go of the lanes that have kept others waiting for long enough. An `epl` with checkpoints will send all that
    /// it owes however long it is gone, so it is waited for without limit unless the address sets one.
    pub fn expire(&mut self) -> io::Result<()> {
        if self.present.is_empty() {
            self.absent.iter_mut().for_each(|absent| absent.1 = Instant::now());
            return Ok(());
        }
        let wait = |lane: &Lane| self.wait.or((sender_of(lane) != RESUMING).then_some(USUAL_WAIT));
        let is_over = |(lane, since): &mut (Lane, Instant)| wait(lane).is_some_and(|wait| since.elapsed() >= wait);
        self.absent.extract_if(.., is_over).try_for_each(|absent| absent.0.release())
    }
}
