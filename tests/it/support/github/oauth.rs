//! GitHub's web flow with PKCE, and what a person's token may ask.

use std::collections::HashMap;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use serde_json::json;
use sha2::{Digest, Sha256};
use url::Url;

use super::GitHub;
use super::api::{Answer, NOT_FOUND};
use super::contract::Operation;
use super::hub::Hub;
use crate::support::forge::User;
use crate::support::http::{Reply, Request};

pub const CLIENT: [&str; 2] = ["client-for-tests", "client-secret-for-tests"];

pub struct Grant {
    user: User,
    challenge: String,
    /// None once it is used.
    code: Option<String>,
}

impl GitHub {
    /// `user` agrees on the page at `address`. Gives the address that the browser is then sent to.
    pub fn authorize(&self, user: User, address: &str) -> String {
        let asked: HashMap<_, _> = Url::parse(address).unwrap().query_pairs().into_owned().collect();
        assert_eq!([&*asked["client_id"], &asked["code_challenge_method"]], [CLIENT[0], "S256"]);
        let mut hub = self.hub();
        let code = format!("code-{}", hub.next_id());
        hub.grants.push(Grant { user, challenge: asked["code_challenge"].clone(), code: Some(code.clone()) });
        format!("{}?code={code}&state={}", asked["redirect_uri"], asked["state"])
    }

    pub fn revoke_grants(&self) {
        self.hub().grants.clear();
    }
}

impl Hub {
    pub fn exchange_code(&mut self, request: &Request) -> Reply {
        let form: HashMap<_, _> = form_urlencoded::parse(&request.body).collect();
        let challenge = BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(&*form["code_verifier"]));
        let is_client = [&form["client_id"], &form["client_secret"]] == CLIENT;
        let mut grants = self.grants.iter_mut().filter(|grant| is_client && grant.challenge == challenge);
        match grants.find(|grant| grant.code.as_deref() == Some(&form["code"])) {
            Some(grant) => {
                grant.code = None;
                Reply::json(
                    200,
                    &json!({"access_token": format!("token-of-{}", grant.user.login()), "token_type": "bearer"}),
                )
            }
            None => Reply::json(200, &json!({"error": "bad_verification_code"})),
        }
    }

    pub fn signed_in(&self, request: &Request) -> Option<User> {
        let (_, login) = request.header("authorization")?.split_once(" token-of-")?;
        self.grants.iter().map(|grant| grant.user).find(|user| user.login() == login)
    }

    pub fn route_person(&self, user: User, operation: &Operation) -> Option<Answer> {
        match operation.id.as_str() {
            "users/get-authenticated" => Some(Answer::One(self.user_json(user))),
            "repos/get" if self.permission(user) == "none" || !self.has_subject_of(operation) => {
                Some(NOT_FOUND)
            }
            "repos/get" => {
                let mut repository = self.repository_json();
                repository["permissions"] =
                    json!({"admin": false, "push": self.can_push(user), "pull": true});
                Some(Answer::One(repository))
            }
            _ => None,
        }
    }
}
