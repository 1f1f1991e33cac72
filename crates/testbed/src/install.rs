//! Finds the programs that tests run, and installs pinned conda-forge builds of those that are missing.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::conda;
use crate::search_path::on_path;

const KUBERNETES: &str = "kubernetes-server";

struct Package {
    name: &'static str,
    version: &'static str,
    /// The linux-64 build, and the checksum of its archive.
    build: &'static str,
    sha256: &'static str,
    programs: &'static [&'static str],
}

const PACKAGES: [Package; 5] = [
    Package {
        name: "cargo-deny",
        version: "0.19.0",
        build: "hb17b654_0.conda",
        sha256: "2fde7b941f0dbffabd1bbf73bd28bc7f68b122b3aa096fb8da26feca76000ce8",
        programs: &["cargo-deny"],
    },
    Package {
        name: "prometheus",
        version: "2.34.0",
        build: "ha8f183a_0.tar.bz2",
        sha256: "8fa3d0b91d722c2e98ce9f74f497f9e5a7134f60cd9454766a84bd887b948954",
        programs: &["prometheus"],
    },
    Package {
        name: "kubernetes-helm",
        version: "4.2.0",
        build: "h519d9b9_0.conda",
        sha256: "3ffe57d53a8e727ac8c896efad0c2cd334bda2aa9d79332a0b63beccbbff693b",
        programs: &["helm"],
    },
    Package {
        name: "etcd",
        version: "3.4.16",
        build: "ha8f183a_0.tar.bz2",
        sha256: "0ecaf7feef2caa0eb0d9f7fb5054c40a54d269167020ec870f8697617361e8a4",
        programs: &["etcd"],
    },
    Package {
        name: KUBERNETES,
        version: "1.34.3",
        build: "h6950dcc_0.conda",
        sha256: "631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907",
        programs: &["kube-apiserver", "kube-scheduler", "kube-controller-manager"],
    },
];

pub fn program(name: &str) -> Result<PathBuf> {
    let package = PACKAGES.iter().find(|package| package.programs.contains(&name)).context("an unknown program")?;
    let chosen =
        env::var("TONNAGE_TEST_KUBERNETES").ok().filter(|version| package.name == KUBERNETES && !version.is_empty());
    let asset = env::var_os("KUBEBUILDER_ASSETS").map(|folder| Path::new(&folder).join(name));
    if let Some(found) = asset.filter(|path| path.is_file()).or_else(|| on_path(name)).filter(|_| chosen.is_none()) {
        return Ok(found);
    }
    let version = chosen.as_deref().map_or(package.version, |version| version.trim_start_matches('v'));
    let advice = || format!("cannot install {name} {version}; put it on PATH or in $KUBEBUILDER_ASSETS");
    Ok(installed(package, version).with_context(advice)?.join(name))
}

/// A folder of the cache, which `fill` makes if it is not there yet.
pub fn cached(name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let home_cache = || env::home_dir().map(|home| home.join(".cache"));
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(home_cache).unwrap_or_else(env::temp_dir);
    let cache = cache.join("tonnage");
    let folder = cache.join(name);
    if folder.is_dir() {
        return Ok(folder);
    }
    fs::create_dir_all(&cache)?;
    let lock = File::create(cache.join("install.lock"))?;
    lock.lock()?;
    if !folder.is_dir() {
        eprintln!("Installing {name} into {}", cache.display());
        // The folder gets its name last, so that an install that was cut off is never taken for a whole one.
        let scratch = tempfile::tempdir_in(&cache)?;
        let unfinished = scratch.path().join(name);
        fill(&unfinished)?;
        fs::rename(unfinished, &folder)?;
    }
    Ok(folder)
}

/// The programs need no library but the system's. Only the pinned version has a checksum to be downloaded by.
fn installed(package: &Package, version: &str) -> Result<PathBuf> {
    cached(&format!("{}-{version}", package.name), |programs| {
        let prefix = programs.with_file_name("prefix");
        let archive = format!("linux-64/{}-{}-{}", package.name, package.version, package.build);
        let is_wanted = |file: &Path| package.programs.iter().any(|program| file == Path::new("bin").join(program));
        match conda::with_micromamba(&[format!("{}={version}", package.name)], &prefix) {
            Err(_) if version == package.version => conda::download(&archive, package.sha256, &prefix, &is_wanted)?,
            outcome => outcome?,
        }
        fs::create_dir(programs)?;
        for program in package.programs {
            fs::copy(prefix.join("bin").join(program), programs.join(program)).context(*program)?;
        }
        Ok(())
    })
}
