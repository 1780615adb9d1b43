//! The handler in memory: any split, both versions, closing, and peers that misbehave.

use std::cell::RefCell;
use std::io::Write;
use std::rc::Rc;
use std::time::Duration;

use super::provider::cipher_suite::{TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, TLS13_AES_128_GCM_SHA256};
use eddyline::codec::Lines;
use eddyline::testing::TestChannel;
use eddyline::{Bytes, Error, Event, Pipeline};
use eddyline_tls::{Acceptor, Connector, Session, TlsError};
use rustls::crypto::CipherSuiteCommon;
use rustls::crypto::cipher::{InboundOpaqueMessage, OutboundPlainMessage};
use rustls::{
    AlertDescription, ConnectionTrafficSecrets, ContentType, ProtocolVersion, SupportedCipherSuite, Tls12CipherSuite,
    Tls13CipherSuite,
};

use super::peer::{Pair, acceptor, client, client_config, connector, join, server_config, suites, tls_error};
use crate::support::{echo, pattern, shout};

fn unconnected(pipeline: Pipeline) -> Pair {
    Pair::unconnected(client(client_config(&suites()), "localhost"), pipeline)
}

fn greeter() -> Pipeline {
    Pipeline::new().spawn(async |connection| connection.write("secret").await)
}

#[test]
fn every_cipher_suite_of_both_versions_carries_data_of_any_size() {
    assert_eq!(suites().len(), 6);
    for suite in suites() {
        let mut pair =
            Pair::with(client(client_config(&[suite]), "localhost"), echo().on(acceptor().handler())).unwrap();
        assert_eq!(Session::of(pair.channel.control()).unwrap().cipher_suite(), suite);
        for len in [1, 4096, 8192, 16_383, 16_384, 16_385, 200_000] {
            assert!(pair.ask(pattern(len)) == pattern(len), "{suite:?}, {len} bytes");
        }
    }
}

#[test]
fn a_handshake_and_data_work_a_byte_at_a_time_and_in_tiny_records() {
    for suite in [TLS13_AES_128_GCM_SHA256, TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256] {
        let mut config = client_config(&[suite]);
        config.max_fragment_size = Some(32);
        let mut pair = Pair::unconnected(client(config, "localhost"), shout().on(acceptor().handler()));
        pair.client.writer().write_all(b"a line that is longer than one of these records\n").unwrap();
        for _ in 0..3 {
            pair.seal("").iter().for_each(|&byte| pair.channel.receive([byte]));
            pair.read_output().unwrap();
        }
        assert_eq!(pair.received, b"A LINE THAT IS LONGER THAN ONE OF THESE RECORDS\n");
    }
}

#[test]
fn the_replies_of_one_turn_share_a_record() {
    let mut pair = Pair::new(shout());
    let records = pair.seal("a\n".repeat(100));
    pair.channel.receive(records);
    assert_eq!(pair.channel.take_output().len(), 200 + 22);
}

#[test]
fn records_behind_a_pause_are_read_when_it_ends() {
    let slow = Pipeline::new().then(Lines::new()).spawn(async |mut connection| {
        while let Some(line) = connection.read().await? {
            eddyline::time::sleep(Duration::from_secs(1)).await;
            connection.write(line).await?;
        }
        Ok(())
    });
    let mut pair = Pair::new(slow);
    let records = [pair.seal("a\nb\n"), pair.seal("c\n")].concat();
    pair.channel.receive(records);
    pair.client.send_close_notify();
    pair.exchange().unwrap();
    pair.channel.advance(Duration::from_secs(4));
    pair.exchange().unwrap();
    assert_eq!((pair.received.as_slice(), pair.saw_close_notify), (&b"a\nb\nc\n"[..], true));
}

#[test]
fn what_is_written_and_closed_before_the_handshake_arrives_with_a_close_notify() {
    let pair = Pair::new(greeter());
    assert_eq!((pair.received.as_slice(), pair.saw_close_notify), (&b"secret"[..], true));
    assert!(pair.channel.output_has_ended());
}

