//! What is generated is current, and what is depended on is allowed.

use crate::*;

#[test]
fn the_generated_files_are_current() {
    for (command, file) in [("crds", "deploy/crds.yaml"), ("reference", "docs/reference.md")] {
        let committed = std::fs::read_to_string(repository().join(file)).unwrap();
        assert!(tonnage(&[command], &[]).stdout == committed, "run `cargo run -- {command} > {file}`");
    }
}

#[test]
fn cargo_deny_accepts_every_licence_and_source() {
    let mut command = Command::new(tonnage_testbed::program("cargo-deny").unwrap());
    let output = command.current_dir(repository()).args(["--locked", "check", "licenses", "sources"]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
