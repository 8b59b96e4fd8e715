//! How far the reading of files has come.

use std::io::{self, Read};
use std::sync::{Arc, Mutex};

use crate::lock;

/// The state of a [`Meter`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Reading {
    /// What is going on, such as `sorting`.
    pub phase: &'static str,
    /// How much of it is done.
    pub done: u64,
    /// How much there is to do, in the same unit.
    pub total: u64,
}

/// Readers move it, and another thread may look at it.
#[derive(Debug, Default)]
pub struct Meter(Mutex<Reading>);

impl Meter {
    /// Its present state.
    pub fn read(&self) -> Reading {
        *lock(&self.0)
    }

    pub(crate) fn begin(&self, phase: &'static str, total: u64) {
        *lock(&self.0) = Reading { phase, done: 0, total };
    }

    pub(crate) fn add(&self, amount: usize) {
        lock(&self.0).done += amount as u64;
    }
}

/// A reader that adds its bytes to a meter.
pub(crate) struct Metered<R>(pub R, pub Arc<Meter>);

impl<R: Read> Read for Metered<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&count| self.1.add(count))
    }
}
