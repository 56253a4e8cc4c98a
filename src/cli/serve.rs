//! `plangate serve`: its flags and variables.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use clap::builder::BoolishValueParser;
use globset::{Glob, GlobSet};
use secrecy::{ExposeSecret, SecretString};
use tracing_subscriber::filter::LevelFilter;
use url::Url;

use super::data_dir::{self, DataDir};
use super::{Usage, files, log, secrets, site};
use crate::app::{self, Startup};
use crate::config::allowlist::Allowlist;
use crate::engine::Mirror;
use crate::exec::environment::{Environments, SECRETS};
use crate::exec::landlock;
use crate::exec::memory;
use crate::exec::sandbox::Confinement;
use crate::exec::workdir::private_dir;
use crate::forge::{Credentials, Kind};
use crate::git;
use crate::jobs::Options;
use crate::model::stack::EngineKind;
use crate::redact::Redactor;

const SHORTEST_SAFE_TOKEN: usize = 16;

pub const VARIABLES: &str = "\
Secrets (each also as NAME_FILE, the path of a file that holds it):
  PLANGATE_WEBHOOK_SECRET   The secret of the forge's webhook; required
  PLANGATE_TOKEN            A token with write access to the repositories, or
  PLANGATE_APP_KEY          a GitHub App's private key, with PLANGATE_APP_ID
  PLANGATE_SEAL_KEY         32 bytes in base64 [default: made once in the data directory]
  PLANGATE_API_TOKEN        Opens /api/v1 and /metrics, and the pages where there is no OAuth
  PLANGATE_OAUTH_CLIENT_SECRET   Goes with --oauth-client-id
  PLANGATE_SLACK_URL        A Slack-compatible webhook for failed applies and drift
  PLANGATE_NOTIFY_URL       Any other webhook for those, signed with PLANGATE_NOTIFY_SECRET

