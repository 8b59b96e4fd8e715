//! A port that any number of senders write JSON Lines to. Each has a thread and a lane.

use std::cell::Cell;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use epl_compiler::Limit;
use memchr::{memchr, memrchr};
use mio::unix::SourceFd;

use super::senders::{Seat, Senders};
use crate::chunker::CHUNK_BYTES;
use crate::net::link::{self, Frame};
use crate::net::{self, Patient, is_timeout};
use crate::{Address, Inbox, Lane, POLL, Source, lock};

/// Further senders wait to be accepted.
const MOST_CONNECTIONS: usize = 1000;
/// How long a sender that has knocked may take to say which `epl` it is.
const GREETING_TIME: Duration = Duration::from_secs(5);

pub(super) struct Listener {
    /// It is `None` while a program is only checked.
    socket: Option<TcpListener>,
    wait: Option<Duration>,
    longest_row: usize,
}

struct Port {
    inbox: Inbox,
    senders: Mutex<Senders>,
    longest_row: usize,
}

impl Listener {
    pub fn new(address: &Address, longest_row: usize, listens: bool) -> io::Result<Self> {
        address.check_plain(&["wait"])?;
        let (endpoint, wait) = (address.endpoint(None)?, address.duration("wait")?);
        let bind = || {
            let socket = TcpListener::bind(endpoint)?;
            // The usual backlog is too short for a crowd of senders that all come back at once.
            socket2::SockRef::from(&socket).listen(MOST_CONNECTIONS as i32)?;
            socket.set_nonblocking(true).map(|()| socket)
        };
        let socket =
            listens.then(bind).transpose().map_err(|error| io::Error::other(format!("cannot listen: {error}")))?;
        Ok(Self { socket, wait, longest_row })
    }
}

impl Source for Listener {
    fn run(self: Box<Self>, inbox: Inbox) -> io::Result<()> {
        let Self { socket: Some(listener), wait, longest_row } = *self else { return Ok(()) };
        let port = Arc::new(Port { senders: Mutex::new(Senders::new(inbox.clone(), wait)?), inbox, longest_row });
        port.inbox.say(format_args!("listening on {}", listener.local_addr()?));
        let (mut knocks, mut events) = (mio::Poll::new()?, mio::Events::with_capacity(1));
        knocks.registry().register(&mut SourceFd(&listener.as_raw_fd()), mio::Token(0), mio::Interest::READABLE)?;
        while !port.inbox.is_closed() {
            lock(&port.senders).expire()?;
            // An error is that of one connection, or a lack of descriptors that will pass.
            let room = MOST_CONNECTIONS.saturating_sub(Arc::strong_count(&port) - 1);
            let admit = |accepted| Ok((accepted, lock(&port.senders).admit()?));
            // All that are waiting hold the clock before any of them can move it.
            let crowd: Vec<_> =
                (0..room).map_while(|_| listener.accept().ok()).map(admit).collect::<io::Result<_>>()?;
            if crowd.is_empty() {
                // A signal may cut it short, which does no harm.
                _ = knocks.poll(&mut events, Some(POLL));
            }
            for ((socket, peer), seat) in crowd {
                let port = port.clone();
                thread::Builder::new().spawn(move || port.serve(&socket, peer, seat))?;
            }
        }
        Ok(())
    }
}

impl Port {
    fn serve(&self, socket: &TcpStream, peer: SocketAddr, mut seat: Seat) {
        let ended = self.receive(socket, peer, &mut seat);
        if let Some(error) = ended.as_ref().err().filter(|error| error.kind() == ErrorKind::InvalidData) {
            self.inbox.say(format_args!("warning: closed the connection from {peer}: {error}"));
        }
        _ = lock(&self.senders).leave(seat, ended.is_ok_and(|has_finished| has_finished));
    }

    /// Returns whether the sender has said that it has no more to send.
    fn receive(&self, socket: &TcpStream, peer: SocketAddr, seat: &mut Seat) -> io::Result<bool> {
        // One that has vanished must not look quiet for long enough to move the clock.
        net::tune(socket, self.inbox.0.idle.map_or(Duration::MAX, |idle| Duration::from_micros(idle as u64)))?;
        let mut first = [0; link::KNOCK.len()];
        match socket.peek(&mut first) {
            // Something has only looked whether the port is open.
            Ok(0) => return Ok(false),
            // A web page can have a browser post to any port of its machine.
            Ok(_) if [b"POST", b"GET ", b"PUT ", b"OPTI"].contains(&&first) => {
                return Err(io::Error::new(ErrorKind::InvalidData, "it speaks HTTP, and this port takes JSON Lines"));
            }
            _ if first == link::KNOCK => return self.receive_from_epl(socket, peer, seat),
            _ => {}
        }
        lock(&self.senders).seat_plain(seat, peer.ip())?;
        self.receive_lines(socket, &seat.lane).map(|()| false)
    }

