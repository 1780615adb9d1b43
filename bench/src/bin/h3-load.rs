//! `h3-load PORT PATH BODY_BYTES CONNECTIONS STREAMS REQUESTS`: makes that many HTTP/3 requests on each stream of each
//! connection, and fails unless every one gets a 200 with a body of that length. It trusts `cert.pem`.
//!
//! It prints a line when it has connected and another when it has finished, and after each it waits for a line of input.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use bytes::{Buf, Bytes};
use quinn::crypto::rustls::QuicClientConfig;
use tokio::task::JoinSet;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;
type Sender = h3::client::SendRequest<h3_quinn::OpenStreams, Bytes>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result {
    let [port, path, body_bytes, connections, streams, requests] = &Vec::from_iter(std::env::args().skip(1))[..] else {
        return Err("usage: h3-load PORT PATH BODY_BYTES CONNECTIONS STREAMS REQUESTS".into());
    };
    let address = SocketAddr::from((Ipv4Addr::LOCALHOST, port.parse()?));
    let config = quinn::ClientConfig::new(Arc::new(QuicClientConfig::try_from(yardstick::tls::client_config("h3"))?));
    let (mut senders, mut endpoints) = (Vec::new(), Vec::new());
    for _ in 0..connections.parse()? {
        let endpoint = quinn::Endpoint::client((Ipv4Addr::LOCALHOST, 0).into())?;
        let connection = endpoint.connect_with(config.clone(), address, "localhost")?.await?;
        let (mut driver, sender) = h3::client::new(h3_quinn::Connection::new(connection)).await?;
        tokio::spawn(async move { driver.wait_idle().await });
        senders.push(sender);
        endpoints.push(endpoint);
    }
    pause("connected").await?;

    let (mut tasks, uri) = (JoinSet::new(), format!("https://localhost:{port}{path}").parse::<http::Uri>()?);
    for sender in &senders {
        for _ in 0..streams.parse()? {
            tasks.spawn(fetch(sender.clone(), uri.clone(), body_bytes.parse()?, requests.parse()?));
        }
    }
    tasks.join_all().await.into_iter().collect::<Result>()?;
    pause("finished").await?;
    for endpoint in &endpoints {
        endpoint.close(0x100_u32.into(), b"");
    }
    tokio::task::yield_now().await;
    Ok(())
}

/// The connections go on acknowledging meanwhile.
async fn pause(news: &str) -> Result {
    println!("{news}");
    tokio::task::spawn_blocking(|| std::io::stdin().read_line(&mut String::new())).await??;
    Ok(())
}

async fn fetch(mut sender: Sender, uri: http::Uri, body_bytes: usize, requests: usize) -> Result {
    for _ in 0..requests {
        let request = http::Request::get(uri.clone()).header("accept", "*/*").header("user-agent", "yardstick");
        let mut stream = sender.send_request(request.body(())?).await?;
        stream.finish().await?;
        let (status, mut len) = (stream.recv_response().await?.status(), 0);
        while let Some(data) = stream.recv_data().await? {
            len += data.remaining();
        }
        if status != 200 || len != body_bytes {
            return Err(format!("the server answered {status} with {len} bytes").into());
        }
    }
    Ok(())
}
