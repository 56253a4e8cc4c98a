//! Blocking HTTP on loopback: one shared client, and servers made of a plain function.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use axum::body::{Body, Bytes};
use axum::response::Response;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use http::HeaderMap;
use reqwest::blocking::Client;
use serde_json::Value;
use tokio::sync::oneshot;

pub fn client() -> &'static Client {
    // Idle connections are not kept, because a later server can be given the same port.
    static CLIENT: LazyLock<Client> = LazyLock::new(|| {
        let builder = Client::builder().no_proxy().tls_certs_only([]);
        builder.pool_max_idle_per_host(0).build().unwrap()
    });
    &CLIENT
}

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    pub path: String,
    pub query: String,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn parameters(&self) -> impl Iterator<Item = (String, String)> {
        form_urlencoded::parse(self.query.as_bytes()).into_owned()
    }

    pub fn parameter(&self, name: &str) -> Option<String> {
        self.parameters().find_map(|(key, value)| (key == name).then_some(value))
    }

    /// The body, or null if it is not JSON.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    /// The `user:password` of Basic authentication.
    pub fn basic_credentials(&self) -> Option<String> {
        let encoded = self.header("authorization")?.strip_prefix("Basic ")?;
        String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()
    }
}

pub struct Reply {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Reply {
    pub fn empty(status: u16) -> Self {
        Self { status, headers: Vec::new(), body: Vec::new() }
    }

    pub fn json(status: u16, body: &Value) -> Self {
        let mut reply = Self::empty(status);
        reply.body = body.to_string().into_bytes();
        reply.with_header("content-type", "application/json; charset=utf-8")
    }

    pub fn with_header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.to_owned(), value.to_owned()));
        self
    }
}

/// A port that is bound but not yet served, for a handler that must know its own address.
pub struct Listener(std::net::TcpListener);

/// Serves until dropped.
pub struct Server {
    pub url: String,
    panicked: Arc<AtomicBool>,
    _stop: oneshot::Sender<()>,
}

impl Listener {
    pub fn bind() -> Self {
        Self(std::net::TcpListener::bind("127.0.0.1:0").unwrap())
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.0.local_addr().unwrap())
    }

    /// `handler` may block. When it gives no reply, the connection is dropped.
    pub fn serve(self, handler: impl Fn(Request) -> Option<Reply> + Clone + Send + Sync + 'static) -> Server {
        let (stop, stopped) = oneshot::channel();
        let server = Server { url: self.url(), panicked: Arc::default(), _stop: stop };
        let panicked = server.panicked.clone();
        let router = axum::Router::new().fallback(move |request| async move {
            let request = read(request).await;
            match tokio::task::spawn_blocking(move || handler(request?)).await {
                Ok(Some(reply)) => return response(reply),
                Ok(None) => {}
                Err(error) => panicked.store(error.is_panic(), Ordering::SeqCst),
            }
            // Unwinding ends the connection's task, the one way to hang up from a handler.
            std::panic::resume_unwind(Box::new(()))
        });
        self.0.set_nonblocking(true).unwrap();
        std::thread::spawn(move || {
            runtime().block_on(async {
                let listener = tokio::net::TcpListener::from_std(self.0).unwrap();
                tokio::spawn(axum::serve(listener, router).into_future());
                let _ = stopped.await;
            });
        });
        server
    }
}

impl Server {
    pub fn has_panicked(&self) -> bool {
        self.panicked.load(Ordering::SeqCst)
    }
}

pub fn runtime() -> tokio::runtime::Runtime {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_all().build().unwrap()
}

async fn read(request: axum::extract::Request) -> Option<Request> {
    let (parts, body) = request.into_parts();
    Some(Request {
        method: parts.method.to_string(),
        path: parts.uri.path().to_owned(),
        query: parts.uri.query().unwrap_or_default().to_owned(),
        headers: parts.headers,
        body: axum::body::to_bytes(body, usize::MAX).await.ok()?,
    })
}

fn response(reply: Reply) -> Response {
    let mut builder = Response::builder().status(reply.status);
    for (name, value) in reply.headers {
        builder = builder.header(name, value);
    }
    builder.body(Body::from(reply.body)).unwrap()
}
