//! Runs the `epl` command in process.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use epl_cli::Status;
use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};

use crate::rows::parse_lines;

/// Only a hang takes this long.
const PATIENCE: Duration = Duration::from_secs(60);

/// A temporary folder to run commands in. In a command line, `@name` is the path of the file `name` there.
pub struct Sandbox(TempDir);

/// What a command did. Paths in its messages are relative to the sandbox.
#[derive(Debug)]
pub struct Finished {
    /// The exit status.
    pub status: Status,
    /// Standard output.
    pub stdout: String,
    /// Standard error.
    pub stderr: String,
}

impl Finished {
    /// Asserts the exit status.
    #[track_caller]
    pub fn exits(self, status: Status) -> Self {
        assert_eq!(self.status, status, "{}", self.stderr);
        self
    }

    /// Asserts that standard error holds `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "expected `{text}` in:\n{}", self.stderr);
        self
    }

    /// The rows on standard output.
    pub fn rows(&self) -> Vec<Value> {
        parse_lines(&self.stdout)
    }

    /// One column of the rows, as a JSON array.
    pub fn column(&self, name: &str) -> Value {
        self.rows().iter().map(|row| row[name].clone()).collect()
    }
}

/// What `action` returns, and what it has written to the file that it is given.
fn capture<T>(action: impl FnOnce(File) -> T) -> (T, String) {
    let file = NamedTempFile::new().expect("a temporary file");
    let result = action(file.reopen().expect("it is there"));
    (result, io::read_to_string(file).expect("the command writes UTF-8"))
}

impl Sandbox {
    /// A folder with these files, each a name and a text.
    pub fn with(files: &[(&str, &str)]) -> Self {
        let sandbox = Self(TempDir::new().expect("a temporary folder"));
        files.iter().for_each(|(name, text)| sandbox.write(name, text));
        sandbox
    }

    /// Writes a file.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.0.path().join(name), contents).expect(name);
    }

    /// Reads a file.
    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.0.path().join(name)).expect(name)
    }

    /// Runs `epl` with the words of `line`.
    pub fn epl(&self, line: &str) -> Finished {
        let (finished, stdout) = capture(|stdout| self.epl_into(line, stdout));
        Finished { stdout, ..finished }
    }

    /// Runs `epl` with `input` on a pipe, which is a live source. In `line` and in messages it is called `PIPE`.
    pub fn epl_live(&self, line: &str, input: &str) -> Finished {
        let (reader, mut writer) = io::pipe().expect("a pipe");
        let (path, input) = (format!("/dev/fd/{}", reader.as_raw_fd()), input.to_owned());
        thread::spawn(move || writer.write_all(input.as_bytes()));
        let finished = self.epl(&line.replace("PIPE", &path));
        Finished { stderr: finished.stderr.replace(&path, "PIPE"), ..finished }
    }

    /// Runs `epl` with a standard output of the caller's.
    pub fn epl_into(&self, line: &str, stdout: impl Write + Send + 'static) -> Finished {
        let folder = format!("{}/", self.0.path().display());
        let words: Vec<_> =
            ["epl"].into_iter().chain(line.split_whitespace()).map(|w| w.replace('@', &folder)).collect();
        let (status, stderr) = capture(|stderr| {
            let (sender, receiver) = mpsc::channel();
            thread::spawn(move || sender.send(epl_cli::main(words, Box::new(stdout), Box::new(stderr))));
            receiver.recv_timeout(PATIENCE).unwrap_or_else(|error| panic!("epl {line}: {error}"))
        });
        Finished { status, stdout: String::new(), stderr: stderr.replace(&folder, "") }
    }
}
