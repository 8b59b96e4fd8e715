//! What network sources and sinks have in common.

mod address;
pub(crate) mod link;
pub(crate) mod mqtt;
pub(crate) mod tls;

use std::io::{self, ErrorKind, Read};
use std::net::TcpStream;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};

pub use self::address::Address;
pub(crate) use self::address::split_endpoint;
use crate::POLL;

pub(crate) const NO_KAFKA: &str = "this epl was built without Kafka; build it with `--features kafka`";

/// Adds a broker's message to `lines`. It may be one row, which may be laid out over several lines, or JSON Lines.
pub fn add_message(lines: &mut Vec<u8>, message: &[u8]) {
    let message = message.strip_prefix("\u{feff}".as_bytes()).unwrap_or(message).trim_ascii();
    if message.contains(&b'\n') && serde_json::from_slice::<serde::de::IgnoredAny>(message).is_ok() {
        lines.extend(message.iter().map(|&byte| if byte == b'\n' { b' ' } else { byte }));
    } else {
        lines.extend_from_slice(message);
    }
    lines.push(b'\n');
}

/// Has reads give up after [`POLL`], and has a peer that has vanished be noticed `within` 3 to 30 seconds.
pub(crate) fn tune(socket: &TcpStream, within: Duration) -> io::Result<()> {
    let pause = Duration::from_secs((within.as_secs() / 3).clamp(1, 10));
    SockRef::from(socket)
        .set_tcp_keepalive(&TcpKeepalive::new().with_time(pause).with_interval(pause).with_retries(2))?;
    socket.set_nonblocking(false)?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(POLL))
}

/// An error that trying again would not cure, so that [`Delivery::persist`](crate::Delivery::persist) gives up at once.
pub fn for_good(cause: impl Into<String>) -> io::Error {
    io::Error::new(ErrorKind::InvalidInput, cause.into())
}

/// Whether a read or a write has only found the socket not ready. A connection that has timed out is another matter.
pub(crate) fn is_timeout(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}

/// A socket that is waited for until the function says to give up.
pub(crate) struct Patient<S, F>(pub S, pub F);

impl<S, F: Fn() -> bool> Patient<S, F> {
    fn persist<T>(&mut self, mut attempt: impl FnMut(&mut S) -> io::Result<T>) -> io::Result<T> {
        loop {
            match attempt(&mut self.0) {
                Err(error) if is_timeout(&error) && (self.1)() => return Err(io::Error::other("it does not answer")),
                Err(error) if is_timeout(&error) => {}
                done => return done,
            }
        }
    }
}

impl<S: Read, F: Fn() -> bool> Read for Patient<S, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.persist(|socket| socket.read(buffer))
    }
}

impl<S: io::Write, F: Fn() -> bool> io::Write for Patient<S, F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.persist(|socket| socket.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
