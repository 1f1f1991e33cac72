//! What a process has used, as /proc tells.

use anyhow::Context;

const TICKS_IN_A_SECOND: f64 = 100.0;

/// `field` is `VmRSS` for now, or `VmHWM` for the peak.
pub fn mib(process: u32, field: &str) -> anyhow::Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).context("it has ended")?;
    Ok(line.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
}

pub fn cpu_seconds(process: u32) -> anyhow::Result<f64> {
    let stat = std::fs::read_to_string(format!("/proc/{process}/stat"))?;
    let after_name = stat.rsplit(") ").next().unwrap_or_default();
    Ok(after_name.split(' ').skip(11).take(2).flat_map(str::parse::<f64>).sum::<f64>() / TICKS_IN_A_SECOND)
}
