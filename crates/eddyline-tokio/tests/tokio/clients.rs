//! Tokio-based clients and I/O traits inside handlers.

use std::io::Write;
use std::net::Shutdown;
use std::sync::Arc;

use eddyline::Pipeline;
use eddyline::codec::Lines;
use eddyline::driver::Backend;
use eddyline_http::{Error, Http, Router};
use eddyline_tokio::{Io, with_tokio};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt};

use crate::support::*;
use crate::{http_client, on_tokio};

on_both_drivers! {
    fn reqwest_works_inside_a_connections_task(backend) {
        let upstream = start(server(backend), Http::new(Router::new().get("/{name}", |request| request.param::<String>("name"))));
        let (address, client) = (upstream.address().clone(), http_client());
        let gateway = start(server(backend).loops(2), with_tokio(move || {
            let (address, client) = (address.clone(), client.clone());
            Pipeline::new().then(Lines::new()).spawn(async move |mut connection| {
                while let Some(name) = connection.read().await? {
                    let response = client.get(format!("http://{address}/{name}")).send().await.unwrap();
                    connection.write(response.text().await.unwrap()).await?;
                }
                Ok(())
            })
        }));
        for name in ["one", "two", "three"] {
            assert_eq!(ask(&mut gateway.connect(), name), name);
        }
    }

    fn a_connection_reads_writes_and_shuts_down_through_tokios_traits(backend) {
        let server = start(server(backend), || Pipeline::new().spawn(async |connection| {
            let (mut io, mut line) = (Io::new(connection), String::new());
            io.read_line(&mut line).await?;
            io.write_all(line.to_uppercase().as_bytes()).await?;
            io.flush().await?;
            let (mut reader, mut writer) = tokio::io::split(io);
            tokio::io::copy(&mut reader, &mut writer).await?;
            Ok(writer.shutdown().await?)
        }));
        let (mut stream, bytes) = (server.connect(), pattern(8 << 20));
        let (mut writer, sent) = (stream.try_clone().unwrap(), [b"head\n", &bytes[..]].concat());
        std::thread::spawn(move || writer.write_all(&sent).and_then(|()| writer.shutdown(Shutdown::Write)).unwrap());
        assert_eq!(read_line(&mut stream), "HEAD");
        assert!(read_all(&mut stream) == bytes);
    }
}

#[test]
#[ignore = "needs PostgreSQL at $POSTGRES; run by checks/run"]
fn tokio_postgres_works_inside_an_http_handler() {
    let database = Arc::new(tokio::sync::OnceCell::new());
    let router = Router::new().get_async("/double/{number}", move |request| {
        let database = database.clone();
        async move {
            let connect = async || {
                let settings = std::env::var("POSTGRES").unwrap();
                let (client, connection) = tokio_postgres::connect(&settings, tokio_postgres::NoTls).await.unwrap();
                tokio::spawn(connection);
                client
            };
            let number: i32 = request.param("number")?;
            let row = database.get_or_init(connect).await.query_one("select $1::int * 2", &[&number]).await;
            Ok::<_, Error>(row.map_err(Error::internal)?.get::<_, i32>(0).to_string())
        }
    });
    let server = start(server(Backend::Epoll).loops(2), with_tokio(Http::new(router)));
    on_tokio(async {
        for number in 0..10 {
            let response = http_client().get(format!("http://{}/double/{number}", server.address())).send().await;
            assert_eq!(response.unwrap().text().await.unwrap(), (number * 2).to_string());
        }
    });
}
