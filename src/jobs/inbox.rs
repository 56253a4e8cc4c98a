//! Stores hints. Those that arrive during one write share the next, and with it the wait for the disk.

use std::sync::{Arc, OnceLock};

use anyhow::anyhow;
use tokio::sync::{mpsc, oneshot};

use super::Service;
use crate::model::forge::Hint;

const LARGEST_BATCH: usize = 256;

type Letter = (Hint, oneshot::Sender<Result<(), String>>);

#[derive(Default)]
pub struct Inbox(OnceLock<mpsc::Sender<Letter>>);

impl Service {
    /// Stores a hint, which is all that a webhook waits for.
    pub async fn hint(self: &Arc<Self>, hint: &Hint) -> anyhow::Result<()> {
        let inbox = self.inbox.0.get_or_init(|| {
            let (sender, letters) = mpsc::channel(LARGEST_BATCH);
            tokio::spawn(keep_storing(Arc::clone(self), letters));
            sender
        });
        let (receipt, stored) = oneshot::channel();
        inbox.send((hint.clone(), receipt)).await?;
        stored.await?.map_err(|error| anyhow!(error))
    }
}

async fn keep_storing(service: Arc<Service>, mut letters: mpsc::Receiver<Letter>) {
    let mut batch = Vec::new();
    while letters.recv_many(&mut batch, LARGEST_BATCH).await > 0 {
        let (hints, receipts): (Vec<_>, Vec<_>) = batch.drain(..).unzip();
        let stored = service.store.add_hints(&hints).await.map_err(|error| format!("{error:#}"));
        hints.iter().filter(|_| stored.is_ok()).for_each(|hint| service.wake(&hint.repo));
        for receipt in receipts {
            receipt.send(stored.clone()).ok();
        }
    }
}
