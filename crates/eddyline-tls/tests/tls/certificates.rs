//! Who the two sides are: PEM files, verification, SNI, ALPN, resumption and reloading.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use eddyline_tls::{Acceptor, AcceptorOptions, ClientAuth, Connector, Identity, Roots, Session, TlsError};
use rustls::{AlertDescription, CertificateError};

use crate::peer::{
    AUTHORITY, Authority, Pair, acceptor, client, client_config, connector, served_chain, shake_hands, suites,
    tls_error,
};
use crate::support::{echo, wait_until};

#[test]
fn a_client_refuses_an_unknown_issuer_and_another_name() {
    let stranger = Acceptor::new(Authority::new("stranger").issue("localhost").identity()).unwrap();
    let unknown = TlsError::Protocol(CertificateError::UnknownIssuer.into());
    assert_eq!(tls_error(&shake_hands(&connector(), "localhost", &stranger).0), Some(unknown));
    let (client, _) = shake_hands(&connector(), "other.test", &acceptor());
    assert!(tls_error(&client).unwrap().to_string().contains(r#"not valid for name "other.test""#));
    assert!(connector().handler("localhost:443").unwrap_err().to_string().contains("not a DNS name"));
}

#[test]
fn the_default_connector_trusts_only_the_system() {
    match Connector::new() {
        Ok(system) => {
            let unknown = TlsError::Protocol(CertificateError::UnknownIssuer.into());
            assert_eq!(tls_error(&shake_hands(&system, "localhost", &acceptor()).0), Some(unknown));
        }
        Err(error) => assert!(error.to_string().starts_with("no root certificates")),
    }
}

#[test]
fn sni_chooses_the_exact_name_then_a_wildcard_then_the_main_identity() {
    let [main, wildcard, exact] = ["::1", "*.example.test", "www.example.test"].map(|name| AUTHORITY.issue(name));
    let options =
        AcceptorOptions { other_identities: vec![wildcard.identity(), exact.identity()], ..Default::default() };
    let acceptor = Acceptor::with_options(main.identity(), options).unwrap();
    assert_eq!(served_chain(&acceptor, "WWW.Example.test"), exact.certificates());
    assert_eq!(served_chain(&acceptor, "api.example.test"), wildcard.certificates());
    assert_eq!(served_chain(&acceptor, "[::1]"), main.certificates());
    let asked_for = |host| {
        let (_, server) = shake_hands(&connector(), host, &acceptor);
        Session::of(server.control()).unwrap().server_name().map(str::to_owned)
    };
    assert_eq!((asked_for("API.example.test").as_deref(), asked_for("::1")), (Some("api.example.test"), None));
}

#[test]
fn alpn_picks_the_servers_favourite_and_refuses_a_client_with_nothing_in_common() {
    let acceptor = acceptor().alpn(["h2", "http/1.1"]);
    for channel in <[_; 2]>::from(shake_hands(&connector().alpn(["http/1.1", "h2"]), "localhost", &acceptor)) {
        assert_eq!(Session::of(channel.control()).unwrap().alpn(), Some(&b"h2"[..]));
    }
    let (client, _) = shake_hands(&connector().alpn(["imap"]), "localhost", &acceptor);
    assert_eq!(tls_error(&client), Some(rustls::Error::AlertReceived(AlertDescription::NoApplicationProtocol).into()));
}

#[test]
fn a_server_for_http_1_1_also_takes_a_client_that_offers_only_http_1_0() {
    let (client, _) = shake_hands(&connector().alpn(["http/1.0"]), "localhost", &acceptor().alpn(["h2", "http/1.1"]));
    assert_eq!(Session::of(client.control()).unwrap().alpn(), Some(&b"http/1.0"[..]));
}

#[test]
fn the_key_exchange_is_post_quantum_unless_the_peer_lacks_that() {
    use rustls::NamedGroup::X25519MLKEM768;

    let (_, server) = shake_hands(&connector(), "localhost", &acceptor());
    assert_eq!(Session::of(server.control()).unwrap().key_exchange(), Some(X25519MLKEM768));
    let older = Connector::from_rustls(crate::ring::peer::client_config(&crate::ring::peer::suites()));
    let acceptor = Acceptor::new(crate::ring::peer::AUTHORITY.issue("localhost").identity()).unwrap();
    let (_, server) = shake_hands(&older, "localhost", &acceptor);
    assert!(Session::of(server.control()).unwrap().key_exchange().is_some_and(|group| group != X25519MLKEM768));
}

#[test]
fn p384_is_chosen_only_for_a_client_that_has_nothing_cheaper() {
    use rustls::crypto::aws_lc_rs::kx_group::{SECP256R1, SECP384R1, X25519};
    use rustls::crypto::{CryptoProvider, aws_lc_rs};

    let acceptor = acceptor();
    for version in rustls::ALL_VERSIONS {
        for kx_groups in [vec![X25519, SECP256R1, SECP384R1], vec![SECP384R1], vec![SECP256R1, SECP384R1]] {
            let (expected, mut roots) = (kx_groups[0].name(), rustls::RootCertStore::empty());
            roots.add(AUTHORITY.0.der().clone()).unwrap();
            let provider = CryptoProvider { kx_groups, ..aws_lc_rs::default_provider() };
            let config =
                rustls::ClientConfig::builder_with_provider(provider.into()).with_protocol_versions(&[version]);
            let connector = Connector::from_rustls(config.unwrap().with_root_certificates(roots).with_no_client_auth());
            let (_, server) = shake_hands(&connector, "localhost", &acceptor);
            assert_eq!(Session::of(server.control()).unwrap().key_exchange(), Some(expected));
        }
    }
}

#[test]
fn client_certificates_are_verified_and_shown_to_the_server() {
    let (device, forged) = (AUTHORITY.issue("device.test"), Authority::new("stranger").issue("device.test"));
    let seen = |client_auth, identity: Option<Identity>| {
        let options = AcceptorOptions { client_auth, ..Default::default() };
        let acceptor = Acceptor::with_options(AUTHORITY.issue("localhost").identity(), options).unwrap();
        let connector = identity.map_or_else(connector, |own| Connector::with_identity(AUTHORITY.roots(), own));
        let (_, server) = shake_hands(&connector, "localhost", &acceptor);
        Session::of(server.control()).map(|session| session.peer_certificates().to_vec())
    };
    let (required, optional) = (ClientAuth::Required(AUTHORITY.roots()), ClientAuth::Optional(AUTHORITY.roots()));
    for client_auth in [&required, &optional] {
        assert_eq!(seen(client_auth.clone(), Some(device.identity())), Some(device.certificates()));
        assert_eq!(seen(client_auth.clone(), Some(forged.identity())), None);
    }
    assert_eq!((seen(required, None), seen(optional, None)), (None, Some(Vec::new())));
}

#[test]
fn a_server_resumes_sessions_of_both_versions() {
    let acceptor = acceptor();
    for suite in suites() {
        let config = Arc::new(client_config(&[suite]));
        let resumed = [(); 2].map(|()| {
            let mut pair = Pair::with(client(config.clone(), "localhost"), echo().on(acceptor.handler())).unwrap();
            assert_eq!(pair.ask("data"), b"data");
            Session::of(pair.channel.control()).unwrap().is_resumed()
        });
        assert_eq!(resumed, [false, true], "{suite:?}");
    }
}

#[test]
fn renewed_files_are_picked_up_and_half_written_ones_change_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let (chain, key) = (folder.path().join("chain.pem"), folder.path().join("key.pem"));
    let (old, new) = (AUTHORITY.issue("localhost"), AUTHORITY.issue("localhost"));
    fs::write(&chain, &old.chain).unwrap();
    fs::write(&key, &old.key).unwrap();
    let options = AcceptorOptions { reload_period: Some(Duration::from_millis(5)), ..Default::default() };
    let acceptor = Acceptor::with_options(Identity::from_files(&chain, &key).unwrap(), options).unwrap();
    let mut open = Pair::with(client(client_config(&suites()), "localhost"), echo().on(acceptor.handler())).unwrap();

    fs::write(&chain, &new.chain).unwrap();
    assert!(acceptor.reload().unwrap_err().to_string().contains("key.pem: it is not the key of"));
    assert_eq!(served_chain(&acceptor, "localhost"), old.certificates());
    fs::write(&key, &new.key).unwrap();
    wait_until(|| served_chain(&acceptor, "localhost") == new.certificates());
    assert_eq!(open.ask("still here"), b"still here");
}

#[test]
fn pem_works_as_editors_and_tools_save_it() {
    let issued = AUTHORITY.issue("localhost");
    let changes: [fn(&str) -> String; 7] = [
        |text| text.replace('\n', "\r\n"),
        |text| text.replace('\n', "\r"),
        |text| text.replace("-----BEGIN", "\u{feff}-----BEGIN"),
        |text| text.replace('\n', " \n\n"),
        |text| text.lines().map(|line| format!("    {line}\n")).collect(),
        |text| text.replace("-----BEGIN", "Bag Attributes\n  friendlyName: caf\u{e9}\n-----BEGIN"),
        |text| text.trim_end().to_owned(),
    ];
    for change in changes {
        let both = change(&format!("{}{}", issued.chain, issued.key));
        let acceptor = Acceptor::new(Identity::from_pem(&both, &both).unwrap()).unwrap();
        assert_eq!(served_chain(&acceptor, "localhost"), issued.certificates());
    }
}

#[test]
fn pem_errors_name_the_file_and_the_cause() {
    let (folder, issued) = (tempfile::tempdir().unwrap(), AUTHORITY.issue("localhost"));
    let (chain_path, key_path) = (folder.path().join("chain.pem"), folder.path().join("key.pem"));
    assert!(Roots::from_file(&chain_path).unwrap_err().to_string().contains("chain.pem: No such file"));
    let (chain, key) = (issued.chain.as_str(), issued.key.as_str());
    let block = |label| format!("-----BEGIN {label}-----\nAAAA\n-----END {label}-----\n");
    for (chain, key, expected) in [
        ("", key, "chain.pem: it has no line `-----BEGIN CERTIFICATE-----`"),
        (key, chain, r#"chain.pem: it has no CERTIFICATE block, and begins with "-----BEGIN PRIVATE KEY-----""#),
        (&chain[..200], key, "chain.pem: a block has no END line"),
        (&chain.replacen("MII", "M*I", 1), key, "chain.pem: a block is not valid base64"),
        (&chain[1..], key, "chain.pem: a certificate's BEGIN line is damaged"),
        (&block("CERTIFICATE"), key, "chain.pem: certificate 1 is not valid X.509"),
        (chain, chain, "key.pem: it has no PRIVATE KEY block"),
        (chain, &block("PRIVATE KEY"), "key.pem: its key is damaged"),
        (chain, &block("ENCRYPTED PRIVATE KEY"), "key.pem: the key is encrypted"),
        (chain, &AUTHORITY.issue("localhost").key, "key.pem: it is not the key of the first certificate in"),
    ] {
        fs::write(&chain_path, chain).unwrap();
        fs::write(&key_path, key).unwrap();
        let message = Identity::from_files(&chain_path, &key_path).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}
