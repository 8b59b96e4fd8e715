//! JSON Lines to a port. If another `epl` answers there, it is told the clock too, and gets each row exactly once.

use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::thread;
use std::time::{Duration, Instant};

use epl_compiler::time::{MILLISECOND, Micros, to_millis};

use super::{Delivery, Refusal, Row, RowPlace, Sink};
use crate::net::link::{self, Frame, Hello};
use crate::net::{self, Patient, is_timeout};
use crate::{Address, POLL};

const CONNECT_TIME: Duration = Duration::from_secs(5);
/// How long a reader has to show that it is an `epl`.
const WELCOME_TIME: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reader {
    Unknown,
    Epl,
    /// The address says that it is no `epl`.
    Plain,
}

/// Whoever listens at one address.
pub(super) struct Peer {
    endpoint: (String, u16),
    reader: Reader,
    delivery: Delivery,
    connection: Option<Connection>,
    /// Rows carry their times in milliseconds, so this is a whole one.
    clock: Micros,
    /// No connection is made before this just to tell the clock.
    next_call: Instant,
}

struct Connection {
    socket: TcpStream,
    link: Option<Link>,
    /// Whether the reader has closed its own direction, and reads on.
    is_half_closed: bool,
}

struct Link {
    /// The last row that the other `epl` has, and the last clock.
    has: Option<RowPlace>,
    clock: Micros,
}

impl Reader {
    pub fn of(address: &Address) -> io::Result<Self> {
        address.check_plain(&["plain"])?;
        Ok(match address.scheme() {
            "epl" => Self::Epl,
            _ if address.option("plain").is_some() => Self::Plain,
            _ => Self::Unknown,
        })
    }
}

fn connect(endpoint: &(String, u16)) -> io::Result<TcpStream> {
    let mut last = Err(io::Error::other("its host has no address"));
    for address in endpoint.to_socket_addrs().map_err(io::Error::other)? {
        last = last.or_else(|_| TcpStream::connect_timeout(&address, CONNECT_TIME));
    }
    let socket = last.map_err(|error| io::Error::other(format!("cannot connect: {error}")))?;
    // A port of this machine that nothing listens on can be picked for the near end too.
    if socket.local_addr()? == socket.peer_addr()? {
        return Err(io::Error::other("cannot connect: nothing listens there"));
    }
    net::tune(&socket, Duration::MAX)?;
    socket.set_write_timeout(Some(POLL)).map(|()| socket)
}

impl Connection {
    fn open(endpoint: &(String, u16), reader: Reader, delivery: &Delivery) -> io::Result<Self> {
        let mut connection = Self { socket: connect(endpoint)?, link: None, is_half_closed: false };
        if reader == Reader::Plain {
            return Ok(connection);
        }
        (&connection.socket).write_all(&link::KNOCK)?;
        let (began, mut answer) = (Instant::now(), [0; link::WELCOME.len()]);
        let patience = if reader == Reader::Epl { CONNECT_TIME } else { WELCOME_TIME };
        _ = Patient(&connection.socket, || began.elapsed() >= patience).read_exact(&mut answer);
        if answer == link::WELCOME {
            let hello = Frame::Hello(Hello { sender: delivery.sender.clone(), resumes: delivery.folder.is_some() });
            connection.link = Some(Link { has: connection.ask(hello, &[], delivery)?, clock: Micros::MIN });
        } else if reader == Reader::Epl {
            return Err(io::Error::other("no epl answers there"));
        }
        Ok(connection)
    }

    /// Sends a frame, and gives the last row that the answer says is there.
    fn ask(&self, frame: Frame, rows: &[u8], delivery: &Delivery) -> io::Result<Option<RowPlace>> {
        let mut socket = Patient(&self.socket, || delivery.gives_up());
        frame.write(&mut socket, rows)?;
        // Nothing comes but the one answer, so nothing is lost with the buffer.
        match (frame, Frame::read(&mut BufReader::new(socket))?) {
            (Frame::Bye, Frame::Bye) => Ok(None),
            (_, Frame::Have(last)) => Ok(last),
            _ => Err(link::out_of_turn()),
        }
    }

    /// Fails if a plain reader has gone, since the system would take the next rows for it all the same. Returns whether
    /// it has turned out to be an `epl` that was slow to answer.
    fn check(&mut self) -> io::Result<bool> {
        let mut said = [0; 4096];
        self.socket.set_nonblocking(true)?;
        let read = self.socket.read(&mut said);
        self.socket.set_nonblocking(false)?;
        match read {
            Ok(0) if !self.is_half_closed => {
                // One that has closed both directions answers anything with a reset.
                self.socket.write_all(b" ")?;
                thread::sleep(POLL);
                self.is_half_closed = true;
                self.socket.take_error()?.map_or(Ok(false), Err)
            }
            Err(error) if !is_timeout(&error) => Err(error),
            _ => Ok(said.starts_with(link::WELCOME)),
        }
    }

