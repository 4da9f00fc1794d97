//! tungstenite, through async-tungstenite, over TLS.

use async_tungstenite::tungstenite::Message;
use async_tungstenite::{accept_async, client_async};
use futures_lite::StreamExt;
use futures_lite::future::zip;
use message_loop::MessageLoop;
use message_loop_io::IoPump;

use crate::{block_on, tls};

#[test]
fn a_websocket_over_tls_echoes_and_closes() {
    let main = MessageLoop::with_pump(IoPump::new().unwrap());
    let server = tls::Server::bind(main.pump());
    let echo = async {
        let mut socket = accept_async(server.accept().await.unwrap()).await.unwrap();
        while let Some(message) = socket.try_next().await.unwrap() {
            if !message.is_close() {
                socket.send(message).await.unwrap();
            }
        }
    };
    let client = async {
        let stream = server.connect(main.pump()).await.unwrap();
        let (mut socket, _response) = client_async("wss://localhost/", stream).await.unwrap();
        for message in [Message::text("hello"), Message::binary(vec![7; 8 << 20])] {
            socket.send(message.clone()).await.unwrap();
            assert!(socket.try_next().await.unwrap() == Some(message));
        }
        socket.close(None).await.unwrap();
        assert!(socket.try_next().await.unwrap().unwrap().is_close());
    };
    block_on(zip(echo, client));
}
