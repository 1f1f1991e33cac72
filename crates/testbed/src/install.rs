//! Finds the programs that tests run, and installs pinned conda-forge builds of those that are missing.

use std::env;
use std::fs::{self, File};
use std::io::{Cursor, Read};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use rattler_conda_types::{Channel, ChannelConfig, Subdir};
use sha2::{Digest, Sha256};
use ureq::tls::{RootCerts, TlsConfig};

const CHANNEL: &str = "conda-forge";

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
        name: "kubernetes-server",
        version: "1.34.3",
        build: "h6950dcc_0.conda",
        sha256: "631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907",
        programs: &["kube-apiserver", "kube-scheduler", "kube-controller-manager"],
    },
];

fn on_path(program: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).map(|folder| folder.join(program)).find(|path| path.is_file())
}

pub fn program(name: &str) -> Result<PathBuf> {
    let asset = env::var_os("KUBEBUILDER_ASSETS").map(|folder| Path::new(&folder).join(name));
    if let Some(found) = asset.filter(|path| path.is_file()).or_else(|| on_path(name)) {
        return Ok(found);
    }
    let package = PACKAGES.iter().find(|package| package.programs.contains(&name)).context("an unknown program")?;
    let advice = || format!("cannot install {name}; put it on PATH or in $KUBEBUILDER_ASSETS");
    Ok(installed(package).with_context(advice)?.join(name))
}

fn installed(package: &Package) -> Result<PathBuf> {
    let home_cache = || env::home_dir().map(|home| home.join(".cache"));
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(home_cache).unwrap_or_else(env::temp_dir);
    let cache = cache.join("tonnage");
    fs::create_dir_all(&cache)?;
    let lock = File::create(cache.join("install.lock"))?;
    lock.lock()?;
    let folder = cache.join(format!("{}-{}", package.name, package.version));
    if !folder.is_dir() {
        eprintln!("Installing {} {} from {CHANNEL} into {}", package.name, package.version, folder.display());
        // The folder gets its name last, so that an install that was cut off is never taken for a whole one.
        let scratch = tempfile::tempdir_in(&cache)?;
        let (prefix, programs) = (scratch.path().join("prefix"), scratch.path().join("programs"));
        with_micromamba(package, &prefix).or_else(|_| download(package, &prefix))?;
        fs::create_dir(&programs)?;
        for program in package.programs {
            fs::copy(prefix.join("bin").join(program), programs.join(program)).context(*program)?;
        }
        fs::rename(programs, &folder)?;
    }
    Ok(folder)
}

fn with_micromamba(package: &Package, prefix: &Path) -> Result<()> {
    let mut command = Command::new(on_path("micromamba").context("there is no micromamba")?);
    command.args(["create", "--yes", "--quiet", "--override-channels", "--channel", CHANNEL, "--prefix"]).arg(prefix);
    ensure!(command.arg(format!("{}={}", package.name, package.version)).output()?.status.success(), "it failed");
    Ok(())
}

/// The programs need no library but the system's, so the package is enough.
fn download(package: &Package, prefix: &Path) -> Result<()> {
    if !cfg!(all(target_os = "linux", target_arch = "x86_64")) {
        bail!("only builds for Linux on x86-64 are pinned");
    }
    let channel = Channel::from_name(CHANNEL, &ChannelConfig::default_with_root_dir(prefix.into()));
    let file = format!("{}-{}-{}", package.name, package.version, package.build);
    let url = channel.platform_url(Subdir::Linux64).join(&file)?;
    #[expect(deprecated, reason = "ring needs no C++ toolchain, and the download is public and checksummed")]
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let agent = ureq::Agent::config_builder().tls_config(tls.build()).build().new_agent();
    let mut archive = Vec::new();
    agent.get(url.as_str()).call().with_context(|| url.clone())?.into_body().into_reader().read_to_end(&mut archive)?;
    ensure!(format!("{:x}", Sha256::digest(&archive)) == package.sha256, "{file} has the wrong checksum");

    let Some(stem) = file.strip_suffix(".conda") else {
        return unpack(package, bzip2::read::BzDecoder::new(&archive[..]), prefix);
    };
    let mut outer = zip::ZipArchive::new(Cursor::new(archive))?;
    unpack(package, ruzstd::decoding::StreamingDecoder::new(outer.by_name(&format!("pkg-{stem}.tar.zst"))?)?, prefix)
}

fn unpack(package: &Package, tar: impl Read, prefix: &Path) -> Result<()> {
    fs::create_dir_all(prefix)?;
    for entry in tar::Archive::new(tar).entries()? {
        let mut entry = entry?;
        let path = entry.path()?.into_owned();
        if package.programs.iter().any(|program| path == Path::new("bin").join(program)) {
            entry.unpack_in(prefix)?;
        }
    }
    Ok(())
}
