//! The TLS record layer, under an echo server. An input is a mode's letter, a cipher suite, a split and a script.
//!
//! - `r`: the script is sent as it is, in place of a handshake.
//! - `s`: it is a list of records, each a type, a length and a content, which are sealed with the right keys.
//! - any other: it is a list of steps for a rustls client, each an action and a number.

#![no_main]

use std::io::{Read, Write};
use std::sync::{Arc, LazyLock};

use eddyline::Pipeline;
use eddyline::testing::TestChannel;
use eddyline_fuzz::{Record, feed, split};
use eddyline_tls::rustls::crypto::cipher::{MessageEncrypter, OutboundPlainMessage};
use eddyline_tls::rustls::crypto::{CryptoProvider, aws_lc_rs};
use eddyline_tls::rustls::{
    ClientConfig, ClientConnection, ConnectionTrafficSecrets, ContentType, Error, ProtocolVersion, RootCertStore,
    SignatureAlgorithm, SupportedCipherSuite,
};
use eddyline_tls::{Acceptor, Identity};

/// The server, and a client for each cipher suite. Sessions are resumed, which saves most of a handshake's time.
static SIDES: LazyLock<(Acceptor, Vec<Arc<ClientConfig>>)> = LazyLock::new(|| {
    let own = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(own.cert.der().clone()).unwrap();
    let suites = aws_lc_rs::ALL_CIPHER_SUITES.iter();
    let clients =
        suites.filter(|suite| suite.usable_for_signature_algorithm(SignatureAlgorithm::ECDSA)).map(|&suite| {
            let (cipher_suites, kx_groups) = (vec![suite], vec![aws_lc_rs::kx_group::X25519]);
            let provider = CryptoProvider { cipher_suites, kx_groups, ..aws_lc_rs::default_provider() };
            let builder =
                ClientConfig::builder_with_provider(provider.into()).with_protocol_versions(&[suite.version()]);
            let mut config = builder.unwrap().with_root_certificates(roots.clone()).with_no_client_auth();
            config.enable_secret_extraction = true;
            Arc::new(config)
        });
    let identity = Identity::from_pem(own.cert.pem(), own.signing_key.serialize_pem()).unwrap();
    (Acceptor::new(identity).unwrap(), clients.collect())
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let &[mode, suite, seed, ref script @ ..] = input else { return };
    let ((acceptor, clients), heard) = (&*SIDES, Record::default());
    let record = heard.clone();
    let echo = Pipeline::new().handle(move |input, channel| {
        let data = input.take_all();
        record.push(data);
        channel.write(data);
    });
    let server = TestChannel::new(echo.on(acceptor.handler()));
    if mode == b'r' {
        feed(server, &split(seed, script));
        return assert!(heard.take().is_empty(), "data got through without a handshake");
    }

    let config = clients[usize::from(suite) % clients.len()].clone();
    let mut client = ClientConnection::new(config, "localhost".try_into().unwrap()).unwrap();
    client.set_buffer_limit(None);
    while client.wants_write() {
        server.receive(output(&mut client));
        deliver(&server, &mut client, &mut Vec::new()).unwrap();
    }
    let (sent, is_lawful) = if mode == b's' {
        seal_anything(client, &server, seed, script)
    } else {
        converse(client, &server, seed, script)
    };
    let heard = heard.take().concat();
    assert!(if is_lawful { heard == sent } else { sent.starts_with(&heard) }, "the application got other data");
});

