//! `epl test`: finds the test files, runs their tests, and says how each went.
//!
//! `file` reads and rewrites a test file, `notation` is the form of its events and rows, `case` runs one test through
//! the ordinary commands, and `diff` compares what came out with what was expected.

mod case;
mod diff;
mod file;
mod notation;

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use clap::Args;
use walkdir::{DirEntry, WalkDir};

use self::case::{Case, Outcome};
use self::file::TestFile;
use crate::Status;
use crate::summary::count;

pub(crate) const EXTENSION: &str = "epltest";

#[derive(Args)]
pub(crate) struct TestArgs {
    /// Test files, programs that have one beside them, or folders to look in for files called *.epltest
    #[arg(value_name = "PATH", default_value = ".")]
    paths: Vec<PathBuf>,

    /// Run only the tests whose name holds this text
    #[arg(long, value_name = "TEXT")]
    filter: Option<String>,

    /// Write the rows and plans that the tests give into their files, in place of those expected
    #[arg(long)]
    update: bool,

    /// Fail a test whose program or run gives a warning
    #[arg(long)]
    deny_warnings: bool,

    /// The number of worker threads, for tests that name none
    #[arg(short, long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=256))]
    workers: u16,
}

#[derive(Default)]
struct Totals {
    passed: u64,
    updated: u64,
    failed: u64,
}

pub(crate) fn run(args: &TestArgs, stdout: &mut dyn Write) -> Result<Status> {
    let (files, mut totals) = (find_files(&args.paths)?, Totals::default());
    // Whether the tests have passed is told by the status too, which a closed pipe must not turn into success.
    let mut say = |text: String| _ = writeln!(stdout, "{text}").and_then(|()| stdout.flush());
    for path in &files {
        if let Err(error) = run_file(path, args, &mut totals, &mut say) {
            totals.failed += 1;
            say(format!("FAILED  {error:#}"));
        }
    }
    let Totals { passed, updated, failed } = totals;
    match (passed + updated + failed, &args.filter) {
        (0, Some(filter)) if !files.is_empty() => bail!("no test has `{filter}` in its name"),
        (0, _) => bail!("no test was found: tests are in files called NAME.{EXTENSION}"),
        (all, _) => {
            let updated = if args.update { format!(", {updated} updated") } else { String::new() };
            say(format!("\n{}: {passed} passed{updated}, {failed} failed", count(all, "test", "tests")));
        }
    }
    Ok(if failed == 0 { Status::Success } else { Status::Failure })
}

fn find_files(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let is_foreign = |entry: &DirEntry| {
        let name = entry.file_name().to_string_lossy();
        entry.depth() > 0 && (name.starts_with('.') || ["target", "node_modules"].contains(&&*name))
    };
    let mut files = Vec::new();
    for entry in paths
        .iter()
        .flat_map(|path| WalkDir::new(path).sort_by_file_name().into_iter().filter_entry(|entry| !is_foreign(entry)))
    {
        let entry = entry.map_err(|error| match (error.path(), error.io_error()) {
            (Some(path), Some(cause)) => anyhow!("{}: {cause}", path.display()),
            _ => anyhow!("{error}"),
        })?;
        let path = entry.path().strip_prefix(".").unwrap_or(entry.path());
        let is_named = entry.depth() == 0;
        if !entry.path().is_dir() && (is_named || has_extension(path, EXTENSION)) {
            let file = tests_of(path)?;
            files.extend((!files.contains(&file)).then_some(file));
        }
    }
    Ok(files)
}

fn has_extension(path: &Path, wanted: &str) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
}

/// The test file beside `path` if that is a program, or else `path` itself.
fn tests_of(path: &Path) -> Result<PathBuf> {
    if !has_extension(path, "epl") && !has_extension(path, "xml") {
        return Ok(path.into());
    }
    let tests = path.with_extension(EXTENSION);
    if !tests.exists() {
        bail!("{} is a program; its tests belong in {}, which is not there", path.display(), tests.display());
    }
    Ok(tests)
}

fn run_file(path: &Path, args: &TestArgs, totals: &mut Totals, say: &mut dyn FnMut(String)) -> Result<()> {
    let (file, mut edits) = (TestFile::read(path)?, Vec::new());
    for test in file.tests.iter().filter(|test| args.filter.as_ref().is_none_or(|filter| test.name.contains(filter))) {
        let outcome = Case::new(&file, test, args.workers).and_then(|case| case.run(args.update));
        let Outcome { mut faults, warnings, edits: more } = outcome.unwrap_or_else(Outcome::of_error);
        faults.extend((args.deny_warnings && !warnings.is_empty()).then(|| "there are warnings".to_owned()));
        let (word, total) = match (faults.is_empty(), more.is_empty()) {
            (false, _) => ("FAILED", &mut totals.failed),
            (true, false) => ("updated", &mut totals.updated),
            (true, true) => ("ok", &mut totals.passed),
        };
        *total += 1;
        say(format!("{word:7} {}:{}: {}", path.display(), test.line, test.name));
        for line in faults.iter().chain(&warnings).flat_map(|text| text.lines()) {
            say(format!("    {line}").trim_end().into());
        }
        edits.extend(more.into_iter().filter(|_| faults.is_empty()));
    }
    if !edits.is_empty() {
        std::fs::write(path, file.rewritten(edits)).with_context(|| path.display().to_string())?;
    }
    Ok(())
}
