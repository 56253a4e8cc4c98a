//! The flags that say where runs are carried out.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::Context;
use globset::Glob;

use super::site::origin;
use crate::app::own_address;
use crate::cli::{Usage, files};
use crate::cluster::{Cluster, Template};
use crate::config::server::ServerConfig;
use crate::jobs::dispatch::{Accounts, Dispatcher};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Executor {
    Local,
    Kubernetes,
}

#[derive(clap::Args)]
#[group(id = "executors")]
pub struct Args {
    /// Run plans and applies as processes of this machine, or each as a Job
    #[arg(long, env = "PLANGATE_EXECUTOR", default_value = "local")]
    executor: Executor,
    /// The Jobs' image, with the same plangate and engines as the service
    #[arg(long, env = "PLANGATE_JOB_IMAGE", value_name = "IMAGE")]
    job_image: Option<String>,
    /// Where Jobs are made [default: the service's own, or that of KUBECONFIG]
    #[arg(long, env = "PLANGATE_JOB_NAMESPACE", value_name = "NAME")]
    job_namespace: Option<String>,
    /// Where Jobs reach any replica [default: --public-url, else the address of --listen]
    #[arg(long, env = "PLANGATE_JOB_URL", value_name = "URL", value_parser = origin)]
    job_url: Option<String>,
    /// A pod's `metadata` and `spec` in YAML, merged into each Job's. Its container is named `run`
    #[arg(long, env = "PLANGATE_JOB_POD", value_name = "FILE")]
    job_pod: Option<PathBuf>,
    /// The service account of plans whose credentials name none
    #[arg(long, env = "PLANGATE_PLAN_ACCOUNT", value_name = "NAME", default_value = "plangate-plan")]
    plan_account: String,
    /// The service account of applies whose credentials name none
    #[arg(long, env = "PLANGATE_APPLY_ACCOUNT", value_name = "NAME", default_value = "plangate-apply")]
    apply_account: String,
}

impl Args {
    pub fn is_local(&self) -> bool {
        self.executor == Executor::Local
    }
}

impl super::Args {
    /// None for local runs. It has tried the cluster.
    pub async fn dispatcher(
        &self,
        config: &ServerConfig,
        work_dir: &Path,
        listening: SocketAddr,
    ) -> anyhow::Result<Option<Dispatcher>> {
        let own = &self.executor;
        if own.is_local() {
            return Ok(None);
        }
        let accounts = Accounts { plan: own.plan_account.clone(), apply: own.apply_account.clone() };
        let names = accounts.all(config).map_err(|error| Usage(error.to_string()))?;
        let pod =
            own.job_pod.as_deref().map(|file| files::settings(file, crate::config::parse)).transpose()?;
        let url = own
            .job_url
            .clone()
            .or(self.site.public_url.clone())
            .unwrap_or(format!("http://{}", own_address(listening)));
        let source = own.job_pod.as_ref().map(|file| format!("{}: ", file.display())).unwrap_or_default();
        let template =
            Template::new(pod.unwrap_or_default(), own.job_image.as_deref(), work_dir.to_owned(), url)
                .map_err(|error| Usage(format!("{source}{error}")))?;
        let cluster = Cluster::connect(own.job_namespace.clone(), template).await?;
        cluster.check(&names).await.context("checking the cluster")?;
        Ok(Some(Dispatcher {
            cluster,
            accounts,
            pass_env: self.pass_env.iter().map(Glob::to_string).collect(),
        }))
    }
}
