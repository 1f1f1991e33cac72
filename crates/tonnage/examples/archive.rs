//! `cargo archive`: the binary, its completions, the chart and the docs, as one file in `target/archive`.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, ensure};
use sha2::{Digest, Sha256};
use tonnage_testbed::cargo;

const CONTENTS: [&str; 6] = ["README.md", "CHANGELOG.md", "LICENSE", "docs", "examples", "deploy"];

fn output_of(command: &mut Command) -> anyhow::Result<Vec<u8>> {
    let output = command.stderr(std::process::Stdio::inherit()).output().with_context(|| format!("{command:?}"))?;
    ensure!(output.status.success(), "{command:?} has failed");
    Ok(output.stdout)
}

fn main() -> anyhow::Result<()> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let target = std::env::current_exe()?.ancestors().nth(3).context("no target folder")?.to_owned();
    output_of(cargo().args(["build", "--locked", "--release", "--bin", "tonnage"]).current_dir(&root))?;

    let name = format!("tonnage-{}-{}-{}", env!("CARGO_PKG_VERSION"), std::env::consts::OS, std::env::consts::ARCH);
    let scratch = tempfile::tempdir()?;
    let folder = scratch.path().join(&name);
    fs::create_dir_all(folder.join("completions"))?;
    fs::copy(target.join("release/tonnage"), folder.join("tonnage"))?;
    for (shell, file) in [("bash", "tonnage.bash"), ("zsh", "_tonnage"), ("fish", "tonnage.fish")] {
        fs::write(
            folder.join("completions").join(file),
            output_of(Command::new(folder.join("tonnage")).args(["completions", shell]))?,
        )?;
    }
    output_of(Command::new("cp").arg("-RL").args(CONTENTS).arg(&folder).current_dir(&root))?;

    fs::create_dir_all(target.join("archive"))?;
    let (file, archive) = (
        format!("{name}.tar.gz"),
        output_of(Command::new("tar").args(["-cz", "-f", "-", &name]).current_dir(&scratch))?,
    );
    fs::write(target.join(format!("archive/{file}.sha256")), format!("{:x}  {file}\n", Sha256::digest(&archive)))?;
    fs::write(target.join("archive").join(&file), archive)?;
    println!("{}", target.join("archive").join(file).display());
    Ok(())
}
