//! SIGTERM and Ctrl-C, which ask a run with checkpoints to take one and stop.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread;

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::{self, Handle};
use signal_hook::{SigId, flag, low_level};

use crate::Console;

type Wake = Box<dyn Fn() + Send + Sync>;

pub(crate) struct Signals {
    /// It is set in the handler itself. Ctrl-C also ends the writer of a pipe, and must be known of before that is.
    has_come: Arc<AtomicBool>,
    wake: Arc<OnceLock<Wake>>,
    hooks: [SigId; 2],
    listener: Handle,
}

impl Signals {
    pub fn watch(console: Console) -> io::Result<Self> {
        let (has_come, wake) = (Arc::<AtomicBool>::default(), Arc::<OnceLock<Wake>>::default());
        let hooks = [flag::register(SIGINT, has_come.clone())?, flag::register(SIGTERM, has_come.clone())?];
        let (mut signals, for_listener) = (iterator::Signals::new([SIGINT, SIGTERM])?, wake.clone());
        let listener = signals.handle();
        thread::spawn(move || {
            for (count, signal) in signals.forever().enumerate() {
                match for_listener.get() {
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
        Ok(Self { has_come, wake, hooks, listener })
    }

    /// From now on a signal calls `wake`. Until now there was nothing to save, and it ended the process.
    pub fn begin_run(&self, wake: impl Fn() + Send + Sync + 'static) {
        self.wake.get_or_init(|| Box::new(wake));
    }

    /// What is set when a signal comes.
    pub fn flag(&self) -> Arc<AtomicBool> {
        self.has_come.clone()
    }

    pub fn has_come(&self) -> bool {
        self.has_come.load(Ordering::SeqCst)
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        self.hooks.into_iter().for_each(|hook| _ = low_level::unregister(hook));
        self.listener.close();
    }
}