Variables for runs:
  PLANGATE_PLAN_ENV_X       Sets X for plans, where a pull request's code can read it
  PLANGATE_APPLY_ENV_X      Sets X for applies
  PLANGATE_INIT_ENV_X       Sets X for `init` alone, on top of those
  PLANGATE_PREPARE_ENV_X    Sets X for `prepare` commands, which get none of the others";

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, env = "PLANGATE_FORGE", default_value = "github")]
    forge: Kind,
    /// The forge's web address [default: GitHub's]
    #[arg(long, env = "PLANGATE_FORGE_URL", value_name = "URL")]
    forge_url: Option<Url>,
    /// The repositories to serve, such as acme/infra,acme/*; required
    #[arg(long, env = "PLANGATE_REPOS", value_name = "LIST")]
    repos: Option<Allowlist>,
    #[arg(long, env = "PLANGATE_LISTEN", value_name = "ADDR:PORT", default_value = "127.0.0.1:4180")]
    listen: SocketAddr,
    #[command(flatten)]
    data_dir: DataDir,
    /// Where stacks are checked out and run [default: work/ in the data directory]
    #[arg(long, env = "PLANGATE_WORK_DIR", value_name = "DIR")]
    work_dir: Option<PathBuf>,
    /// The engine of stacks that name none, found on PATH [default: tofu if it is there, else terraform]
    #[arg(long, env = "PLANGATE_ENGINE")]
    engine: Option<EngineKind>,
    /// Download engines from here, and not from their makers
    #[arg(long, env = "PLANGATE_ENGINE_MIRROR", value_name = "URL")]
    engine_mirror: Option<Url>,
    /// The repositories on the forge from which stacks may fetch modules [default: those of --repos]
    #[arg(long, env = "PLANGATE_MODULE_REPOS", value_name = "LIST")]
    module_repos: Option<Allowlist>,
    /// Take providers only from this directory or https address
    #[arg(long, env = "PLANGATE_PROVIDER_MIRROR", value_name = "DIR|URL", value_parser = mirror)]
    provider_mirror: Option<Mirror>,
    /// Variables to hand to runs, such as 'AWS_*,ARM_*'. A pull request's code can read them
    #[arg(long, env = "PLANGATE_PASS_ENV", value_name = "LIST", value_delimiter = ',', value_parser = |name: &str| Glob::new(name.trim()))]
    pass_env: Vec<Glob>,
    /// More paths that runs may read, and run programs from
    #[arg(long, env = "PLANGATE_ALLOW_READ", value_name = "LIST", value_delimiter = ',', value_parser = existing)]
    allow_read: Vec<PathBuf>,
    /// Paths that all runs may write to, a pull request's code too
    #[arg(long, env = "PLANGATE_ALLOW_WRITE", value_name = "LIST", value_delimiter = ',', value_parser = existing)]
    allow_write: Vec<PathBuf>,
    /// Do not confine runs. A pull request's code can then read all of plangate's secrets
    #[arg(long, env = "PLANGATE_UNCONFINED", value_parser = BoolishValueParser::new())]
    unconfined: bool,
    /// No run starts with less free space than this on the disk
    #[arg(long, env = "PLANGATE_MIN_FREE_MIB", value_name = "N", default_value = "200")]
    min_free_mib: u64,
    /// Rules and credentials per repository and stack, which no repository can loosen
    #[arg(long, env = "PLANGATE_SERVER_CONFIG", value_name = "FILE")]
    server_config: Option<PathBuf>,
    /// How often to look at each repository without a webhook
    #[arg(long, env = "PLANGATE_RECONCILE_EVERY", value_name = "TIME", default_value = "60s", value_parser = duration)]
    reconcile_every: Duration,
    /// Plans and applies at once [default: the number of cores, at least 2]
    #[arg(long, env = "PLANGATE_MAX_RUNS", value_name = "N")]
    max_runs: Option<NonZeroUsize>,
    /// Run a plan's steps in turn, in less memory [default: with under 3 GiB for each of --max-runs]
    #[arg(long, env = "PLANGATE_FRUGAL", value_parser = BoolishValueParser::new())]
    frugal: bool,
    /// A plan that takes longer is killed
    #[arg(long, env = "PLANGATE_PLAN_TIMEOUT", value_name = "TIME", default_value = "30m", value_parser = duration)]
    plan_timeout: Duration,
    /// An apply that takes longer is interrupted
    #[arg(long, env = "PLANGATE_APPLY_TIMEOUT", value_name = "TIME", default_value = "2h", value_parser = duration)]
    apply_timeout: Duration,
    /// Let authors approve their own plans, in every repository
    #[arg(long, env = "PLANGATE_SELF_APPROVAL", value_parser = BoolishValueParser::new())]
    self_approval: bool,
    /// How often to plan each stack's tracked branch and report drift in an issue [default: never]
    #[arg(long, env = "PLANGATE_DRIFT_EVERY", value_name = "TIME", value_parser = duration)]
    drift_every: Option<Duration>,
    /// How long runs and their logs are kept. The audit log keeps its plans for good
    #[arg(long, env = "PLANGATE_KEEP_RUNS", value_name = "TIME", default_value = "90d", value_parser = duration)]
    keep_runs: Duration,
    #[command(flatten)]
    site: site::Args,
    #[arg(long, env = "PLANGATE_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: log::Format,
    /// off, error, warn, info, debug or trace
    #[arg(long, env = "PLANGATE_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    log_level: LevelFilter,
}

fn duration(text: &str) -> Result<Duration, String> {
    let usable = |duration: &Duration| !duration.is_zero() && duration.as_secs() <= 365 * 24 * 3600;
    humantime::parse_duration(text)
        .ok()
        .filter(usable)
        .ok_or_else(|| "expected a time such as 30s, 10m or 2h, above zero and up to a year".to_owned())
}

fn existing(text: &str) -> std::io::Result<PathBuf> {
    Path::new(text.trim()).canonicalize()
}

