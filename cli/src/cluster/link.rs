//! The connection to one other process: frames, with a heartbeat and a way to say why a run has stopped.
//!
//! Timely's own sockets wait for ever for a frozen peer, and panic at a dead one.

use std::io::{self, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use timely::communication::allocator::zero_copy::stream::Stream;

use super::handshake::plainly;
use crate::runner::lock;

/// The time between heartbeats. The least timeout is four of them.
const PULSE: Duration = Duration::from_millis(250);
/// The most bytes in a frame.
const LONGEST: usize = 1 << 20;

// A frame is one of these bytes, a length in four more, and that many bytes.
const DATA: u8 = 0;
const HEARTBEAT: u8 = 1;
const END: u8 = 2;
const ABORT: u8 = 3;

pub(super) struct Link {
    peer: usize,
    socket: TcpStream,
    /// Held while a frame is written. It is false once the last one has been.
    is_open: Mutex<bool>,
    /// With the number of bytes left in the frame that is being read.
    reader: Mutex<(BufReader<TcpStream>, usize)>,
}

impl Link {
    /// `socket` must have a read timeout.
    pub fn new(peer: usize, socket: TcpStream) -> io::Result<Arc<Self>> {
        let reader = Mutex::new((BufReader::new(socket.try_clone()?), 0));
        let link = Arc::new(Self { peer, socket, is_open: Mutex::new(true), reader });
        let beating = Arc::downgrade(&link);
        thread::spawn(move || {
            while beating.upgrade().is_some_and(|link| link.send_frame(HEARTBEAT, &[])) {
                thread::sleep(PULSE);
            }
        });
        Ok(link)
    }

    /// Returns whether more can be sent. A failure is left for the reading side to report, which knows the cause.
    fn send_frame(&self, kind: u8, payload: &[u8]) -> bool {
        let (mut is_open, mut socket) = (lock(&self.is_open), &self.socket);
        let [a, b, c, d] = (payload.len() as u32).to_le_bytes();
        *is_open = *is_open
            && socket.write_all(&[kind, a, b, c, d]).and_then(|()| socket.write_all(payload)).is_ok()
            && kind < END;
        *is_open
    }

    pub fn send(&self, bytes: &[u8]) {
        bytes.chunks(LONGEST).for_each(|chunk| _ = self.send_frame(DATA, chunk));
    }

    /// Tells the peer why this process is stopping. Nothing is sent after it.
    pub fn abort(&self, cause: &str) {
        self.send_frame(ABORT, &cause.as_bytes()[..cause.floor_char_boundary(LONGEST)]);
    }

    /// Reads some bytes, or none if the peer has ended in good order.
    pub fn receive(&self, buffer: &mut [u8]) -> Result<usize> {
        self.read_frames(buffer).map_err(|cause| {
            // This frees a writer that is waiting for a frozen peer.
            _ = self.socket.shutdown(Shutdown::Both);
            anyhow!("process {} has failed: {cause}", self.peer)
        })
    }

    fn read_frames(&self, buffer: &mut [u8]) -> Result<usize> {
        let (reader, left) = &mut *lock(&self.reader);
        while *left == 0 {
            let mut header = [0; 5];
            reader.read_exact(&mut header).map_err(plainly)?;
            let [kind, length @ ..] = header;
            match (kind, u32::from_le_bytes(length) as usize) {
                (DATA | HEARTBEAT, length @ ..=LONGEST) => *left = length,
                (END, 0) => return Ok(0),
                (ABORT, length @ ..=LONGEST) => bail!(io::read_to_string(reader.take(length as u64)).map_err(plainly)?),
                _ => bail!("what it sent makes no sense"),
            }
        }
        let count = buffer.len().min(*left);
        reader.read_exact(&mut buffer[..count]).map_err(plainly)?;
        *left -= count;
        Ok(count)
    }

    /// Waits for one message that was sent with its length in front.
    pub fn receive_message(&self) -> Result<Vec<u8>> {
        let read = |length: usize| {
            let (mut bytes, mut buffer) = (Vec::new(), vec![0; length.min(LONGEST)]);
            while bytes.len() < length {
                match self.receive(&mut buffer[..LONGEST.min(length - bytes.len())])? {
                    0 => bail!("process {} has ended too soon", self.peer),
                    count => bytes.extend_from_slice(&buffer[..count]),
                }
            }
            Ok(bytes)
        };
        let length = u64::from_le_bytes(read(size_of::<u64>())?[..].try_into()?);
        read(length.try_into()?)
    }
}

/// A link as timely's network threads use it. They never see an error, since they would panic.
#[derive(Clone)]
pub(super) struct Channel {
    pub link: Arc<Link>,
    pub on_failure: Arc<dyn Fn(anyhow::Error) + Send + Sync>,
}

impl Read for Channel {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.link.receive(buffer).or_else(|failure| {
            (self.on_failure)(failure);
            // Timely has no way to stop this thread, so it rests until the process ends.
            loop {
                thread::park();
            }
        })
    }
}

impl Write for Channel {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.link.send(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Stream for Channel {
    fn try_clone(&self) -> io::Result<Self> {
        Ok(self.clone())
    }

    fn set_nonblocking(&self, nonblocking: bool) -> io::Result<()> {
        self.link.socket.set_nonblocking(nonblocking)
    }

    fn shutdown(&self, _: Shutdown) -> io::Result<()> {
        self.link.send_frame(END, &[]);
        Ok(())
    }
}