    fn receive_lines(&self, mut socket: impl Read, lane: &Lane) -> io::Result<()> {
        /// How much of a line that is too long is kept, to be rejected in its place.
        const EXCERPT: usize = 80;
        let (mut buffer, mut rest, mut is_skipping, mut is_first) = (vec![0; CHUNK_BYTES], Vec::new(), false, true);
        loop {
            let mut bytes = match socket.read(&mut buffer) {
                Ok(count @ 1..) => &buffer[..count],
                Err(error) if is_timeout(&error) => {
                    lane.quiet()?;
                    continue;
                }
                // The last line needs no line ending. If it is only half there, it is rejected as no JSON.
                ended => return if rest.is_empty() { ended.map(drop) } else { lane.send(rest) },
            };
            if std::mem::take(&mut is_first) {
                bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
            }
            let line_end = memchr(b'\n', bytes);
            if !is_skipping && rest.len() + line_end.unwrap_or(bytes.len()) > self.longest_row {
                let limit = Limit::LineLength.show(self.longest_row as u64);
                self.inbox.say(format_args!("a line is longer than {limit}; {}", Limit::LineLength.advice()));
                rest.extend(bytes.iter().take(line_end.unwrap_or(EXCERPT)));
                rest.truncate(EXCERPT);
                lane.send([&std::mem::take(&mut rest)[..], b" ..."].concat())?;
                is_skipping = true;
            }
            if is_skipping {
                (bytes, is_skipping) = line_end.map_or((&[][..], true), |end| (&bytes[end + 1..], false));
            }
            let (lines, half) = bytes.split_at(memrchr(b'\n', bytes).map_or(0, |at| at + 1));
            if !lines.is_empty() {
                lane.send([&std::mem::take(&mut rest), lines].concat())?;
            }
            rest.extend_from_slice(half);
            lane.wait_while_ahead()?;
        }
    }

    fn receive_from_epl(&self, mut socket: &TcpStream, peer: SocketAddr, seat: &mut Seat) -> io::Result<bool> {
        socket.read_exact(&mut [0; link::KNOCK.len()])?;
        socket.write_all(link::WELCOME)?;
        let (knocked, has_greeted) = (Instant::now(), Cell::new(false));
        let gives_up = || self.inbox.is_closed() || (!has_greeted.get() && knocked.elapsed() > GREETING_TIME);
        let mut reader = BufReader::new(Patient(socket, gives_up));
        // The sender has not waited for the welcome, and takes this for any other program.
        if !reader.fill_buf().is_ok_and(|bytes| bytes.starts_with(&[link::FIRST_BYTE])) {
            lock(&self.senders).seat_plain(seat, peer.ip())?;
            return self.receive_lines(reader.buffer().chain(socket), &seat.lane).map(|()| false);
        }
        let Frame::Hello(hello) = Frame::read(&mut reader)? else { return Err(link::out_of_turn()) };
        lock(&self.senders).seat_epl(seat, &hello)?;
        has_greeted.set(true);
        let lane = &seat.lane;
        loop {
            lane.sync()?;
            let last = lane.position().and_then(|position| serde_json::from_slice(&position).ok());
            Frame::Have(last).write(&mut socket, &[])?;
            loop {
                match Frame::read(&mut reader)? {
                    Frame::Clock(time) => lane.promise(time)?,
                    Frame::Rows { bytes, last } if bytes <= link::FRAME_BYTES + self.longest_row => {
                        let mut rows = Vec::new();
                        if reader.by_ref().take(bytes as u64).read_to_end(&mut rows)? < bytes {
                            return Ok(false);
                        }
                        // Once the sender has connected again and been told what is here, this must add nothing.
                        let senders = lock(&self.senders);
                        if !senders.holds(seat) {
                            return Ok(false);
                        }
                        lane.put(rows, Some(serde_json::to_vec(&last)?))?;
                        drop(senders);
                        lane.wait_while_ahead()?;
                        break lane.tap.wait_for_room()?;
                    }
                    Frame::Rows { .. } => {
                        let cause = format!("a row is too long; {}", Limit::LineLength.advice());
                        return Err(io::Error::new(ErrorKind::InvalidData, cause));
                    }
                    Frame::Bye => {
                        lane.sync()?;
                        return Frame::Bye.write(&mut socket, &[]).map(|()| true);
                    }
                    _ => return Err(link::out_of_turn()),
                }
            }
        }
    }
}
