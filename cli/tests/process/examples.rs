//! Tests each folder of `examples/` with `epl test`.

use std::fs;
use std::path::Path;
use std::process::Command;

#[test]
fn examples_pass_their_tests_without_a_warning() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let entries = fs::read_dir(root.join("examples")).unwrap().map(|entry| entry.unwrap().path());
    for folder in entries.filter(|path| path.is_dir()) {
        for workers in ["1", "3"] {
            let mut command = Command::new(env!("CARGO_BIN_EXE_epl"));
            let output = command.args(["test", "--deny-warnings", "--workers", workers]).arg(&folder).output().unwrap();
            let said = [output.stdout, output.stderr].concat();
            assert!(output.status.success(), "{}: {}", folder.display(), String::from_utf8_lossy(&said));
        }
        // The command in the program's opening comment must be the one that is tested.
        let read = |names: [&str; 2]| names.iter().find_map(|name| fs::read_to_string(folder.join(name)).ok()).unwrap();
        let program = read(["program.epl", "model.xml"]);
        let (_, arguments) = program.lines().find_map(|line| line.split_once("epl run ")).expect("a command");
        let arguments = arguments.replace(&format!("examples/{}/", folder.file_name().unwrap().display()), "");
        assert!(read(["program.epltest", "model.epltest"]).contains(&format!("run {arguments}\n")), "{arguments}");
    }
}
