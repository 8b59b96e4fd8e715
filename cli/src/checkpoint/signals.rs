//! SIGTERM and Ctrl-C, which ask a run with checkpoints to take one and stop. Another thread can ask the same.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::{self, Handle};
use signal_hook::{SigId, flag, low_level};

use crate::Console;
use crate::runner::lock;

type Wake = Mutex<Option<Box<dyn Fn() + Send>>>;

pub(crate) struct Signals {
    /// It is set in the handler itself. Ctrl-C also ends the writer of a pipe, and must be known of before that is.
    has_come: Arc<AtomicBool>,
    is_paused: AtomicBool,
    holds: AtomicUsize,
    wake: Arc<Wake>,
    hooks: [SigId; 2],
    listener: Handle,
}

/// While there is one, a run goes on although a signal has come.
pub(crate) struct Hold<'a>(&'a Signals);

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        self.0.holds.fetch_sub(1, Ordering::SeqCst);
        if self.0.has_come() {
            self.0.wake();
        }
    }
}

impl Signals {
    pub fn watch(console: Console) -> io::Result<Self> {
        let (has_come, wake) = (Arc::<AtomicBool>::default(), Arc::<Wake>::default());
        let hooks = [flag::register(SIGINT, has_come.clone())?, flag::register(SIGTERM, has_come.clone())?];
        let (mut signals, for_listener) = (iterator::Signals::new([SIGINT, SIGTERM])?, wake.clone());
        let listener = signals.handle();
        thread::spawn(move || {
            for (count, signal) in signals.forever().enumerate() {
                match &*lock(&for_listener) {
                    None => {
                        console.say("stopped before the run began");
                        low_level::exit(0)
                    }
                    // Whoever presses Ctrl-C again will not wait.
                    Some(_) if count > 0 && signal == SIGINT => _ = low_level::emulate_default_handler(signal),
                    Some(wake) => wake(),
                }
            }
        });
        Ok(Self { has_come, is_paused: false.into(), holds: 0.into(), wake, hooks, listener })
    }

    /// From now on a signal calls `wake`. Before the first run there was nothing to save, and it ended the process.
    pub fn begin_run(&self, wake: impl Fn() + Send + 'static) {
        *lock(&self.wake) = Some(Box::new(wake));
    }

    fn wake(&self) {
        lock(&self.wake).iter().for_each(|wake| wake());
    }

    /// What is set when a signal comes.
    pub fn flag(&self) -> Arc<AtomicBool> {
        self.has_come.clone()
    }

    pub fn has_come(&self) -> bool {
        self.has_come.load(Ordering::SeqCst)
    }

    /// There is none once a signal has come.
    pub fn hold(&self) -> Option<Hold<'_>> {
        self.holds.fetch_add(1, Ordering::SeqCst);
        Some(Hold(self)).filter(|_| !self.has_come())
    }

    /// Whether a signal has come, and nothing holds it off.
    pub fn ask_to_exit(&self) -> bool {
        self.has_come() && self.holds.load(Ordering::SeqCst) == 0
    }

    /// Has a run stop as if a signal had come, until [`Signals::unpause`].
    pub fn pause(&self) {
        self.is_paused.store(true, Ordering::SeqCst);
        self.wake();
    }

    pub fn unpause(&self) {
        self.is_paused.store(false, Ordering::SeqCst);
    }

    pub fn ask_to_suspend(&self) -> bool {
        self.ask_to_exit() || self.is_paused.load(Ordering::SeqCst)
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        self.hooks.into_iter().for_each(|hook| _ = low_level::unregister(hook));
        self.listener.close();
    }
}
