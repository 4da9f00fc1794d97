//! The connection, and the thread whose tokio runtime drives it.

use async_nats::jetstream;
use async_nats::jetstream::message::PublishMessage;
use async_nats::{ConnectOptions, ServerAddr, Subject};
use futures_util::future::{BoxFuture, FutureExt};
use percent_encoding::percent_decode_str;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use super::confirmation::Confirmation;
use super::error::{nats_error, publish_error};
use super::sending::{Outgoing, send_all, sending_context};
use crate::error::{Error, ErrorKind, Result, ensure};
use crate::message::Receipt;
use crate::pending::{Pending, Reply};
use crate::room::Room;

#[derive(Clone)]
pub(super) struct Connection {
    pub client: async_nats::Client,
    pub jetstream: jetstream::Context,
    commands: mpsc::UnboundedSender<Command>,
    sends: mpsc::UnboundedSender<Outgoing>,
    is_closing: watch::Receiver<bool>,
}

enum Command {
    Run(BoxFuture<'static, ()>),
    /// It runs even during the close, as the last pull's answer may have found no taker.
    Release(BoxFuture<'static, ()>),
    Close(Reply<()>),
}

/// Returns the connection, and the loop that serves it on this thread.
pub(super) fn connect(
    url: &str,
    options: ConnectOptions,
) -> Result<(Connection, impl FnOnce() + use<>)> {
    let (servers, options) = parse(url, options)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(nats_error)?;
    let connecting = async { options.connect(servers).await.map(sending_context) };
    let jetstream = runtime.block_on(connecting).map_err(nats_error)?;

    let (commands, inbox) = mpsc::unbounded_channel();
    let (sends, outbox) = mpsc::unbounded_channel();
    let (closing, is_closing) = watch::channel(false);
    let sending = runtime.spawn(send_all(jetstream.clone(), outbox, is_closing.clone()));
    let serve = move || {
        let closed = runtime.block_on(run_all(inbox, closing));
        let _ = runtime.block_on(sending);
        drop(runtime);
        if let Some(reply) = closed {
            let _ = reply.send(Ok(()));
        }
    };
    Ok((Connection { client: jetstream.client(), jetstream, commands, sends, is_closing }, serve))
}

/// Moves credentials from the URLs to the options: async-nats would ignore them, and log them.
fn parse(urls: &str, mut options: ConnectOptions) -> Result<(Vec<ServerAddr>, ConnectOptions)> {
    const SHAPE: &str = "a NATS URL is nats:// or tls://[user:password@]host[:port], \
                         with any punctuation in the password percent-encoded";
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let mut servers = Vec::new();
    for text in urls.split(',').map(str::trim) {
        let rest = text.strip_prefix("nats://").or(text.strip_prefix("tls://"));
        let is_only_a_server = |rest: &str| !rest.trim_end_matches('/').contains(['/', '?', '#']);
        let server = text.parse::<ServerAddr>().ok().filter(|_| rest.is_some_and(is_only_a_server));
        let server = server.ok_or_else(|| Error::new(ErrorKind::Invalid, SHAPE))?;
        ensure(!server.host().is_empty(), ErrorKind::Invalid, SHAPE)?;
        options = match (server.username(), server.password()) {
            (user, Some(password)) => {
                options.user_and_password(decode(user.unwrap_or_default()), decode(password))
            }
            (Some(token), None) => options.token(decode(token)),
            (None, None) => options,
        };
        let mut url = server.into_inner();
        let _ = (url.set_username(""), url.set_password(None));
        servers.push(ServerAddr::from_url(url).map_err(nats_error)?);
    }
    Ok((servers, options))
}

impl Connection {
    /// Runs an operation on the store's thread.
    pub fn run<T: Send + 'static>(
        &self,
        operation: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Pending<T> {
        let (reply, pending) = Pending::channel();
        self.spawn(async move { drop(reply.send(operation.await)) });
        pending
    }

    /// Starts a task that closing will wait for.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let _ = self.commands.send(Command::Run(task.boxed()));
    }

    /// Starts a task that gives a message back.
    pub fn release(&self, task: impl Future<Output = ()> + Send + 'static) {
        let _ = self.commands.send(Command::Release(task.boxed()));
    }

    /// Publishes after every earlier send.
    pub fn send(&self, subject: Subject, message: PublishMessage, room: Room) -> Pending<Receipt> {
        let (reply, pending) = Confirmation::new();
        let _ = self.sends.send(Outgoing { subject, message, room, reply });
        pending
    }

    /// Publishes outside the order of sends, and returns the sequence number.
    pub async fn publish(&self, subject: Subject, message: PublishMessage) -> Result<u64> {
        let published = self.jetstream.send_publish(subject, message).await;
        published.map_err(publish_error)?.await.map(|ack| ack.sequence).map_err(publish_error)
    }

    /// Completes once the store has begun to close.
    pub async fn closing(&self) {
        let _ = self.is_closing.clone().changed().await;
    }

    pub fn close(&self) -> Pending<()> {
        let (reply, pending) = Pending::channel();
        let _ = self.commands.send(Command::Close(reply));
        pending
    }
}

/// Runs tasks until the store closes, and returns the reply that the closer waits for.
async fn run_all(
    mut inbox: mpsc::UnboundedReceiver<Command>,
    closing: watch::Sender<bool>,
) -> Option<Reply<()>> {
    let mut tasks = JoinSet::new();
    let closed = loop {
        match inbox.recv().await {
            Some(Command::Run(task) | Command::Release(task)) => drop(tasks.spawn(task)),
            Some(Command::Close(reply)) => break Some(reply),
            None => break None,
        }
        while tasks.try_join_next().is_some() {}
    };
    closing.send_replace(true);
    loop {
        while let Ok(command) = inbox.try_recv() {
            if let Command::Release(task) = command {
                tasks.spawn(task);
            }
        }
        if tasks.join_next().await.is_none() {
            return closed;
        }
    }
}
