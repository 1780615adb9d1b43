//! Certificates as people have them: self-signed, of version 1, refused, and from roots that change.

use std::fs;

use eddyline::testing::TestChannel;
use eddyline_tls::{Acceptor, AcceptorOptions, ClientAuth, Connector, Identity, Roots, Session};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, KeyPair};

use crate::logs::logged_by;
use crate::peer::{AUTHORITY, Authority, Issued, connector, shake_hands, tls_error};

/// A certificate as `openssl req -x509 -subj /CN=localhost` makes it.
fn self_signed(names: &[&str], change: impl FnOnce(&mut CertificateParams)) -> Issued {
    let mut params = CertificateParams::new(names.iter().map(ToString::to_string).collect::<Vec<_>>()).unwrap();
    params.distinguished_name.push(DnType::CommonName, "localhost");
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    change(&mut params);
    let key = KeyPair::generate().unwrap();
    Issued { chain: params.self_signed(&key).unwrap().pem(), key: key.serialize_pem() }
}

fn requiring(roots: Roots) -> Acceptor {
    let options = AcceptorOptions { client_auth: ClientAuth::Required(roots), ..Default::default() };
    Acceptor::with_options(AUTHORITY.issue("localhost").identity(), options).unwrap()
}

fn is_open(channel: &TestChannel) -> bool {
    Session::of(channel.control()).is_some()
}

#[test]
fn a_self_signed_server_is_trusted_by_naming_it_for_its_own_names_and_dates() {
    let accepts = |trusted: &Issued, served: &Issued, host| {
        let connector = Connector::trusting(Roots::from_pem(&trusted.chain).unwrap());
        is_open(&shake_hands(&connector, host, &Acceptor::new(served.identity()).unwrap()).0)
    };
    let (named, bare) = (self_signed(&["a.test", "127.0.0.1"], |_| {}), self_signed(&[], |_| {}));
    let bare_leaf = self_signed(&[], |params| params.is_ca = IsCa::NoCa);
    let expired = self_signed(&["a.test"], |params| params.not_after = rcgen::date_time_ymd(2001, 1, 1));
    for (host, outcomes) in [
        ("a.test", [true, false, false, false]),
        ("127.0.0.1", [true, false, false, false]),
        ("LOCALHOST", [false, true, true, false]),
        ("local", [false; 4]),
    ] {
        assert_eq!([&named, &bare, &bare_leaf, &expired].map(|own| accepts(own, own, host)), outcomes, "{host}");
    }
    assert!(!accepts(&named, &self_signed(&["a.test"], |_| {}), "a.test"));
    assert!(!accepts(&bare, &self_signed(&[], |_| {}), "localhost"));
}

#[test]
fn a_self_signed_client_is_trusted_by_naming_it() {
    let (named, other) = (self_signed(&[], |_| {}), self_signed(&[], |_| {}));
    let acceptor = requiring(Roots::from_pem(&named.chain).unwrap());
    let outcomes = [named, other].map(|own| {
        is_open(&shake_hands(&Connector::with_identity(AUTHORITY.roots(), own.identity()), "localhost", &acceptor).1)
    });
    assert_eq!(outcomes, [true, false]);
}

#[test]
fn a_version_1_certificate_and_a_key_without_its_public_half_are_served() {
    let pem = include_str!("version-1.pem");
    let acceptor = Acceptor::new(Identity::from_pem(pem, pem).unwrap()).unwrap();
    // Our client gets as far as the certificate, which it cannot verify.
    let (client, _) = shake_hands(&Connector::trusting(Roots::from_pem(pem).unwrap()), "localhost", &acceptor);
    let error = tls_error(&client).unwrap().to_string();
    assert!(error.contains("version 1; issue it again"), "{error}");
    let mismatch = Identity::from_pem(pem, AUTHORITY.issue("localhost").key).unwrap_err();
    assert!(mismatch.to_string().contains("it is not the key of"));
}

#[test]
fn a_refused_client_is_logged_with_its_address_and_the_reason() {
    let acceptor = requiring(AUTHORITY.roots());
    let stranger = Connector::with_identity(AUTHORITY.roots(), Authority::new("stranger").issue("a.test").identity());
    for (connector, reason) in [(stranger, "UnknownIssuer"), (connector(), "no certificates")] {
        let log = logged_by(|| drop(shake_hands(&connector, "localhost", &acceptor)));
        assert!(log.contains("refused a TLS client") && log.contains("127.0.0.1:") && log.contains(reason), "{log}");
    }
}

#[test]
fn a_client_whose_authority_has_left_the_file_can_neither_connect_nor_resume() {
    let (file, old, new) = (tempfile::NamedTempFile::new().unwrap(), Authority::new("old"), Authority::new("new"));
    fs::write(&file, old.pem()).unwrap();
    let acceptor = requiring(Roots::from_file(&file).unwrap());
    let [removed, added] =
        [&old, &new].map(|issuer| Connector::with_identity(AUTHORITY.roots(), issuer.issue("a.test").identity()));
    let is_resumed = |connector: &Connector| {
        Session::of(shake_hands(connector, "localhost", &acceptor).1.control()).map(|session| session.is_resumed())
    };
    assert_eq!([&removed, &added].map(is_resumed), [Some(false), None]);
    fs::write(&file, "half written").unwrap();
    acceptor.reload().unwrap_err();
    assert_eq!(is_resumed(&removed), Some(true));
    fs::write(&file, new.pem()).unwrap();
    acceptor.reload().unwrap();
    assert_eq!([&removed, &added].map(is_resumed), [None, Some(false)]);
}
