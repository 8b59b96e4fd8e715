//! The other processes of a cluster, as far as reading files needs them.

use std::io;

/// Processes that all have the same files, and share out the parsing of them.
pub trait Peers: Sync {
    /// This process's number.
    fn index(&self) -> usize;

    /// The number of processes.
    fn count(&self) -> usize;

    /// Sends `message` to all, and returns what each process sent, in order of their numbers.
    fn gather(&self, message: Vec<u8>) -> io::Result<Vec<Vec<u8>>>;
}
