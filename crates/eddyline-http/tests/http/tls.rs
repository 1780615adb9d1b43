//! HTTP and WebSocket over TLS, on a port that they share with another protocol.

use std::cell::RefCell;
use std::rc::Rc;

use eddyline::codec::Lines;
use eddyline::handler::Detect;
use eddyline::testing::TestChannel;
use eddyline::{EventLoop, Pipeline, Server};
use eddyline_http::client::Client;
use eddyline_http::websocket::Options;
use eddyline_http::{Http, Router, is_http};
use eddyline_tls::{Acceptor, AcceptorOptions, ClientAuth, Connector, Identity, Roots, is_tls};

use crate::support::{get, post, responses, seconds, site};

pub(crate) fn both_sides() -> (Acceptor, Connector) {
    let own = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let acceptor = Acceptor::new(Identity::from_pem(own.cert.pem(), own.signing_key.serialize_pem()).unwrap()).unwrap();
    (acceptor, Connector::trusting(Roots::from_pem(own.cert.pem()).unwrap()))
}

#[test]
fn after_a_hang_up_without_close_notify_a_whole_request_is_answered_and_a_cut_one_refused() {
    let (acceptor, connector) = both_sides();
    for (request, status) in [(get("/"), 200), (post("/echo", "Content-Length: 9") + "cut", 400)] {
        let server = TestChannel::new(Http::new(site()).pipeline().on(acceptor.handler()));
        let wire = Rc::new(RefCell::new(Vec::new()));
        let heard = wire.clone();
        let secure = Pipeline::new().then(connector.handler("127.0.0.1").unwrap());
        let client = TestChannel::new(secure.spawn(async move |mut connection| {
            connection.write(request).await?;
            while let Some(bytes) = connection.read().await? {
                heard.borrow_mut().extend_from_slice(&bytes);
            }
            Ok(())
        }));
        let pass = |from: &TestChannel, to: &TestChannel| {
            let records = from.take_output();
            (!records.is_empty()).then(|| to.receive(records)).is_some()
        };
        while pass(&client, &server) | pass(&server, &client) {}
        server.end_input();
        server.advance(seconds(2));
        pass(&server, &client);
        assert_eq!(responses(&wire.borrow())[0].0, status);
    }
}

#[test]
fn http_is_recognised_by_its_whole_first_line() {
    for (bytes, verdict) in [
        ("", None),
        ("GET / HTTP/1.1", None),
        ("GET / HTTP/1.1\r\n", Some(true)),
        ("PRI * HTTP/2.0\r\n", Some(true)),
        ("GET key\r\n", Some(false)),
        ("h", Some(false)),
        (&"A".repeat(33), Some(false)),
        (&format!("GET /{}", "a".repeat(20_000)), Some(true)),
    ] {
        assert_eq!(is_http(bytes.as_bytes()), verdict, "{bytes}");
    }
}

#[test]
fn one_port_speaks_http_websocket_and_lines_with_and_without_tls() {
    let (acceptor, connector) = both_sides();
    let site = crate::websocket::site(Options::default()).get("/", |request| request.connection().secure.to_string());
    let http = Http::new(site);
    let shout = || Pipeline::new().then(Lines::new()).handle(|line, channel| channel.write(line.to_uppercase()));
    let plain = || Detect::new().when(is_http, http.clone()).otherwise(shout);
    let protocol = Detect::new().when(is_tls, acceptor.secure(plain())).otherwise(plain());

    let check = async move {
        let server = Server::bind("127.0.0.1:0").unwrap().loops(1).listen(protocol).await.unwrap();
        let (address, client) = (server.address(), Client::new().tls(connector.clone()));
        for (suffix, is_secure) in [("", false), ("s", true)] {
            let response = client.get(format!("http{suffix}://{address}/")).await.unwrap();
            assert_eq!(response.body.collect(100).await.unwrap(), is_secure.to_string());

            let mut socket = Options::default().open(client.get(format!("ws{suffix}://{address}/echo"))).await.unwrap();
            socket.write("hello").await.unwrap();
            assert_eq!(socket.read().await.unwrap().unwrap().as_text(), Some("hello"));

            let tls = || Pipeline::new().then(connector.handler("127.0.0.1").unwrap());
            let stream = if is_secure { tls() } else { Pipeline::new() };
            let mut lines = eddyline::Client::new().open(address, stream.then(Lines::new())).await.unwrap();
            lines.write("GET key").await.unwrap();
            assert_eq!(lines.read().await.unwrap().unwrap(), "GET KEY");
        }
    };
    EventLoop::new().unwrap().block_on(check).unwrap();
}

#[test]
fn a_handler_sees_the_local_address_the_server_name_and_the_clients_certificate() {
    let [server, device] =
        ["localhost", "device"].map(|name| rcgen::generate_simple_self_signed([name.into()]).unwrap());
    let [(server_identity, server_roots), (device_identity, device_roots)] = [&server, &device].map(|own| {
        let identity = Identity::from_pem(own.cert.pem(), own.signing_key.serialize_pem()).unwrap();
        (identity, Roots::from_pem(own.cert.pem()).unwrap())
    });
    let options = AcceptorOptions { client_auth: ClientAuth::Required(device_roots), ..Default::default() };
    let acceptor = Acceptor::with_options(server_identity, options).unwrap();
    let router = Router::new().get("/", |request| {
        let connection = request.connection();
        let (name, certificate) = (connection.server_name.as_deref()?, &connection.client_certificates[0][..]);
        Some(format!("{} {name} {certificate:?}", connection.local?))
    });
    let test = async move {
        let listening = Server::bind("127.0.0.1:0").unwrap().listen(acceptor.secure(Http::new(router))).await.unwrap();
        let address = listening.address().as_ip().unwrap();
        let client = Client::new().tls(Connector::with_identity(server_roots, device_identity));
        let response = client.get(format!("https://localhost:{}/", address.port())).await.unwrap();
        assert_eq!(response.read_text().await.unwrap(), format!("{address} localhost {:?}", &device.cert.der()[..]));
    };
    EventLoop::new().unwrap().block_on(test).unwrap();
}