/// Returns the data that the application may get, and whether it must get all of it.
fn seal_anything(client: ClientConnection, server: &TestChannel, seed: u8, mut script: &[u8]) -> (Vec<u8>, bool) {
    let suite = client.negotiated_cipher_suite().unwrap();
    let (first_number, keys) = client.dangerous_extract_secrets().unwrap().tx;
    let (mut encrypter, mut wire, mut sent, mut is_lawful) = (encrypter(suite, keys), Vec::new(), Vec::new(), true);
    let mut seal = |typ, content: &[u8], number| {
        let message = OutboundPlainMessage { typ, version: ProtocolVersion::TLSv1_2, payload: content.into() };
        encrypter.encrypt(message, number).unwrap().encode()
    };
    // This provider's encrypters insist on counting from 0.
    (0..first_number).for_each(|number| _ = seal(ContentType::Handshake, &[], number));
    for number in first_number.. {
        // TLS 1.3 takes a type of 0 for padding, and would find the type in the content.
        let Some(&[kind @ 1..=255, len]) = script.split_off(..2) else { break };
        let Some(content) = script.split_off(..usize::from(len)) else { break };
        let typ = ContentType::from(kind);
        wire.extend(seal(typ, content, number));
        match typ {
            ContentType::ApplicationData if len > 0 => sent.extend(content),
            _ => is_lawful = false,
        }
    }
    split(seed, &wire).into_iter().for_each(|piece| server.receive(piece));
    (sent, is_lawful)
}

/// Returns the data that the application may get, and whether it must get all of it.
fn converse(mut client: ClientConnection, server: &TestChannel, seed: u8, script: &[u8]) -> (Vec<u8>, bool) {
    let (mut sent, mut echoed) = (Vec::new(), Vec::new());
    for &[action, number] in script.as_chunks().0.iter().take(24) {
        if action == b'k' && client.protocol_version() == Some(ProtocolVersion::TLSv1_3) {
            client.refresh_traffic_keys().unwrap();
        }
        let data = vec![action; 1 + usize::from(number) * if action == b'l' { 130 } else { 1 }];
        client.writer().write_all(&data).unwrap();
        let mut wire = output(&mut client);
        if action == b'x' {
            // The header's version is not authenticated, so the damage is to the last record's content or tag.
            let place = wire.len() - 1 - usize::from(number) % 17;
            wire[place] ^= 1 << (seed % 8);
            server.receive(wire);
            assert!(deliver(server, &mut client, &mut echoed).is_err(), "a damaged record got no alert");
            break;
        }
        let (first, second) = wire.split_at(1 + usize::from(seed) % (wire.len() - 1));
        [first, second].into_iter().for_each(|piece| server.receive(piece));
        deliver(server, &mut client, &mut echoed).unwrap();
        sent.extend(data);
    }
    assert!(echoed == sent, "rustls read other data back");
    (sent, true)
}

fn output(client: &mut ClientConnection) -> Vec<u8> {
    let mut wire = Vec::new();
    while client.wants_write() {
        client.write_tls(&mut wire).unwrap();
    }
    wire
}

/// Gives the server's output to the client, and appends what that decrypts.
fn deliver(server: &TestChannel, client: &mut ClientConnection, data: &mut Vec<u8>) -> Result<(), Error> {
    let wire = server.take_output();
    let mut rest = wire.as_slice();
    while !rest.is_empty() {
        client.read_tls(&mut rest).unwrap();
        client.process_new_packets()?;
        _ = client.reader().read_to_end(data);
    }
    Ok(())
}

fn encrypter(suite: SupportedCipherSuite, keys: ConnectionTrafficSecrets) -> Box<dyn MessageEncrypter> {
    use ConnectionTrafficSecrets::{Aes128Gcm, Aes256Gcm, Chacha20Poly1305};

    let (Aes128Gcm { key, iv } | Aes256Gcm { key, iv } | Chacha20Poly1305 { key, iv }) = keys else { unreachable!() };
    match suite {
        SupportedCipherSuite::Tls13(suite) => suite.aead_alg.encrypter(key, iv),
        SupportedCipherSuite::Tls12(suite) => {
            let (fixed, explicit) = iv.as_ref().split_at(suite.aead_alg.key_block_shape().fixed_iv_len);
            suite.aead_alg.encrypter(key, fixed, explicit)
        }
    }
}