#[test]
fn a_close_notify_that_the_peer_never_takes_ends_in_a_timeout() {
    let mut pair = Pair::new(echo());
    pair.channel.set_window(Some(0));
    pair.client.send_close_notify();
    pair.exchange().unwrap();
    assert!(!pair.channel.output_has_ended());
    pair.channel.advance(Duration::from_secs(61));
    assert!(matches!(pair.channel.control().error(), Some(Error::Stalled(_))));
}

#[test]
fn a_bare_end_is_truncation_unless_a_codec_saw_whole_messages() {
    let end_after = |plain: Pipeline, data: &str| {
        let mut pair = Pair::new(plain);
        pair.ask(data);
        pair.channel.end_input();
        pair.channel.control().error()
    };
    let frames = || Pipeline::new().then(eddyline::codec::FixedSize::new(4)).handle(|_, _| {});
    assert_eq!(TlsError::of(&end_after(echo(), "half").unwrap()), Some(&TlsError::Truncated));
    assert!(end_after(frames(), "full").is_none());
    assert_eq!(TlsError::of(&end_after(frames(), "full+").unwrap()), Some(&TlsError::Truncated));
}

#[test]
fn a_line_that_a_bare_end_cuts_short_is_not_delivered() {
    let mut pair = Pair::new(shout());
    pair.ask("pay 10");
    pair.channel.end_input();
    _ = pair.exchange();
    assert_eq!(pair.received, b"");
    assert!(pair.channel.control().error().is_some());
}

#[test]
fn a_close_notify_ends_the_input_cleanly_and_replies_still_leave() {
    let mut pair = Pair::new(echo());
    pair.client.writer().write_all(b"last").unwrap();
    pair.client.send_close_notify();
    pair.exchange().unwrap();
    pair.channel.end_input();
    assert_eq!((pair.received.as_slice(), pair.saw_close_notify), (&b"last"[..], true));
    assert!(pair.channel.control().is_closed() && pair.channel.control().error().is_none());
}

#[test]
fn a_changed_repeated_or_missing_record_is_refused_with_an_alert() {
    for suite in [TLS13_AES_128_GCM_SHA256, TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256] {
        for fault in 0..3 {
            let pipeline = echo().on(acceptor().handler());
            let mut pair = Pair::with(client(client_config(&[suite]), "localhost"), pipeline).unwrap();
            let (first, mut second, third) = (pair.seal("1"), pair.seal("2"), pair.seal("3"));
            second[6] ^= 1;
            pair.channel.receive([&first[..], [&second, &first, &third][fault]].concat());
            assert_eq!(pair.read_output(), Err(rustls::Error::AlertReceived(AlertDescription::BadRecordMac)));
            assert_eq!(tls_error(&pair.channel), Some(rustls::Error::DecryptError.into()));
        }
    }
}

#[test]
fn a_plain_alert_cannot_end_an_encrypted_stream() {
    let pair = Pair::new(shout());
    pair.channel.receive([21, 3, 3, 0, 2, 1, 0]);
    assert!(matches!(tls_error(&pair.channel), Some(TlsError::Unexpected(_))));
}

#[test]
fn another_protocol_and_an_oversized_record_are_refused_at_once() {
    for (bytes, error) in
        [(&b"G"[..], TlsError::NotTls), (&[22, 3, 1, 0xff, 0xff], rustls::Error::PeerSentOversizedRecord.into())]
    {
        let channel = TestChannel::new(echo().on(acceptor().handler()));
        channel.receive(bytes);
        assert_eq!(tls_error(&channel), Some(error));
        assert!(channel.output_has_ended());
    }
}