fn mirror(text: &str) -> Result<Mirror, String> {
    match Url::parse(text) {
        Ok(url) if url.scheme() == "https" => Ok(Mirror::Network(url)),
        Ok(_) => Err("the engines take only an https address or a directory".to_owned()),
        Err(_) => Path::new(text)
            .canonicalize()
            .ok()
            .filter(|path| path.is_dir())
            .map(Mirror::Directory)
            .ok_or_else(|| "it is not a directory".to_owned()),
    }
}

fn credentials(forge: Kind) -> Result<Credentials, Usage> {
    let usage = |text: &str| Err(Usage(text.to_owned()));
    match (
        secrets::read("PLANGATE_TOKEN")?,
        secrets::read("PLANGATE_APP_ID")?,
        secrets::read("PLANGATE_APP_KEY")?,
    ) {
        (Some(token), None, None) => Ok(Credentials::Token(token)),
        (None, Some(_), Some(_)) if forge == Kind::Gitea => usage("Gitea has no Apps: set PLANGATE_TOKEN"),
        (None, Some(id), Some(key)) => match id.expose_secret().parse() {
            Ok(id) => Ok(Credentials::App { id, key }),
            Err(_) => usage("PLANGATE_APP_ID must be the App's number, not its client id"),
        },
        (Some(_), ..) => usage("both PLANGATE_TOKEN and an App's variables are set; keep one"),
        (None, ..) => usage(
            "no credentials for the forge: set PLANGATE_TOKEN, or PLANGATE_APP_ID with PLANGATE_APP_KEY",
        ),
    }
}

impl Args {
    fn forge_url(&self) -> Result<Url, Usage> {
        let github = Url::parse("https://github.com").ok().filter(|_| self.forge == Kind::Github);
        let url = self
            .forge_url
            .clone()
            .or(github)
            .ok_or_else(|| Usage("--forge gitea needs --forge-url".to_owned()))?;
        let plain = matches!(url.scheme(), "http" | "https")
            && url.username().is_empty()
            && url.password().is_none()
            && url.query().is_none();
        let web = !url.path().contains("/api/v") && url.host_str() != Some("api.github.com");
        (plain && web).then_some(url).ok_or_else(|| Usage("--forge-url is the forge's web address, such as https://git.example.com: not its API's, and without a login".to_owned()))
    }

    fn confinement(
        &self,
        environments: &mut Environments,
        own: [&PathBuf; 2],
    ) -> anyhow::Result<Option<Confinement>> {
        if self.unconfined {
            tracing::warn!("runs are not confined: a pull request's code can read all of plangate's secrets");
            return Ok(None);
        }
        let gaps = landlock::gaps().context(
            "this system cannot confine runs, which takes Landlock of Linux 5.19 or newer. \
             --unconfined starts all the same, and lets a pull request's code read all of plangate's secrets",
        )?;
        if !gaps.is_empty() {
            tracing::warn!("on this kernel, a confined run can still {}", gaps.join(", and "));
        }
        if environments.withhold("TF_PLUGIN_CACHE_DIR") {
            tracing::warn!(
                "runs do not get TF_PLUGIN_CACHE_DIR, since one could poison it for all: use --provider-mirror"
            );
        }
        let secrets = SECRETS.iter().filter_map(|name| std::env::var_os(format!("{name}_FILE")));
        Ok(Some(Confinement {
            programs: environments.path.clone(),
            mirror: match &self.provider_mirror {
                Some(Mirror::Directory(dir)) => Some(dir.clone()),
                _ => None,
            },
            read: self.allow_read.clone(),
            write: self.allow_write.clone(),
            private: own
                .into_iter()
                .chain(&self.server_config)
                .cloned()
                .chain(secrets.map(PathBuf::from))
                .collect(),
            credentials: environments.files(),
        }))
    }

