//! Gets conda-forge's packages: with micromamba, or by checksummed download.

use std::fs;
use std::io::{Cursor, Read};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use rattler_conda_types::{Channel, ChannelConfig, Subdir};
use sha2::{Digest, Sha256};
use ureq::tls::{RootCerts, TlsConfig};

use crate::search_path::on_path;

pub const CHANNEL: &str = "conda-forge";
pub const HAS_PINNED_BUILDS: bool = cfg!(all(target_os = "linux", target_arch = "x86_64"));

/// Each spec is such as `etcd=3.4.16`. What they depend on is left out.
pub fn with_micromamba(specs: &[String], prefix: &Path) -> Result<()> {
    let mut command = Command::new(on_path("micromamba").context("there is no micromamba")?);
    command.args(["create", "--yes", "--quiet", "--no-deps", "--override-channels", "--channel", CHANNEL, "--prefix"]);
    let output = command.arg(prefix).args(specs).output()?;
    ensure!(output.status.success(), "micromamba failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

/// `path` is such as `linux-64/etcd-3.4.16-ha8f183a_0.tar.bz2`. Unpacks the files that are wanted.
pub fn download(path: &str, sha256: &str, prefix: &Path, is_wanted: &dyn Fn(&Path) -> bool) -> Result<()> {
    if !HAS_PINNED_BUILDS {
        bail!("only builds for Linux on x86-64 are pinned");
    }
    let (subdir, file) = path.split_once('/').context("a package has no subdirectory")?;
    let channel = Channel::from_name(CHANNEL, &ChannelConfig::default_with_root_dir(prefix.into()));
    let url = channel.platform_url(if subdir == "noarch" { Subdir::NoArch } else { Subdir::Linux64 }).join(file)?;
    #[expect(deprecated, reason = "ring needs no C++ toolchain, and the download is public and checksummed")]
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let agent = ureq::Agent::config_builder().tls_config(tls.build()).build().new_agent();
    let mut archive = Vec::new();
    agent.get(url.as_str()).call().with_context(|| url.clone())?.into_body().into_reader().read_to_end(&mut archive)?;
    ensure!(format!("{:x}", Sha256::digest(&archive)) == sha256, "{file} has the wrong checksum");

    let Some(stem) = file.strip_suffix(".conda") else {
        return unpack(bzip2::read::BzDecoder::new(&archive[..]), prefix, is_wanted);
    };
    let mut outer = zip::ZipArchive::new(Cursor::new(archive))?;
    unpack(ruzstd::decoding::StreamingDecoder::new(outer.by_name(&format!("pkg-{stem}.tar.zst"))?)?, prefix, is_wanted)
}

fn unpack(tar: impl Read, prefix: &Path, is_wanted: &dyn Fn(&Path) -> bool) -> Result<()> {
    fs::create_dir_all(prefix)?;
    for entry in tar::Archive::new(tar).entries()? {
        let mut entry = entry?;
        if is_wanted(&entry.path()?) {
            entry.unpack_in(prefix)?;
        }
    }
    Ok(())
}
