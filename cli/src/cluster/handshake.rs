//! Connects each pair of processes. Both ends prove that they know the secret, without sending it.
//!
//! A process calls those with lower numbers, and is called by the others.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use crossbeam_channel::unbounded;

/// The pause between two attempts to call, or to answer.
const RETRY: Duration = Duration::from_millis(10);
/// How many callers may be in the middle of a handshake. Others wait their turn.
const MOST_CALLERS: usize = 512;
const MAGIC: &[u8; 12] = b"timely-epl 1";

/// What a process needs to find and recognise the others.
#[derive(Clone)]
pub(super) struct Membership {
    pub index: usize,
    pub addresses: Vec<SocketAddr>,
    pub patience: Duration,
    key: [u8; 32],
}

impl Membership {
    pub fn new(index: usize, addresses: Vec<SocketAddr>, secret: &[u8], patience: Duration) -> Self {
        Self { index, addresses, patience, key: blake3::derive_key("timely-epl cluster handshake", secret) }
    }

    /// A socket to every process but this one.
    pub fn connect(&self) -> Result<Vec<Option<TcpStream>>> {
        let (deadline, own) = (Instant::now() + self.patience, self.addresses[self.index]);
        let listener = TcpListener::bind(own).with_context(|| format!("cannot listen on {own}"))?;
        let called = (0..self.index).map(|peer| self.call(peer, deadline).map(Some));
        let mut sockets = called.collect::<Result<Vec<_>>>()?;
        sockets.resize_with(self.addresses.len(), || None);
        self.answer(&listener, &mut sockets, deadline)?;
        Ok(sockets)
    }

    fn describe(&self, peer: usize) -> String {
        format!("process {peer} ({})", self.addresses[peer])
    }

    fn call(&self, peer: usize, deadline: Instant) -> Result<TcpStream> {
        let socket = loop {
            let left = deadline.saturating_duration_since(Instant::now()).max(RETRY);
            match TcpStream::connect_timeout(&self.addresses[peer], left) {
                Ok(socket) => break socket,
                Err(_) if left > RETRY => thread::sleep(RETRY),
                Err(error) => bail!("{} did not answer within {:?}: {error}", self.describe(peer), self.patience),
            }
        };
        match self.greet(&socket, true).with_context(|| format!("cannot join {}", self.describe(peer)))? {
            number if number == peer => Ok(socket),
            number => bail!("{} says that it is process {number}: the host files differ", self.describe(peer)),
        }
    }

    /// Fills the sockets of the later processes. A caller that is not one of them is turned away, and holds up no other.
    fn answer(&self, listener: &TcpListener, sockets: &mut [Option<TcpStream>], deadline: Instant) -> Result<()> {
        listener.set_nonblocking(true)?;
        let ((sender, greeted), mut callers, mut refusal) = (unbounded(), 0, String::new());
        while let Some(missing) = (self.index + 1..sockets.len()).find(|&peer| sockets[peer].is_none()) {
            if Instant::now() > deadline {
                bail!("{} did not join within {:?}{refusal}", self.describe(missing), self.patience);
            }
            while callers < MOST_CALLERS
                && let Ok((socket, _)) = listener.accept()
            {
                let (membership, sender) = (self.clone(), sender.clone());
                thread::spawn(move || _ = sender.send(membership.greet(&socket, false).map(|peer| (peer, socket))));
                callers += 1;
            }
            let Ok(outcome) = greeted.recv_timeout(RETRY) else { continue };
            callers -= 1;
            match outcome {
                Ok((peer, socket)) if peer > self.index && sockets.get(peer).is_some_and(Option::is_none) => {
                    sockets[peer] = Some(socket);
                }
                Ok((peer, _)) => bail!("two processes were started with --process {peer}"),
                Err(cause) => refusal = format!("; a caller was turned away: {cause:#}"),
            }
        }
        Ok(())
    }

    /// Returns the number of the process at the other end.
    fn greet(&self, mut socket: &TcpStream, is_caller: bool) -> Result<usize> {
        socket.set_nonblocking(false)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(self.patience))?;
        let mut nonce = [0; 32];
        getrandom::fill(&mut nonce).map_err(|error| anyhow!("there is no source of random numbers: {error}"))?;
        let numbers = [self.index, self.addresses.len()].map(|number| (number as u16).to_le_bytes());
        let ours = [MAGIC, numbers.as_flattened(), &nonce].concat();
        let mut theirs = vec![0; ours.len()];
        socket.write_all(&ours).and_then(|()| socket.read_exact(&mut theirs)).map_err(plainly)?;
        let Some(&[a, b, c, d, ..]) = theirs.strip_prefix(MAGIC) else { bail!("it is not an epl process") };

        // The role is signed too, so that a proof cannot be sent back to the one who made it.
        let greetings = if is_caller { [&ours[..], &theirs].concat() } else { [&theirs[..], &ours].concat() };
        let proof = |of_caller: bool| blake3::keyed_hash(&self.key, &[&[u8::from(of_caller)], &greetings[..]].concat());
        let mut shown = [0; blake3::OUT_LEN];
        socket.write_all(proof(is_caller).as_bytes()).and_then(|()| socket.read_exact(&mut shown)).map_err(plainly)?;
        // Hashes are compared in constant time.
        if proof(!is_caller) != shown {
            bail!("it has a different EPL_SECRET");
        } else if usize::from(u16::from_le_bytes([c, d])) != self.addresses.len() {
            bail!("it has a different number of --processes");
        }
        Ok(u16::from_le_bytes([a, b]).into())
    }
}

/// An error of a socket, in the words of what the other end did.
pub(super) fn plainly(error: io::Error) -> anyhow::Error {
    match error.kind() {
        ErrorKind::WouldBlock | ErrorKind::TimedOut => anyhow!("it has stopped answering"),
        ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => {
            anyhow!("it closed the connection")
        }
        _ => anyhow!("{error}"),
    }
}
