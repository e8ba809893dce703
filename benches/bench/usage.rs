//! CPU time and memory usage, read from `/proc`.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::harness::TestEnvironment;
use crate::harness::replica::Replica;

/// The unit of the times in `/proc`.
const CLOCK_TICK: Duration = Duration::from_millis(10);

/// The sum of user and kernel CPU time.
#[derive(Clone, Copy)]
pub struct CpuTime {
    pub service: Duration,
    pub postgres: Duration,
    /// The clients, the sandbox and the receiver.
    pub harness: Duration,
}

impl CpuTime {
    pub fn read_current(environment: &TestEnvironment, replica: &Replica) -> Result<Self> {
        let pid_file = fs::read_to_string(environment.cluster.postgres.data_dir().join("postmaster.pid"))?;
        let postmaster: u32 = pid_file.lines().next().unwrap_or_default().parse()?;
        let processes = fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        let backends =
            processes.filter_map(|pid| ProcessStat::read(pid).ok()).filter(|child| child.parent_pid == postmaster);
        let (backend_cpu_time, postmaster) =
            (backends.map(|backend| backend.cpu_time).sum::<Duration>(), ProcessStat::read(postmaster)?);
        Ok(Self {
            service: ProcessStat::read(replica.pid)?.cpu_time,
            postgres: postmaster.cpu_time + postmaster.exited_children_cpu_time + backend_cpu_time,
            harness: ProcessStat::read(std::process::id())?.cpu_time,
        })
    }

    pub fn since(self, earlier: Self) -> Self {
        Self {
            service: self.service.saturating_sub(earlier.service),
            postgres: self.postgres.saturating_sub(earlier.postgres),
            harness: self.harness.saturating_sub(earlier.harness),
        }
    }
}

struct ProcessStat {
    parent_pid: u32,
    cpu_time: Duration,
    exited_children_cpu_time: Duration,
}

impl ProcessStat {
    fn read(pid: u32) -> Result<Self> {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
        let fields: Vec<_> = stat.rsplit(')').next().unwrap_or_default().split_whitespace().collect();
        // Fields are numbered as in proc(5), where field 3 follows the command name.
        let parse_field = |number: usize| {
            anyhow::Ok(fields.get(number - 3).context("too few fields in /proc/PID/stat")?.parse::<u32>()?)
        };
        Ok(Self {
            parent_pid: parse_field(4)?,
            cpu_time: CLOCK_TICK * (parse_field(14)? + parse_field(15)?),
            exited_children_cpu_time: CLOCK_TICK * (parse_field(16)? + parse_field(17)?),
        })
    }
}

/// Returns the peak resident set size of `replica` in MB.
pub fn read_peak_mb(replica: &Replica) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{}/status", replica.pid))?;
    let kilobytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next());
    Ok(kilobytes.context("no VmHWM in /proc")?.parse::<f64>()? / 1024.0)
}
