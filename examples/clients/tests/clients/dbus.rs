//! zbus, between two peers. It waits for its sockets on a thread of its own, so any loop will do.

use std::os::unix::net::UnixStream;
use std::rc::Rc;

use futures_lite::StreamExt;
use futures_lite::future::zip;
use message_loop::{MessageLoop, ThreadBound};
use zbus::connection::Builder;
use zbus::object_server::SignalEmitter;
use zbus::{Guid, fdo};

use crate::block_on;

/// zbus calls the methods on its own thread. They reach the state, which is not `Send`, on the loop.
struct Window(ThreadBound<Rc<str>>);

#[zbus::interface(
    name = "org.example.Window",
    proxy(default_path = "/window", default_service = "org.example")
)]
impl Window {
    async fn rename(
        &self,
        title: String,
        #[zbus(signal_emitter)] emitter: SignalEmitter<'_>,
    ) -> fdo::Result<String> {
        let failed = |error: &dyn std::error::Error| fdo::Error::Failed(error.to_string());
        let old = self.0.call(|ours| std::mem::replace(ours, title.into()).to_string());
        let old = old.map_err(|error| failed(&error))?.await.map_err(|error| failed(&error))?;
        Self::renamed(&emitter).await?;
        Ok(old)
    }

    #[zbus(signal)]
    async fn renamed(emitter: &SignalEmitter<'_>) -> zbus::Result<()>;
}

#[test]
fn a_loop_calls_a_method_hears_a_signal_and_serves_its_own_state() {
    let (main, (ours, theirs)) = (MessageLoop::new(), UnixStream::pair().unwrap());
    let window = Window(ThreadBound::new(&main.task_runner(), || "untitled".into()).unwrap());
    let server =
        Builder::unix_stream(theirs).server(Guid::generate()).p2p().serve_at("/window", window);
    block_on(async {
        let (server, client) = zip(server.build(), Builder::unix_stream(ours).p2p().build()).await;
        let (_server, client) = (server.unwrap(), client.unwrap());
        let window = WindowProxy::new(&client).await.unwrap();
        let mut renames = window.receive_renamed().await.unwrap();
        assert_eq!(window.rename("first".into()).await.unwrap(), "untitled");
        assert_eq!(window.rename("second".into()).await.unwrap(), "first");
        assert!(renames.next().await.is_some());
    });
}