    /// Names all that is missing at once.
    fn required(&self) -> Result<(Allowlist, SecretString, Credentials, Url), Usage> {
        let repos = self.repos.clone().filter(|repos| !repos.is_empty());
        let repos = repos.ok_or_else(|| {
            Usage(
                "no allowlist: name the repositories with --repos or PLANGATE_REPOS, such as acme/infra"
                    .to_owned(),
            )
        });
        let secret = secrets::read("PLANGATE_WEBHOOK_SECRET").and_then(|secret| {
            secret.ok_or_else(|| {
                Usage(
                    "no webhook secret: set PLANGATE_WEBHOOK_SECRET or PLANGATE_WEBHOOK_SECRET_FILE"
                        .to_owned(),
                )
            })
        });
        match (repos, secret, credentials(self.forge), self.forge_url()) {
            (Ok(repos), Ok(secret), Ok(credentials), Ok(url)) => Ok((repos, secret, credentials, url)),
            (repos, secret, credentials, url) => {
                let mistakes =
                    [repos.err(), secret.err(), credentials.err(), url.err()].into_iter().flatten();
                Err(Usage(mistakes.map(|mistake| mistake.0).collect::<Vec<_>>().join("\nerror: ")))
            }
        }
    }
}

fn own_dir(path: &Path) -> anyhow::Result<PathBuf> {
    private_dir(path).and_then(|()| path.canonicalize()).with_context(|| format!("making {}", path.display()))
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let (repos, webhook_secret, credentials, forge_url) = args.required()?;
    let (entrance, sinks) = (args.site.entrance()?, site::sinks()?);
    let (server_config, server_policies) =
        args.server_config.as_deref().map(files::server_config).transpose()?.unwrap_or_default();
    git::set_timeouts()?;

    let data_dir = own_dir(&args.data_dir.path)?;
    let _lock = data_dir::lock(&data_dir)?;
    let work_dir = own_dir(&args.work_dir.clone().unwrap_or(data_dir.join("work")))?;
    let mut environments =
        Environments::new(&super::variables(), &GlobSet::new(&args.pass_env)?, &server_config.credentials)?;
    let (Credentials::Token(forge_secret) | Credentials::App { key: forge_secret, .. }) = &credentials;
    let own = [forge_secret.expose_secret(), webhook_secret.expose_secret()];
    let redactor = Redactor::default()
        .and(own.into_iter().chain(site::secrets_of(&entrance, &sinks)))
        .and_variables(environments.all());
    log::start(args.log_level, args.log_format, redactor.clone());
    if entrance.api_token.as_ref().is_some_and(|token| token.expose_secret().len() < SHORTEST_SAFE_TOKEN) {
        tracing::warn!("PLANGATE_API_TOKEN is short enough to guess: make one with `openssl rand -hex 32`");
    }
    let cores = std::thread::available_parallelism().map_or(2, usize::from).max(2);
    let max_runs = args.max_runs.map_or(cores, usize::from);
    let options = Options {
        confinement: args.confinement(&mut environments, [&data_dir, &work_dir])?,
        min_free_mib: args.min_free_mib,
        module_repos: args.module_repos.unwrap_or(repos.clone()),
        repos,
        data_dir: data_dir.clone(),
        work_dir,
        engine: args.engine.unwrap_or_else(|| crate::engine::default_kind(&environments.path)),
        provider_mirror: args.provider_mirror,
        environments,
        round: args.reconcile_every,
        max_runs,
        room: memory::room(max_runs).filter(|_| !args.frugal),
        plan_timeout: args.plan_timeout,
        apply_timeout: args.apply_timeout,
        self_approval: args.self_approval,
        drift_every: args.drift_every,
        keep_runs: args.keep_runs,
        sinks,
        server_config: server_config.into(),
        server_policies,
    };
    let seal_key = data_dir::seal_key(&data_dir)?;
    let forge = (args.forge, forge_url, credentials);
    super::block_on(app::serve(Startup {
        options,
        forge,
        listen: args.listen,
        public_url: args.site.public_url,
        entrance,
        engine_mirror: args.engine_mirror,
        seal_key,
        webhook_secret,
        redactor,
    }))
}
