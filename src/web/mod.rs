//! The HTTP routes.

mod api;
mod assets;
mod git;
mod guard;
mod guesses;
mod job;
mod metrics;
mod pages;
mod queries;
mod refusal;
pub mod relay;
pub mod setup;
mod state;
mod viewer;
mod webhook;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{any, get, post};
use secrecy::SecretString;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub use self::viewer::Entrance;
use crate::exec::disk;
use crate::jobs::Service;
use crate::store;

pub const GIT_ROUTE: &str = "/git";
pub const STATE_ROUTE: &str = "/state";

pub struct Web {
    pub service: Arc<Service>,
    /// Two while it is being changed, and none under `--no-webhook`.
    pub webhook_secrets: Vec<SecretString>,
    /// Whether the first look at the repositories is over.
    pub looked: watch::Receiver<bool>,
    pub stopping: CancellationToken,
    pub entrance: Entrance,
    pub sights: viewer::Sights,
    pub guesses: guesses::Guesses,
}

type Answer = (StatusCode, String);

pub async fn serve(listener: tokio::net::TcpListener, web: Web) -> std::io::Result<()> {
    let web = Arc::new(web);
    let for_people = pages::routes(&web).merge(api::routes()).route("/metrics", get(metrics::serve));
    let routes = Router::new()
        .merge(for_people.layer(axum::middleware::map_response(guard::headers)))
        .merge(job::routes())
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/webhook", post(webhook::hear))
        .route(&format!("{GIT_ROUTE}/{{*path}}"), any(git::fetch))
        .route(STATE_ROUTE, any(state::serve));
    axum::serve(
        listener,
        routes.with_state(web).into_make_service_with_connect_info::<std::net::SocketAddr>(),
    )
    .await
}

async fn ready(State(web): State<Arc<Web>>) -> Answer {
    let looked = *web.looked.borrow();
    let why_not = if web.stopping.is_cancelled() {
        "stopping"
    } else if !looked {
        "taking a first look at the repositories"
    } else if !web.service.store.answers().await {
        "the database does not answer"
    } else if disk::has_room(&web.service.options.data_dir, 1).is_err() {
        "the data directory's disk is full"
    } else {
        return answer(StatusCode::OK, "ready");
    };
    answer(StatusCode::SERVICE_UNAVAILABLE, why_not)
}

fn answer(status: StatusCode, text: impl std::fmt::Display) -> Answer {
    (status, format!("{text}\n"))
}

/// The cause goes to the log alone.
fn internal(error: anyhow::Error) -> Answer {
    tracing::error!("a request failed: {error:#}");
    let status = if store::is_outage(&error) {
        StatusCode::SERVICE_UNAVAILABLE
    } else {
        StatusCode::INTERNAL_SERVER_ERROR
    };
    answer(status, "plangate's log says what failed")
}

fn too_large(mebibytes: usize) -> Answer {
    answer(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is larger than the limit of {mebibytes} MiB"))
}

/// Reads a body of up to `mebibytes`.
async fn body(request: axum::extract::Request, mebibytes: usize) -> Result<axum::body::Bytes, Answer> {
    axum::body::to_bytes(request.into_body(), mebibytes << 20).await.map_err(|error| {
        if error.into_inner().is::<http_body_util::LengthLimitError>() {
            too_large(mebibytes)
        } else {
            answer(StatusCode::BAD_REQUEST, "the body broke off")
        }
    })
}
