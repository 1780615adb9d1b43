//! What QUIC shares with TLS.

use std::fs;

use eddyline::Pipeline;
use eddyline::codec::Lines;
use eddyline_quic::{Client, Quic, QuicError, Session};
use eddyline_tls::rustls::{ServerConfig, version};
use eddyline_tls::{Acceptor, AcceptorOptions, ClientAuth, Connector, Identity, Roots};

use crate::keys::{Keys, LOCALHOST};
use crate::peers::*;

fn describe_session() -> Pipeline {
    Pipeline::new().then(Lines::new()).handle(|_, channel| {
        let session = Session::of(channel).unwrap();
        let (alpn, name) = (session.alpn().map(String::from_utf8_lossy), session.server_name());
        channel.write(format!("{alpn:?} {name:?} {}", session.peer_certificates().len()));
    })
}

#[test]
fn a_stream_knows_what_the_handshake_settled_and_a_wrong_name_or_protocol_fails_it() {
    on_perfect_network(async {
        let server = listen(Quic::new(&LOCALHOST.acceptor().alpn(["new", "old"]), describe_session).unwrap()).await;
        let offering = |name| Client::new(&LOCALHOST.connector().alpn([name]));
        let connection = offering("old").connect_to(address(&server), "localhost").await.unwrap();
        assert_eq!(ask(&connection, "?").await.unwrap(), r#"Some("old") Some("localhost") 0"#);
        for (protocol, host, complaint) in
            [("old", "example.org", "not valid for name"), ("other", "localhost", "protocol")]
        {
            let error = cause(offering(protocol).connect_to(address(&server), host).await);
            assert!(matches!(&error, QuicError::Transport(text) if text.contains(complaint)), "{error}");
        }
        stop(server).await;
    });
}

#[test]
fn a_reload_changes_the_certificate_and_the_clients_that_get_in() {
    on_perfect_network(async {
        let (folder, renewed) = (tempfile::tempdir().unwrap(), Keys::new("localhost"));
        let (first_client, second_client) = (Keys::new("first"), Keys::new("second"));
        let [chain, key, roots] = ["chain", "key", "roots"].map(|name| folder.path().join(name));
        let install = |server: &Keys, client: &Keys| {
            fs::write(&chain, &server.certificate).unwrap();
            fs::write(&key, &server.key).unwrap();
            fs::write(&roots, &client.certificate).unwrap();
        };
        install(&LOCALHOST, &first_client);
        let client_auth = ClientAuth::Required(Roots::from_file(&roots).unwrap());
        let options = AcceptorOptions { client_auth, reload_period: None, ..AcceptorOptions::default() };
        let tls = Acceptor::with_options(Identity::from_files(&chain, &key).unwrap(), options).unwrap();
        let server = listen(Quic::new(&tls, describe_session).unwrap()).await;
        let gets_in = async |connector: &Connector| {
            let Ok(connection) = Client::new(connector).connect_to(address(&server), "localhost").await else {
                return false;
            };
            ask(&connection, "?").await.is_ok_and(|answer| answer.ends_with(" 1"))
        };
        let with = |server: &Keys, client: &Keys| Connector::with_identity(server.roots(), client.identity());

        assert!(gets_in(&with(&LOCALHOST, &first_client)).await);
        assert!(!gets_in(&with(&LOCALHOST, &second_client)).await && !gets_in(&LOCALHOST.connector()).await);
        install(&renewed, &second_client);
        tls.reload().unwrap();
        assert!(gets_in(&with(&renewed, &second_client)).await);
        assert!(!gets_in(&with(&renewed, &first_client)).await && !gets_in(&with(&LOCALHOST, &second_client)).await);
        stop(server).await;
    });
}

#[test]
fn a_configuration_without_tls_1_3_is_refused_at_the_start() {
    let usual = LOCALHOST.acceptor().to_rustls();
    let builder = ServerConfig::builder_with_provider(usual.crypto_provider().clone());
    let builder = builder.with_protocol_versions(&[&version::TLS12]).unwrap().with_no_client_auth();
    let tls = Acceptor::from_rustls(builder.with_cert_resolver(usual.cert_resolver));
    assert!(Quic::new(&tls, describe_session).unwrap_err().to_string().contains("TLS 1.3"));
}
