//! Runs the code blocks of the README and of `docs/`. `docs/testing.md` says what is done with each kind.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use tempfile::TempDir;

/// A reader of one page, in a folder that is empty but for the examples.
struct Reader {
    folder: TempDir,
    /// The standard output of the last command that was run from an `sh` block.
    printed: String,
    faults: Vec<String>,
}

/// Whether `line` ends by itself and needs nothing but the examples.
fn is_runnable(line: &str) -> bool {
    let commands = ["cat ", "epl run ", "epl check ", "epl explain ", "epl schema ", "epl test "];
    line.contains("examples/")
        && !["://", "--follow", "&"].iter().any(|endless| line.contains(endless))
        && line.split(" | ").all(|part| commands.iter().any(|command| part.starts_with(command)))
}

/// Whether `found` is `shown`, in which a line `...` stands for any lines.
fn fits(shown: &[&str], found: &[&str]) -> bool {
    match shown {
        [] => found.is_empty(),
        ["...", rest @ ..] => (0..=found.len()).any(|skipped| fits(rest, &found[skipped..])),
        [first, rest @ ..] => found.first() == Some(first) && fits(rest, &found[1..]),
    }
}

impl Reader {
    /// Whether `script` succeeds, its standard output and its standard error.
    fn shell(&self, script: &str) -> (bool, String, String) {
        let binaries = Path::new(env!("CARGO_BIN_EXE_epl")).parent().unwrap().display();
        let path = format!("{binaries}:{}", std::env::var("PATH").unwrap());
        let mut command = Command::new("sh");
        let output = command.args(["-c", script]).env("PATH", path).current_dir(&self.folder).stdin(Stdio::null());
        let output = output.output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        (output.status.success(), stdout, stderr)
    }

    fn require(&mut self, script: &str, context: &str) -> String {
        let (has_succeeded, stdout, stderr) = self.shell(script);
        self.faults.extend((!has_succeeded).then(|| format!("{context}\n{stdout}{stderr}")));
        stdout
    }

    fn compare(&mut self, context: &str, shown: &str, found: &str) {
        let [shown_lines, found_lines] = [shown, found].map(|text| text.trim_end().lines().collect::<Vec<_>>());
        self.faults.extend((!fits(&shown_lines, &found_lines)).then(|| format!("{context} prints:\n{found}")));
    }

    fn command_line(&mut self, line: &str) {
        let line = line.replace("cargo run --bin epl --", "epl");
        if is_runnable(&line) {
            self.printed = self.require(&line, &line);
            return;
        }
        let words = shlex::split(&line).unwrap_or_default();
        let commands = words
            .split(|word| word.starts_with(['|', '&', '>', '<']))
            .filter_map(|words| words.strip_prefix(&["epl".to_owned()]));
        for arguments in commands {
            // The arguments before `--help` are checked, and nothing is run.
            let output = Command::new(env!("CARGO_BIN_EXE_epl")).args(arguments).arg("--help").output().unwrap();
            self.faults.extend(
                (!output.status.success()).then(|| format!("{line}\n{}", String::from_utf8_lossy(&output.stderr))),
            );
        }
    }

    fn block(&mut self, heading: &str, text: &str) {
        let (language, name) =
            heading.split_once(' ').map_or((heading, None), |(language, name)| (language, Some(name)));
        match (language, name) {
            ("json", Some("output")) => self.compare("the last command", text, &self.printed.clone()),
            (_, Some(name)) => fs::write(self.folder.path().join(name), text).unwrap(),
            ("sql" | "xml", None) => {
                fs::write(self.folder.path().join("block.epl"), text).unwrap();
                // A block may hold declarations alone, and a program needs a query.
                fs::write(
                    self.folder.path().join("more.epl"),
                    "CREATE QUERY more SELECT * FROM anything PATTERN anything",
                )
                .unwrap();
                self.require("epl check block.epl more.epl", text);
            }
            ("sh", None) => text.replace("\\\n", "").lines().for_each(|line| self.command_line(line)),
            ("console", None) => {
                for exchange in format!("\n{text}").split("\n$ ").skip(1) {
                    let (command, shown) = exchange.split_once('\n').unwrap_or((exchange, ""));
                    let (_, found, _) = self.shell(&format!("exec 2>&1; {command}"));
                    self.compare(command, shown, &found);
                }
            }
            _ => {}
        }
    }
}

#[test]
fn the_examples_in_the_manual_work_as_shown() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let docs = fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let is_page = |path: &PathBuf| path.extension().is_some_and(|extension| extension == "md");
    let (mut faults, mut blocks) = (Vec::new(), 0);
    for page in docs.filter(is_page).chain([root.join("README.md"), root.join("examples/README.md")]) {
        let mut reader = Reader { folder: TempDir::new().unwrap(), printed: String::new(), faults: Vec::new() };
        std::os::unix::fs::symlink(root.join("examples"), reader.folder.path().join("examples")).unwrap();
        for block in fs::read_to_string(&page).unwrap().split("\n```").skip(1).step_by(2) {
            let (heading, text) = block.split_once('\n').unwrap_or((block, ""));
            reader.block(heading, &format!("{text}\n"));
            blocks += 1;
        }
        faults.extend(reader.faults.iter().map(|fault| format!("{}: {fault}", page.file_name().unwrap().display())));
    }
    assert!(faults.is_empty() && blocks > 0, "{}", faults.join("\n"));
}
