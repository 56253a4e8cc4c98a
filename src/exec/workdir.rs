//! A stack's directory for one run. Every run of a stack has the same path, since a saved plan
//! holds the values of `abspath()` and `path.cwd`.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use crate::model::hash::Hasher;
use crate::model::ids::{RepoName, StateKey};

const LOCK_POLL: Duration = Duration::from_millis(20);

/// Empty when it is opened, and removed when it is dropped: it holds plans and state in clear.
pub struct Workdir {
    pub root: PathBuf,
    lock: File,
}

impl Workdir {
    /// Waits until no process of an earlier run is left, even one that outlived the service.
    pub async fn open(work_dir: &Path, repo: &RepoName, key: &StateKey) -> io::Result<Self> {
        let root = work_dir.join(&Hasher::new("work path").add(&repo.0).add(&key.0).finish().0[..16]);
        private_dir(work_dir)?;
        let lock_path = root.with_extension("lock");
        File::options().create(true).append(true).open(&lock_path)?;
        let lock = File::open(lock_path)?;
        loop {
            match lock.try_lock() {
                Ok(()) => break,
                Err(TryLockError::WouldBlock) => tokio::time::sleep(LOCK_POLL).await,
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
        let workdir = Self { root, lock };
        tokio::task::block_in_place(|| workdir.clear())?;
        private_dir(&workdir.checkout())?;
        private_dir(&workdir.home())?;
        Ok(workdir)
    }

    pub fn checkout(&self) -> PathBuf {
        self.root.join("repo")
    }

    pub fn home(&self) -> PathBuf {
        self.root.join("home")
    }

    pub fn plan_file(&self) -> PathBuf {
        self.root.join("plan")
    }

    /// The lock's empty file as a process's standard input, by which the process inherits the lock.
    pub fn lock_as_stdin(&self) -> io::Result<Stdio> {
        self.lock.try_clone().map(Stdio::from)
    }

    fn clear(&self) -> io::Result<()> {
        // Tools such as Go's leave directories that their owner cannot write to.
        for dir in
            walkdir::WalkDir::new(&self.root).into_iter().flatten().filter(|entry| entry.file_type().is_dir())
        {
            fs::set_permissions(dir.path(), fs::Permissions::from_mode(0o700)).ok();
        }
        fs::remove_dir_all(&self.root)
            .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
    }
}

impl Drop for Workdir {
    fn drop(&mut self) {
        if let Err(error) = self.clear() {
            tracing::warn!("could not remove {}: {error}", self.root.display());
        }
    }
}

pub fn private_dir(path: &Path) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path)
}
