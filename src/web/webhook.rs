//! `POST /webhook`: check the signature, store the hint, answer.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::StatusCode;

use super::{Answer, Web, answer, body, internal};
use crate::forge::webhook::{Delivery, Rejection};

/// GitHub sends nothing larger.
const LARGEST_BODY_MIB: usize = 25;

pub async fn hear(State(web): State<Arc<Web>>, request: Request) -> Result<Answer, Answer> {
    let event = header(&request, ["x-gitea-event", "x-github-event"]);
    let signature = header(&request, ["x-hub-signature-256", "x-gitea-signature"]);
    let body = body(request, LARGEST_BODY_MIB).await?;
    match (Delivery { event: &event, signature: &signature, body: &body })
        .hint(&web.webhook_secret, &web.service.options.server_config)
    {
        Err(rejection @ Rejection::Signature) => Err(answer(StatusCode::UNAUTHORIZED, rejection)),
        Err(rejection @ Rejection::Body) => Err(answer(StatusCode::BAD_REQUEST, rejection)),
        Ok(None) => Ok(answer(StatusCode::OK, "ignored")),
        Ok(Some(hint)) if !web.service.options.repos.allows(&hint.repo) => {
            Ok(answer(StatusCode::OK, "ignored: the repository is not in --repos"))
        }
        Ok(Some(hint)) => {
            web.service.hint(&hint).await.map(|()| answer(StatusCode::OK, "accepted")).map_err(internal)
        }
    }
}

/// The first of `names` that the request has.
fn header(request: &Request, names: [&str; 2]) -> String {
    names.iter().find_map(|name| request.headers().get(*name)?.to_str().ok()).unwrap_or_default().to_owned()
}
