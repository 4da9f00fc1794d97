//! Both ends of TLS over an `Async`, with futures-rustls and a certificate for `localhost`.

use std::io;
use std::sync::Arc;

use futures_rustls::{TlsAcceptor, TlsConnector, client, server};
use message_loop_io::net::{TcpListener, TcpStream};
use message_loop_io::{Async, IoPump};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::PrivateKeyDer;
use rustls::{ClientConfig, RootCertStore, ServerConfig};

#[allow(deprecated, reason = "as in the example")]
fn crypto() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

pub struct Server {
    listener: Async<TcpListener>,
    acceptor: TlsAcceptor,
    pub certificate: rcgen::Certificate,
    pub port: u16,
}

impl Server {
    pub fn bind(pump: &IoPump) -> Self {
        let identity = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
        let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
        let config =
            ServerConfig::builder_with_provider(crypto()).with_safe_default_protocol_versions();
        let config = config.unwrap().with_no_client_auth();
        let config = config.with_single_cert(vec![identity.cert.der().clone()], key).unwrap();
        let listener = TcpListener::bind(([127, 0, 0, 1], 0).into()).unwrap();
        Self {
            port: listener.local_addr().unwrap().port(),
            listener: Async::new(pump, listener).unwrap(),
            acceptor: Arc::new(config).into(),
            certificate: identity.cert,
        }
    }

    pub async fn accept(&self) -> io::Result<server::TlsStream<Async<TcpStream>>> {
        self.acceptor.accept(self.listener.accept().await?.0).await
    }

    /// The settings of a client that trusts only this server.
    pub fn client(&self) -> ClientConfig {
        let mut roots = RootCertStore::empty();
        roots.add(self.certificate.der().clone()).unwrap();
        let config =
            ClientConfig::builder_with_provider(crypto()).with_safe_default_protocol_versions();
        config.unwrap().with_root_certificates(roots).with_no_client_auth()
    }

    pub async fn connect(&self, pump: &IoPump) -> io::Result<client::TlsStream<Async<TcpStream>>> {
        let tcp = Async::connect_host(pump, ("localhost", self.port)).await?;
        TlsConnector::from(Arc::new(self.client()))
            .connect("localhost".try_into().unwrap(), tcp)
            .await
    }
}
