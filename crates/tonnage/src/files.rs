//! Writing files that a failure must leave whole.

use std::path::Path;

use anyhow::Context;

pub fn replace(path: &Path, content: &str) -> anyhow::Result<()> {
    let draft = path.with_added_extension("partial");
    let written = std::fs::write(&draft, content).and_then(|()| std::fs::rename(&draft, path));
    if written.is_err() {
        // There may be no draft, and the write's error is the one to report.
        let _ = std::fs::remove_file(&draft);
    }
    written.with_context(|| format!("cannot write {}", path.display()))
}
