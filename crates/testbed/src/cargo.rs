//! Cargo, as called by a program that Cargo itself runs.

use std::process::Command;

/// Cargo without the variables that describe the calling package.
///
/// The build script of `ring` watches them, so a build that inherits them compiles most crates again.
pub fn cargo() -> Command {
    let mut command = Command::new(env!("CARGO"));
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if text == "OUT_DIR" || text.starts_with("CARGO_MANIFEST_") || text.starts_with("CARGO_PKG_") {
            command.env_remove(&name);
        }
    }
    command
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_variables_of_the_calling_package_are_removed() {
        let command = super::cargo();
        let is_removed = |name: &str| command.get_envs().any(|(key, value)| key == name && value.is_none());
        let watched = ["CARGO_MANIFEST_DIR", "CARGO_PKG_NAME", "CARGO_PKG_VERSION_MAJOR", "CARGO_PKG_VERSION_PRE"];
        for name in watched {
            assert!(is_removed(name), "{name}");
        }
        assert!(!is_removed("CARGO") && !is_removed("CARGO_HOME"));
    }
}
