//! Child processes and their folder, which go away however their parent ends.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use anyhow::{Context, Result};
use tempfile::TempDir;

/// Two shells each wait on a pipe from this process. It closes even after SIGKILL, when no destructor runs.
pub struct Group {
    killer: Child,
    sweeper: Child,
    folder: TempDir,
}

fn watchdog(script: &str, argument: &Path) -> Result<Child> {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", &format!("read _; {script}"), "sh"]).arg(argument).process_group(0);
    Ok(shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?)
}

impl Group {
    pub fn new() -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("tonnage-").tempdir()?;
        let killer = watchdog("kill -s KILL 0", folder.path())?;
        Ok(Self { killer, sweeper: watchdog(r#"sleep 1; rm -rf "$1""#, folder.path())?, folder })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn spawn(&self, name: &str, command: &mut Command) -> Result<Process> {
        let numbered = (0..).map(|number| self.path(&format!("{name}-{number}.log")));
        let log = numbered.into_iter().find(|path| !path.exists()).unwrap_or_default();
        let file = File::options().create(true).append(true).open(&log)?;
        command.process_group(self.killer.id() as i32).stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file);
        Ok(Process { child: command.spawn().with_context(|| format!("cannot start {name}"))?, log })
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        let _ = self.sweeper.kill();
        // Waiting closes the pipe first.
        let _ = (self.killer.wait(), self.sweeper.wait());
    }
}

/// Killed when dropped.
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// All that it has written to stdout and stderr.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into()
    }

    pub fn log_tail(&self, lines: usize) -> String {
        let log = self.log();
        let all: Vec<_> = log.lines().collect();
        all[all.len().saturating_sub(lines)..].join("\n")
    }

    /// `name` is such as `TERM` or `STOP`.
    pub fn signal(&self, name: &str) {
        let sent = Command::new("/bin/sh").args(["-c", r#"kill -s "$0" "$1""#, name, &self.id().to_string()]).status();
        assert!(sent.is_ok_and(|status| status.success()), "cannot send {name}");
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}