#[test]
fn a_trickling_handshake_ends_at_its_deadline_and_a_finished_one_does_not() {
    let mut trickling = unconnected(greeter().on(acceptor().handler()));
    for byte in &trickling.seal("")[..10] {
        assert_eq!(tls_error(&trickling.channel), None);
        trickling.channel.receive([*byte]);
        trickling.channel.advance(Duration::from_millis(1001));
    }
    assert_eq!(tls_error(&trickling.channel), Some(TlsError::HandshakeTimedOut(Duration::from_secs(10))));
    assert!(trickling.channel.control().is_closed() && trickling.channel.take_output().is_empty());

    let mut finished = Pair::new(echo());
    finished.channel.advance(Duration::from_secs(3600));
    assert_eq!(finished.ask("alive"), b"alive");
}

#[test]
fn a_shutdown_does_not_wait_for_a_handshake_that_has_not_begun() {
    let channel = TestChannel::new(echo().on(acceptor().handler()));
    channel.on_loop(|| channel.control().fire_event(Event::Shutdown));
    assert!(channel.output_has_ended());
}

#[test]
fn output_that_a_failed_handshake_strands_is_reported_as_lost() {
    let outcome = Rc::new(RefCell::new(None));
    let report = outcome.clone();
    let client = TestChannel::new(Pipeline::new().then(connector().handler("wrong.test").unwrap()).spawn(
        async move |connection| {
            connection.write("secret").await?;
            report.replace(Some(connection.flushed().await));
            Ok(())
        },
    ));
    let server = TestChannel::new(echo().on(acceptor().handler()));
    join(&client, &server);
    assert!(outcome.take().unwrap().unwrap_err().to_string().contains("wrong.test"));
    assert_eq!(tls_error(&server), Some(rustls::Error::AlertReceived(AlertDescription::BadCertificate).into()));
}

#[test]
fn keys_change_when_the_peer_asks_but_not_without_end() {
    let mut pair = Pair::new(echo());
    for _ in 0..40 {
        pair.client.refresh_traffic_keys().unwrap();
        assert_eq!(pair.ask("data"), b"data");
    }
    pair.client.refresh_traffic_keys().unwrap();
    let records = pair.seal("data");
    pair.channel.receive(records);
    assert_eq!(pair.channel.take_output().len(), (5 + 22) + (4 + 22), "a key update goes before the data");

    let mut pair = Pair::new(echo());
    (0..32).for_each(|_| pair.client.refresh_traffic_keys().unwrap());
    assert_eq!(pair.ask("data"), b"data");
    (0..33).for_each(|_| pair.client.refresh_traffic_keys().unwrap());
    assert_eq!(pair.exchange(), Err(rustls::Error::AlertReceived(AlertDescription::UnexpectedMessage)));
}

/// The alert with which a TLS 1.3 server answers records that are well sealed and hold anything at all.
fn alert_for(records: &[(ContentType, &[u8])]) -> AlertDescription {
    let mut config = client_config(&[TLS13_AES_128_GCM_SHA256]);
    config.enable_secret_extraction = true;
    let Pair { client, channel, .. } =
        Pair::with(client(config, "localhost"), echo().on(acceptor().handler())).unwrap();
    let secrets = client.dangerous_extract_secrets().unwrap();
    let [(next_out, key_out, iv_out), (next_in, key_in, iv_in)] = [secrets.tx, secrets.rx].map(|(next, keys)| {
        let ConnectionTrafficSecrets::Aes128Gcm { key, iv } = keys else { panic!("another cipher") };
        (next, key, iv)
    });
    let (cipher, version) = (TLS13_AES_128_GCM_SHA256.tls13().unwrap().aead_alg, ProtocolVersion::TLSv1_2);
    let mut encrypter = cipher.encrypter(key_out, iv_out);
    for (number, &(typ, content)) in (next_out..).zip(records) {
        let message = OutboundPlainMessage { typ, version, payload: content.into() };
        channel.receive(encrypter.encrypt(message, number).unwrap().encode());
    }
    let mut output = channel.take_output();
    let sealed = InboundOpaqueMessage::new(ContentType::ApplicationData, version, &mut output[5..]);
    let alert = cipher.decrypter(key_in, iv_in).decrypt(sealed, next_in).unwrap();
    assert_eq!((alert.typ, alert.payload[0]), (ContentType::Alert, 2));
    alert.payload[1].into()
}

