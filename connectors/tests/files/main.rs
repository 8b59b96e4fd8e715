//! Files as people save them, read through the `epl` command. One binary, so that it links once.

mod ambiguity;
mod large;
mod lineage;
mod reading;
mod writing;

use std::path::{Path, PathBuf};

use epl_tests::{Finished, Sandbox};

const ECHO: &str = "CREATE QUERY q SELECT a.n FROM s a PATTERN a";

fn folder(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/files").join(name)
}

/// A sandbox with the program `p.epl`, and these files of the test folder under their own names.
fn sandbox(program: &str, files: &[&str]) -> Sandbox {
    let sandbox = Sandbox::with(&[("p.epl", program)]);
    for path in files.iter().map(|file| folder(file)) {
        sandbox.write(path.file_name().unwrap().to_str().unwrap(), std::fs::read(&path).unwrap());
    }
    sandbox
}

fn run(program: &str, data: impl AsRef<[u8]>, options: &str) -> Finished {
    let sandbox = sandbox(program, &[]);
    sandbox.write("data", data);
    sandbox.epl(&format!("run @p.epl -i @data {options}"))
}
