//! `h3-peer PORT`: the h3 crate on quinn and tokio, on one thread. It answers `/` with a greeting, and any other path with
//! that file of the folder `www`, which it reads in one call. Its certificate is `cert.pem`, with the key `key.pem`.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::Arc;

use bytes::Bytes;
use quinn::crypto::rustls::QuicServerConfig;
use quinn::rustls;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result {
    let address =
        SocketAddr::from((Ipv4Addr::LOCALHOST, std::env::args().nth(1).ok_or("usage: h3-peer PORT")?.parse()?));
    let builder = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let mut tls = builder
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![CertificateDer::from_pem_file("cert.pem")?], PrivateKeyDer::from_pem_file("key.pem")?)?;
    tls.alpn_protocols = vec![b"h3".into()];
    let config = quinn::ServerConfig::with_crypto(Arc::new(QuicServerConfig::try_from(tls)?));
    let endpoint = quinn::Endpoint::server(config, address)?;
    // The harness takes an open TCP port as the sign that a server has started.
    let _started = TcpListener::bind(address)?;
    while let Some(incoming) = endpoint.accept().await {
        tokio::spawn(serve(incoming));
    }
    Ok(())
}

async fn serve(incoming: quinn::Incoming) -> Result {
    let mut connection = h3::server::Connection::new(h3_quinn::Connection::new(incoming.await?)).await?;
    while let Some(request) = connection.accept().await? {
        tokio::spawn(answer(request));
    }
    Ok(())
}

async fn answer(request: h3::server::RequestResolver<h3_quinn::Connection, Bytes>) -> Result {
    let (request, mut stream) = request.resolve_request().await?;
    let (content_type, body) = match request.uri().path() {
        "/" => ("text/plain; charset=utf-8", Bytes::from("Hello, World!")),
        path => ("application/octet-stream", std::fs::read(format!("www{path}"))?.into()),
    };
    let head = http::Response::builder().header("content-type", content_type).header("content-length", body.len());
    stream.send_response(head.body(())?).await?;
    stream.send_data(body).await?;
    Ok(stream.finish().await?)
}