#[test]
fn each_breach_of_the_record_rules_gets_the_alert_that_the_standard_names() {
    use AlertDescription::{DecodeError, IllegalParameter, RecordOverflow, UnexpectedMessage};
    use ContentType::{Alert, ApplicationData, ChangeCipherSpec, Handshake};

    assert_eq!(alert_for(&[(Handshake, &[24, 0, 0, 1, 2])]), IllegalParameter);
    assert_eq!(alert_for(&[(Handshake, &[24, 0, 0, 2, 0, 0])]), DecodeError);
    assert_eq!(alert_for(&[(Alert, &[1, 0, 0])]), DecodeError);
    assert_eq!(alert_for(&[(ApplicationData, &[1; 16_385])]), RecordOverflow);
    assert_eq!(alert_for(&[(Handshake, &[24, 0, 0, 1, 0, 24])]), UnexpectedMessage);
    assert_eq!(alert_for(&[(Handshake, &[24, 0]), (ApplicationData, b"between")]), UnexpectedMessage);
    assert_eq!(alert_for(&[(Handshake, &[4, 0, 0, 0])]), UnexpectedMessage);
    for typ in [Handshake, Alert, ChangeCipherSpec] {
        assert_eq!(alert_for(&[(typ, &[])]), UnexpectedMessage);
    }
}

/// A pair whose server may seal eight records with one key.
fn with_short_lived_keys(suite: SupportedCipherSuite) -> Pair {
    let limit = |common: &CipherSuiteCommon| CipherSuiteCommon { confidentiality_limit: 8, ..*common };
    let limited = match suite {
        SupportedCipherSuite::Tls13(suite) => {
            (&*Box::leak(Box::new(Tls13CipherSuite { common: limit(&suite.common), ..*suite }))).into()
        }
        SupportedCipherSuite::Tls12(suite) => {
            (&*Box::leak(Box::new(Tls12CipherSuite { common: limit(&suite.common), ..*suite }))).into()
        }
    };
    let acceptor = Acceptor::from_rustls(server_config(&[limited]));
    Pair::with(client(client_config(&[suite]), "localhost"), echo().on(acceptor.handler())).unwrap()
}

#[test]
fn no_key_seals_more_records_than_its_suite_allows() {
    let mut pair = with_short_lived_keys(TLS13_AES_128_GCM_SHA256);
    assert!(pair.ask(pattern(1 << 20)) == pattern(1 << 20));
    let mut sent = 0;
    for _ in 0..60 {
        let record = pair.seal("x");
        pair.channel.receive(record);
        sent += pair.channel.take_output().len();
    }
    assert_eq!(sent, 60 * (1 + 22) + 10 * (5 + 22), "a key update follows every six records");

    let mut pair = with_short_lived_keys(TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256);
    assert!(pair.ask(pattern(1 << 20)).len() < 8 << 14);
    assert_eq!(tls_error(&pair.channel), Some(TlsError::KeysExhausted));
}

#[test]
fn a_long_stream_survives_key_updates_from_both_sides_at_any_split() {
    for suite in suites().into_iter().filter(|suite| suite.tls13().is_some()) {
        let (mut pair, mut random) = (with_short_lived_keys(suite), fastrand::Rng::with_seed(1));
        let (stream, mut sent) = (pattern(2 << 20), 0);
        while sent < stream.len() {
            if random.u8(..4) == 0 {
                pair.client.refresh_traffic_keys().unwrap();
            }
            let max_len = 1 << random.u8(..16);
            let len = random.usize(1..=max_len).min(stream.len() - sent);
            let records = pair.seal(&stream[sent..sent + len]);
            let (first, second) = records.split_at(random.usize(1..records.len()));
            [first, second].into_iter().for_each(|piece| pair.channel.receive(piece));
            pair.exchange().unwrap();
            sent += len;
        }
        assert!(pair.received == stream, "{suite:?}");
    }
}