    /// Takes from `rows` those that have been delivered.
    fn send(&mut self, rows: &mut &[Row<'_>], delivery: &Delivery) -> io::Result<()> {
        loop {
            let has = self.link.as_ref().and_then(|link| link.has);
            *rows = &rows[rows.partition_point(|row| Some(row.place) <= has)..];
            let (mut text, mut last) = (Vec::new(), None);
            for row in rows.iter() {
                text.extend_from_slice(row.line);
                last = Some(row.place);
                if text.len() >= link::FRAME_BYTES {
                    break;
                }
            }
            let Some(last) = last else { return Ok(()) };
            if self.link.is_some() {
                let has = self.ask(Frame::Rows { bytes: text.len(), last }, &text, delivery)?;
                self.link.iter_mut().for_each(|link| link.has = has);
                continue;
            }
            let (mut written, mut whole) = (0, 0);
            while written < text.len() {
                written += match Patient(&self.socket, || delivery.gives_up()).write(&text[written..])? {
                    0 => return Err(ErrorKind::WriteZero.into()),
                    count => count,
                };
                while let Some(row) = rows.first().filter(|row| whole + row.line.len() <= written) {
                    (whole, *rows) = (whole + row.line.len(), &rows[1..]);
                }
            }
        }
    }

    fn tell_clock(&mut self, clock: Micros, delivery: &Delivery) -> io::Result<()> {
        let Some(link) = self.link.as_mut().filter(|link| link.clock < clock) else { return Ok(()) };
        link.clock = clock;
        Frame::Clock(clock).write(&mut Patient(&self.socket, || delivery.gives_up()), &[])
    }
}

impl Peer {
    pub fn new(endpoint: (String, u16), reader: Reader, delivery: Delivery) -> Self {
        Self { endpoint, reader, delivery, connection: None, clock: Micros::MIN, next_call: Instant::now() }
    }

    pub fn fixed(address: &Address, delivery: Delivery) -> io::Result<Self> {
        Ok(Self::new(address.endpoint(None)?, Reader::of(address)?, delivery))
    }

    pub fn is_connected(&self) -> bool {
        self.connection.is_some()
    }

    /// Does `work` on a connection, which is dropped if that fails.
    fn attempt(&mut self, work: impl FnOnce(&mut Connection, &Delivery) -> io::Result<()>) -> io::Result<()> {
        let open = |reader| Connection::open(&self.endpoint, reader, &self.delivery);
        let mut connection = self.connection.take().map_or_else(|| open(self.reader), Ok)?;
        let is_late_epl = connection.link.is_none() && self.reader == Reader::Unknown;
        match connection.link.is_none().then(|| connection.check()) {
            Some(Ok(true)) if is_late_epl => connection = open(Reader::Epl)?,
            Some(Err(error)) => return Err(error),
            _ => {}
        }
        // From now on, silence means that it is slow.
        self.reader = if connection.link.is_some() { Reader::Epl } else { self.reader };
        work(&mut connection, &self.delivery)?;
        self.connection = Some(connection);
        Ok(())
    }

    /// Takes from `rows` those that have been delivered, which is all of them unless the retries run out.
    pub fn deliver(&mut self, rows: &mut &[Row<'_>]) -> io::Result<()> {
        self.delivery.clone().persist(|| self.attempt(|connection, delivery| connection.send(rows, delivery)))
    }
}

impl Sink for Peer {
    fn write(&mut self, mut rows: &[Row<'_>]) -> io::Result<Vec<Refusal>> {
        self.deliver(&mut rows).map(|()| Vec::new())
    }

    /// A clock that cannot be told is no error, since a later one will do as well.
    fn advance(&mut self, clock: Micros) -> io::Result<()> {
        let (clock, began) = (to_millis(clock).saturating_mul(MILLISECOND), Instant::now());
        let is_worth_it = match &self.connection {
            Some(connection) => connection.link.is_some(),
            None => self.reader != Reader::Plain && began >= self.next_call,
        };
        self.clock = clock;
        if is_worth_it && self.attempt(|connection, delivery| connection.tell_clock(clock, delivery)).is_err() {
            self.next_call = Instant::now() + POLL + 10 * began.elapsed();
        }
        Ok(())
    }

    fn finish(&mut self) -> io::Result<()> {
        let clock = self.clock;
        let say_bye = |connection: &mut Connection, delivery: &Delivery| {
            connection.tell_clock(clock, delivery)?;
            connection.ask(Frame::Bye, &[], delivery).map(drop)
        };
        if self.reader == Reader::Epl {
            self.delivery.clone().persist(|| self.attempt(say_bye))?;
        }
        self.connection = None;
        Ok(())
    }
}
