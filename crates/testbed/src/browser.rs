//! A headless Firefox that has no network.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

use crate::conda;
use crate::install::cached;
use crate::search_path::on_path;

const LOCK: &str = include_str!("firefox.lock");
const PREFERENCES: &str = r#"
user_pref("browser.dom.window.dump.enabled", true);
user_pref("security.fileuri.strict_origin_policy", false);
user_pref("network.dns.disabled", true);
"#;

/// `linux-64/name-version-build.conda` is `name=version=build`.
fn spec(path: &str) -> String {
    let stem = path.rsplit('/').next().unwrap_or_default().trim_end_matches(".conda").trim_end_matches(".tar.bz2");
    let mut parts: Vec<_> = stem.rsplitn(3, '-').collect();
    parts.reverse();
    parts.join("=")
}

fn installed() -> Result<PathBuf> {
    let lines = LOCK.lines().filter(|line| !line.starts_with('#'));
    let packages: Vec<_> = lines.filter_map(|line| line.split_once("  ")).collect();
    cached(&format!("firefox-{:.8x}", Sha256::digest(LOCK)), |prefix| {
        let specs: Vec<_> = packages.iter().map(|(_, path)| spec(path)).collect();
        let is_wanted = |file: &Path| ["bin", "lib", "fonts"].iter().any(|folder| file.starts_with(folder));
        conda::with_micromamba(&specs, prefix).or_else(|_| {
            packages.iter().try_for_each(|(sha256, path)| conda::download(path, sha256, prefix, &is_wanted))
        })
    })
}

/// The pinned build comes before one on `PATH`, so that a page is laid out with the same font everywhere.
fn command(home: &Path) -> Result<Command> {
    if let Some(given) = env::var_os("TONNAGE_TEST_FIREFOX") {
        return Ok(Command::new(given));
    }
    if !conda::HAS_PINNED_BUILDS {
        return Ok(Command::new(on_path("firefox").context("put firefox on PATH or in $TONNAGE_TEST_FIREFOX")?));
    }
    let prefix = installed().context("cannot install Firefox; name one in $TONNAGE_TEST_FIREFOX")?;
    std::os::unix::fs::symlink(prefix.join("fonts"), home.join("fonts"))?;
    let fonts = r#"<fontconfig><dir>~/fonts</dir><cachedir>~/font-cache</cachedir></fontconfig>"#;
    fs::write(home.join("fonts.conf"), fonts)?;
    let mut command = Command::new(prefix.join("bin/FirefoxApp/firefox"));
    command.env_clear().env("LD_LIBRARY_PATH", prefix.join("lib")).env("FONTCONFIG_FILE", home.join("fonts.conf"));
    Ok(command)
}

/// Opens a file, whose scripts may read the files beside it. Returns what they have passed to `dump` once it has loaded.
pub fn output_of_page(page: &Path) -> Result<String> {
    let home = tempfile::tempdir()?;
    let profile = home.path().join("profile");
    fs::create_dir(&profile)?;
    fs::write(profile.join("user.js"), PREFERENCES)?;
    let mut command = command(home.path())?;
    command.env("HOME", home.path()).args(["--headless", "--offline", "--no-remote", "--profile"]).arg(profile);
    // Taking a screenshot is what makes it end.
    command.arg("--screenshot").arg(home.path().join("page.png")).arg(format!("file://{}", page.display()));
    let output = command.output().context("cannot start Firefox")?;
    ensure!(output.status.success(), "Firefox failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}
