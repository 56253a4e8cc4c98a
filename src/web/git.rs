//! `/git`, where a run's `init` fetches modules from the forge.

use std::sync::Arc;

use axum::extract::{Path, Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};

use super::{Answer, Web, answer, body, internal};
use crate::forge::Fetch;
use crate::jobs::modules::HEADER;
use crate::model::ids::RepoName;

const LARGEST_REQUEST_MIB: usize = 16;

pub async fn fetch(
    State(web): State<Arc<Web>>,
    Path(path): Path<String>,
    request: Request,
) -> Result<Response, Answer> {
    let (service, headers) = (&web.service, request.headers().clone());
    if !headers
        .get(HEADER)
        .and_then(|pass| pass.to_str().ok())
        .is_some_and(|pass| service.module_access.admits(pass))
    {
        return Err(answer(StatusCode::FORBIDDEN, "this is not the pass of a running init"));
    }
    let wants_references = request.uri().query() == Some("service=git-upload-pack");
    // An SSH address can have a port before the owner.
    let (owner, name, fetch) = match path.split('/').filter(|part| !part.is_empty()).collect::<Vec<_>>()[..] {
        [.., owner, name, "info", "refs"] if wants_references => (owner, name, Fetch::References),
        [.., owner, name, "git-upload-pack"] => {
            (owner, name, Fetch::Pack(body(request, LARGEST_REQUEST_MIB).await?.into()))
        }
        _ => return Err(answer(StatusCode::FORBIDDEN, "a pass can only fetch")),
    };
    let repo = RepoName::parse(&format!("{owner}/{}", name.strip_suffix(".git").unwrap_or(name)));
    let repo = repo.ok_or_else(|| answer(StatusCode::NOT_FOUND, "that is not a repository's name"))?;
    if !service.options.module_repos.allows(&repo) {
        // It may be public, or the operator may have given `init` credentials for it.
        return Ok(Redirect::temporary(&fetch.address(&service.forge.git_address(&repo))).into_response());
    }
    let fetched = async { fetch.from(&service.forge.repo(&repo).await?.remote().await?, &headers).await };
    fetched.await.map(IntoResponse::into_response).map_err(internal)
}
