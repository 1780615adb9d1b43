//! TLS listeners and client certificates.

use eddyline::{Client, EventLoop, Pipeline};
use eddyline_kv::resp::{ClientCodec, Value};
use eddyline_kv::{Config, Server};
use eddyline_tls::{Connector, Identity, Roots};

use crate::support::{Running, show};

fn ping(server: &Running, connector: &Connector) -> Option<String> {
    let address = server.0.addresses()[1].clone();
    let handlers = Pipeline::new().then(connector.handler("localhost").unwrap()).then(ClientCodec::new());
    let ping = async move {
        let mut connection = Client::new().open(address, handlers).await.ok()?;
        connection.write(Value::command(["ping"])).await.ok()?;
        connection.read().await.ok()?.map(|reply| show(&reply))
    };
    EventLoop::new().unwrap().block_on(ping).unwrap()
}

#[test]
fn tls_is_served_beside_plain_tcp_and_wants_a_client_certificate_by_default() {
    let directory = tempfile::tempdir().unwrap();
    let [cert, key] = ["cert.pem", "key.pem"].map(|name| directory.path().join(name).to_str().unwrap().to_owned());
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    std::fs::write(&cert, made.cert.pem()).unwrap();
    std::fs::write(&key, made.signing_key.serialize_pem()).unwrap();
    let anonymous = Connector::trusting(Roots::from_file(&cert).unwrap());
    let known = Connector::with_identity(Roots::from_file(&cert).unwrap(), Identity::from_files(&cert, &key).unwrap());

    let start = |settings: &[&str]| {
        let config = Config::from_args([&["--tls-cert-file", &cert, "--tls-key-file", &key], settings].concat());
        Server::new(config.unwrap()).bind("127.0.0.1:0").bind_tls("127.0.0.1:0").start().map(Running)
    };
    assert!(start(&[]).err().unwrap().to_string().contains("needs `tls-ca-cert-file`"));
    for threads in ["1", "2"] {
        let strict = start(&["--tls-ca-cert-file", &cert, "--io-threads", threads]).unwrap();
        assert_eq!([ping(&strict, &known), ping(&strict, &anonymous)], [Some("PONG".to_owned()), None]);
        assert_eq!(strict.client().call("ping"), "PONG");
    }
    assert_eq!(ping(&start(&["--tls-auth-clients", "no"]).unwrap(), &anonymous).unwrap(), "PONG");
}
