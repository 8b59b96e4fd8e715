//! Runs each folder of `examples/` with the command that its program's opening comment gives.

use std::fs;
use std::path::Path;
use std::process::Command;

#[test]
fn examples_print_their_expected_rows_without_a_warning() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let entries = fs::read_dir(root.join("examples")).unwrap().map(|entry| entry.unwrap().path());
    let folders: Vec<_> = entries.filter(|path| path.is_dir()).collect();
    assert!(!folders.is_empty());
    for folder in folders {
        let read = |name| fs::read_to_string(folder.join(name));
        let program = read("program.epl").or_else(|_| read("model.xml")).unwrap();
        let (_, arguments) = program.lines().find_map(|line| line.split_once("epl run ")).expect("a command");
        for workers in ["1", "3"] {
            let output = Command::new(env!("CARGO_BIN_EXE_epl"))
                .args(["run", "--workers", workers])
                .args(arguments.split_whitespace())
                .current_dir(&root)
                .output()
                .unwrap();
            let messages = String::from_utf8_lossy(&output.stderr);
            let context = format!("epl run --workers {workers} {arguments}\n{messages}");
            assert!(output.status.success() && !messages.contains("warning:"), "{context}");
            assert_eq!(String::from_utf8_lossy(&output.stdout), read("expected.jsonl").unwrap(), "{context}");
        }
    }
}
