//! A certificate store that changes while its acceptor serves.

use std::fs;

use eddyline_tls::{Acceptor, AcceptorOptions, CertificateStore, Identity, Session};
use rustls::{ServerConfig, crypto};

use crate::peer::{AUTHORITY, Issued, connector, served_chain, shake_hands};

fn serving(store: &CertificateStore) -> Acceptor {
    Acceptor::with_store(store.clone(), AcceptorOptions { reload_period: None, ..Default::default() }).unwrap()
}

fn is_served(acceptor: &Acceptor, host: &str) -> bool {
    Session::of(shake_hands(&connector(), host, acceptor).0.control()).is_some()
}

#[test]
fn each_change_applies_to_the_next_handshake() {
    let store = CertificateStore::new();
    let acceptor = serving(&store);
    assert!(!is_served(&acceptor, "a.example.test"));

    let [wildcard, first, second, default] =
        ["*.example.test", "a.example.test", "a.example.test", "::1"].map(|name| AUTHORITY.issue(name));
    for issued in [&wildcard, &first, &second] {
        store.insert(issued.identity());
        assert_eq!(served_chain(&acceptor, "a.example.test"), issued.certificates());
    }
    assert!(store.remove("A.example.test.") && !store.remove("a.example.test"));
    assert_eq!(served_chain(&acceptor, "a.example.test"), wildcard.certificates());
    assert!(store.get("B.example.test").is_some());
    assert!(store.get("a.b.example.test").is_none() && store.get("example.test").is_none());

    let other = CertificateStore::new();
    other.set_default(Some(default.identity()));
    other.insert_for("*.Example.test", first.identity());
    store.replace_with(&other);
    assert_eq!(served_chain(&acceptor, "::1"), default.certificates());
    assert_eq!(served_chain(&acceptor, "a.example.test"), first.certificates());
}

#[test]
fn a_renewed_file_brings_its_own_names_and_keeps_those_that_were_given() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let save = |issued: &Issued| fs::write(&file, format!("{}{}", issued.chain, issued.key)).unwrap();
    let (store, renewed) = (CertificateStore::new(), AUTHORITY.issue("new.test"));
    save(&AUTHORITY.issue("old.test"));
    let identity = Identity::from_files(&file, &file).unwrap();
    store.insert(identity.clone());
    store.insert_for("given.test", identity);
    save(&renewed);
    serving(&store).reload().unwrap();
    let chains =
        ["old.test", "new.test", "given.test"].map(|name| store.get(name).map(|it| it.certificates().to_vec()));
    assert_eq!(chains, [None, Some(renewed.certificates()), Some(renewed.certificates())]);
}

#[test]
fn a_store_serves_a_configuration_of_ones_own_and_the_session_knows_the_name() {
    let store = CertificateStore::new();
    let builder = ServerConfig::builder_with_provider(crypto::aws_lc_rs::default_provider().into());
    let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let acceptor = Acceptor::from_rustls(builder.with_cert_resolver(std::sync::Arc::new(store.clone())));
    store.insert(AUTHORITY.issue("late.test").identity());
    let (_, server) = shake_hands(&connector(), "LATE.test", &acceptor);
    assert_eq!(Session::of(server.control()).unwrap().server_name(), Some("late.test"));
}