#[test]
fn our_own_client_and_server_agree_over_many_records_of_every_suite() {
    for suite in suites() {
        let heard = Rc::new(RefCell::new(Vec::<u8>::new()));
        let collected = heard.clone();
        let collect = Pipeline::new().handle(move |input, _| collected.borrow_mut().extend(input.take_all()));
        let connector = Connector::from_rustls(client_config(&[suite]));
        let client = TestChannel::new(collect.on(connector.handler("localhost").unwrap()));
        let greet = Pipeline::new().spawn(async |connection| connection.write(Bytes::from(pattern(1 << 20))).await);
        join(&client, &TestChannel::new(greet.on(acceptor().handler())));
        assert!(*heard.borrow() == pattern(1 << 20), "{suite:?}");
    }
}

#[test]
fn large_bytes_are_sealed_only_as_the_peer_takes_them() {
    let body = Bytes::from(pattern(4 << 20));
    let reply = body.clone();
    let mut pair = Pair::new(Pipeline::new().handle(move |input, channel| {
        channel.write(input.take_all());
        channel.write(reply.clone());
        channel.write(pattern(9000).as_slice());
    }));
    pair.channel.set_window(Some(0));
    assert_eq!(pair.ask("head"), b"");
    // Sealing adds 22 bytes a record, so the backlog tells how many have been sealed.
    let records = (pair.channel.control().backlog() - (4 + (4 << 20) + 9000)) / 22;
    assert!((1..=13).contains(&records) && !pair.channel.control().is_writable(), "{records}");
    pair.channel.set_window(None);
    assert!(pair.ask("") == [b"head", &body[..], &pattern(9000)].concat());
    assert!(pair.channel.control().is_writable());
}

fn starttls() -> Pipeline {
    let acceptor = acceptor();
    Pipeline::new().then(Lines::new()).handle(move |line, channel| {
        channel.write(format!("{line} {}", Session::of(channel).is_some()));
        if line == "STARTTLS" {
            channel.insert_first(acceptor.handler());
        }
    })
}

#[test]
fn starttls_takes_over_at_the_very_next_byte() {
    let mut pair = unconnected(starttls());
    let hello = pair.seal("");
    pair.channel.receive([b"STARTTLS\n", &hello[..20]].concat());
    assert_eq!(pair.channel.take_output(), b"STARTTLS false\n");
    pair.channel.receive(&hello[20..]);
    assert_eq!(pair.ask("MAIL\n"), b"MAIL true\n");
}

#[test]
fn a_plain_command_behind_starttls_is_never_run() {
    let channel = TestChannel::new(starttls());
    channel.receive("STARTTLS\nMAIL\n");
    assert_eq!(channel.take_output(), b"STARTTLS false\n");
    assert_eq!(tls_error(&channel), Some(TlsError::NotTls));
}

#[test]
fn a_client_resumes_with_tickets_that_came_in_pieces() {
    for suite in [TLS13_AES_128_GCM_SHA256, TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256] {
        let mut config = server_config(&[suite]);
        config.max_fragment_size = Some(32);
        let (acceptor, connector) = (Acceptor::from_rustls(config), Connector::from_rustls(client_config(&[suite])));
        let resumed = [(); 2].map(|()| {
            let client = TestChannel::new(echo().on(connector.handler("localhost").unwrap()));
            join(&client, &TestChannel::new(echo().on(acceptor.handler())));
            Session::of(client.control()).unwrap().is_resumed()
        });
        assert_eq!(resumed, [false, true]);
    }
}
