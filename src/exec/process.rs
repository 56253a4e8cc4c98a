//! Runs a program with an argument vector, a cleared environment, its own process group, a
//! deadline, and both pipes drained. Dropping the future kills the whole group.

use std::io;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::Command;
use tokio::time::{Instant, timeout, timeout_at};

use super::environment::Variables;

pub const LARGEST_OUTPUT: u64 = 512 << 20;
/// How long a process that left the group may keep the pipes open.
const LINGER: Duration = Duration::from_secs(2);

pub struct Process<'a> {
    pub program: &'a Path,
    pub args: &'a [&'a str],
    pub dir: &'a Path,
    pub env: &'a Variables,
    pub stdin: Stdio,
    pub deadline: Instant,
    pub stop: Stop,
}

/// What happens at the deadline.
#[derive(Clone, Copy)]
pub enum Stop {
    /// An interrupted plan can write an old state over a newer one. A killed plan writes nothing.
    Kill,
    /// One interrupt, so that an apply saves its state and unlocks; then this long before the kill.
    Interrupt(Duration),
    /// The same for a program that passes it on, since a second interrupt would stop the engine at once.
    InterruptLeader(Duration),
}

pub struct Finished {
    pub status: ExitStatus,
    pub timed_out: bool,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

struct Group(Pid);

impl Group {
    fn signal(&self, signal: Signal) {
        // It fails only when the group is gone.
        kill_process_group(self.0, signal).ok();
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
    }
}

impl Process<'_> {
    pub async fn run(self) -> io::Result<Finished> {
        let mut command = Command::new(self.program);
        command.args(self.args).current_dir(self.dir).env_clear().envs(self.env).process_group(0);
        let mut child = command.stdin(self.stdin).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        drop(command);
        let pid = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        let group = Group(pid.ok_or_else(|| io::Error::other("the process has no id"))?);
        let (out, err) = (child.stdout.take(), child.stderr.take());
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());

        let wait = async {
            let mut status = timeout_at(self.deadline, child.wait()).await;
            let timed_out = status.is_err();
            if let (true, Stop::Interrupt(grace) | Stop::InterruptLeader(grace)) = (timed_out, self.stop) {
                match self.stop {
                    Stop::InterruptLeader(_) => drop(kill_process(group.0, Signal::INT)),
                    _ => group.signal(Signal::INT),
                }
                status = timeout(grace, child.wait()).await;
            }
            drop(group);
            let status = match status {
                Ok(status) => status,
                Err(_) => child.wait().await,
            };
            status.map(|status| (status, timed_out))
        };
        let (status, timed_out) = {
            let drains = async { tokio::join!(drain(out, &mut stdout), drain(err, &mut stderr)) };
            tokio::pin!(wait, drains);
            tokio::select! {
                ended = &mut wait => {
                    timeout(LINGER, drains).await.ok();
                    ended
                }
                _ = &mut drains => wait.await,
            }?
        };
        Ok(Finished { status, timed_out, stdout, stderr })
    }
}

/// Keeps what fits and discards the rest, since a full pipe would stop the process.
async fn drain(pipe: Option<impl AsyncRead + Unpin>, kept: &mut Vec<u8>) -> io::Result<()> {
    if let Some(mut pipe) = pipe {
        (&mut pipe).take(LARGEST_OUTPUT).read_to_end(kept).await?;
        tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await?;
    }
    Ok(())
}
