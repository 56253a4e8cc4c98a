//! Which database the service has, and further replicas on it.

use tempfile::TempDir;

use super::World;
use crate::support::engine::Engine;
use crate::support::postgres::Database;
use crate::support::service::Service;

/// Of no worth outside the tests.
pub const SEAL_KEY: &str = "AQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQE=";

impl World {
    pub(super) fn choose_database(&self) {
        match std::env::var("TEST_DATABASE").as_deref() {
            Ok("sqlite") => {}
            Err(_) if self.engine.default == Engine::Tofu => {}
            Ok("postgres") | Err(_) => _ = self.on_postgres(),
            Ok(other) => panic!("TEST_DATABASE is sqlite or postgres, not {other}"),
        }
    }

    /// An empty one, from the service's next start.
    pub fn on_postgres(&self) -> &Self {
        self.store.server.replace(Some(Database::create()));
        self.service.env("PLANGATE_DATABASE_URL", &self.store.url());
        self
    }

    pub fn on_sqlite(&self) -> &Self {
        self.store.server.take();
        self.service.without("PLANGATE_DATABASE_URL");
        self
    }

    /// Before the start: gives the service what replicas must share.
    pub fn for_replicas(&self) -> &Self {
        self.service
            .env("PLANGATE_SEAL_KEY", SEAL_KEY)
            .flag("--work-dir", self.dir().join("work").to_str().unwrap());
        self.on_postgres()
    }

    /// Like the service, but with a data directory of its own. It is not started, and no webhook goes to it.
    pub fn replica(&self) -> Service {
        self.service.twin(&TempDir::new_in(self.dir()).unwrap().keep())
    }
}
