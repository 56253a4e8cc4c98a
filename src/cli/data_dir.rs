//! The data directory and the seal key.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use secrecy::{ExposeSecret, SecretString};

use super::{Usage, secrets};
use crate::config;
use crate::exec::workdir::private_dir;
use crate::model::ids::Login;
use crate::model::prose::one_line;
use crate::store::{self, SealKey, Store};

pub const KEY_FILE: &str = "seal.key";

#[derive(clap::Args)]
pub struct DataDir {
    /// Where the database, the seal key, the Git mirrors and downloaded engines are kept
    #[arg(long = "data-dir", env = "PLANGATE_DATA_DIR", value_name = "DIR", default_value = "plangate-data")]
    pub path: PathBuf,
}

/// For the commands whose work goes into the audit log.
#[derive(clap::Args)]
pub struct Operator {
    /// Your name, for the audit log
    #[arg(long, env = "USER", value_name = "NAME", default_value = "operator")]
    by: String,
    #[command(flatten)]
    pub data_dir: DataDir,
}

impl Operator {
    /// Nothing vouches for it, so it must not pass for a login on the forge.
    pub fn name(&self) -> Login {
        Login(format!("{} (command line)", one_line(&self.by, 60)))
    }
}

impl DataDir {
    /// For the commands that work beside a service.
    pub fn existing(&self) -> anyhow::Result<PathBuf> {
        let path = std::path::absolute(&self.path)?;
        ensure!(
            path.join(store::FILE_NAME).try_exists()?,
            "{} holds no database: name plangate's --data-dir",
            path.display()
        );
        Ok(path)
    }

    /// In whatever format it has.
    pub async fn connect(&self, key: SealKey) -> anyhow::Result<Store> {
        Store::connect(&self.existing()?.join(store::FILE_NAME), key).await
    }

    pub async fn open(&self) -> anyhow::Result<Store> {
        let store = self.open_with(seal_key(&self.existing()?)?).await?;
        store.check_key().await.map(|_| store)
    }

    /// For those that touch nothing that is sealed, and so need not be given the key.
    pub async fn open_without_key(&self) -> anyhow::Result<Store> {
        self.open_with(SealKey::new(store::random())).await
    }

    async fn open_with(&self, key: SealKey) -> anyhow::Result<Store> {
        let store = self.connect(key).await?;
        if store.format().await? < store::FORMAT {
            let _lock = lock(&self.existing()?)
                .context("an older release serves this database: upgrade that first")?;
            store.migrate().await?;
        }
        Ok(store)
    }
}

pub fn make(path: &Path) -> anyhow::Result<PathBuf> {
    private_dir(path).and_then(|()| path.canonicalize()).with_context(|| format!("making {}", path.display()))
}

/// From `PLANGATE_SEAL_KEY`, else from the data directory, where it is made along with the database.
pub fn seal_key(data_dir: &Path) -> anyhow::Result<SealKey> {
    if let Some(key) = given_key(data_dir)? {
        return Ok(key);
    }
    let file = data_dir.join(KEY_FILE);
    ensure!(
        !data_dir.join(store::FILE_NAME).exists(),
        "{} has a database but no seal key: set PLANGATE_SEAL_KEY, or restore {}",
        data_dir.display(),
        file.display()
    );
    make_key(&file)
}

pub fn given_key(data_dir: &Path) -> anyhow::Result<Option<SealKey>> {
    key_in_variable("PLANGATE_SEAL_KEY")?
        .map_or_else(|| key_in_file(&data_dir.join(KEY_FILE)), |key| Ok(Some(key)))
}

pub fn key_in_variable(name: &str) -> Result<Option<SealKey>, Usage> {
    secrets::read(name)?.map(|text| parse_key(&text, name)).transpose()
}

pub fn key_in_file(file: &Path) -> anyhow::Result<Option<SealKey>> {
    if !file.exists() {
        return Ok(None);
    }
    let text = config::decode(&fs::read(file).with_context(|| format!("reading {}", file.display()))?);
    Ok(Some(parse_key(&text.trim().into(), &file.to_string_lossy())?))
}

fn parse_key(text: &SecretString, source: &str) -> Result<SealKey, Usage> {
    let key = BASE64_STANDARD.decode(text.expose_secret()).ok().and_then(|bytes| bytes.try_into().ok());
    key.map(SealKey::new).ok_or_else(|| {
        Usage(format!("{source} must be 32 bytes in base64, as `openssl rand -base64 32` prints"))
    })
}

pub fn make_key(file: &Path) -> anyhow::Result<SealKey> {
    let key = store::random();
    secrets::write(file, &BASE64_STANDARD.encode(key)).map(|()| SealKey::new(key))
}

/// Held for as long as the service runs, since a second one would take over its runs.
pub fn lock(data_dir: &Path) -> anyhow::Result<File> {
    let lock =
        File::create(data_dir.join("lock")).with_context(|| format!("writing to {}", data_dir.display()))?;
    lock.try_lock().ok().with_context(|| format!("another plangate is using {}", data_dir.display()))?;
    Ok(lock)
}
