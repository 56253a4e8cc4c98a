//! The network between the service and a server, which can lose its connections without telling the service.

use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

pub struct Wire {
    /// The server's, by way of this.
    pub url: String,
    /// Each connection's two ends: the service's, which is never closed from here, and the server's.
    ends: Arc<Mutex<Vec<(TcpStream, TcpStream)>>>,
}

impl Wire {
    pub fn to(url: &str) -> Self {
        let (mut url, listener) = (url::Url::parse(url).unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
        let (port, ends) = (url.port().unwrap(), Arc::<Mutex<Vec<_>>>::default());
        url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
        let kept = Arc::clone(&ends);
        std::thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let far = TcpStream::connect(("127.0.0.1", port)).unwrap();
                for (from, to, passes_the_end) in [(&near, &far, true), (&far, &near, false)] {
                    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                    to.set_nodelay(true).unwrap();
                    std::thread::spawn(move || {
                        std::io::copy(&mut from, &mut to).ok();
                        passes_the_end.then(|| to.shutdown(Shutdown::Both))
                    });
                }
                kept.lock().unwrap().push((near, far));
            }
        });
        Self { url: url.into(), ends }
    }

    /// New connections work.
    pub fn fall_silent(&self) {
        self.ends.lock().unwrap().iter().for_each(|(_, far)| drop(far.shutdown(Shutdown::Both)));
    }
}
