//! Finds a program on `PATH`.

use std::env;
use std::path::PathBuf;

pub fn on_path(program: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).map(|folder| folder.join(program)).find(|path| path.is_file())
}
