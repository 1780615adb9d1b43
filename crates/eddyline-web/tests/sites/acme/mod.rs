//! Certificates by ACME, from a mock authority on a simulated network, where months pass in a moment.

mod authority;

use std::cell::OnceCell;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use eddyline::driver::simulated::{Faults, Network};
use eddyline::net::ServerHandle;
use eddyline::testing::simulated_loop;
use eddyline::{Pipeline, Server, time};
use eddyline_http::client::Client;
use eddyline_tls::rustls::pki_types::pem::PemObject;
use eddyline_tls::rustls::pki_types::{CertificateDer, UnixTime};
use eddyline_tls::rustls::time_provider::TimeProvider;
use eddyline_tls::rustls::{ClientConfig, RootCertStore, crypto};
use eddyline_tls::{Connector, Session};
use eddyline_web::{WebServer, certificate_failures};

use self::authority::{Authority, Mood, URL};
use crate::harness::Folder;

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(60 * 60);
const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const STORAGE: &str = "acme-storage/127.0.0.1_14000_directory";

struct World {
    folder: Folder,
    authority: Authority,
    /// What clients trust.
    root: CertificateDer<'static>,
    running: Option<(ServerHandle, WebServer)>,
}

fn simulate(test: impl AsyncFnOnce(World) + 'static) {
    let session = async {
        let authority = Authority::start().await;
        let root = authority.state().issuer.der().clone();
        test(World { folder: Folder::new(), authority, root, running: None }).await;
    };
    simulated_loop(&Network::new(1, Faults::default())).block_on(session).unwrap();
}

/// It serves the whole folder, storage and all, by both schemes.
fn site_file(hosts: &[&str]) -> String {
    format!(
        "listen = 80\nlisten_tls = 443\n[acme]\ndirectory = '{URL}/directory'\nemail = 'admin@a.test'\n\
         [[site]]\nhosts = {hosts:?}\ntls = 'acme'\n[[site.route]]\nfiles = '.'"
    )
}

impl World {
    /// Stops the server if it runs, and starts it.
    async fn start(&mut self, text: &str) {
        if let Some((whole, _)) = self.running.take() {
            whole.shutdown();
            whole.stopped().await;
        }
        let (config, started) = (self.folder.config(text).unwrap(), OnceCell::new());
        let whole = Server::unbound().listen_set(async |set| {
            _ = started.set(WebServer::start(config, set).await?);
            Ok(())
        });
        self.running = Some((whole.await.unwrap(), started.into_inner().unwrap()));
    }

    async fn reload(&mut self, text: &str) {
        self.running.as_mut().unwrap().1.reload(self.folder.config(text).unwrap()).await.unwrap();
    }

    /// What the server presents for `host`, if a client accepts it at the simulated time.
    async fn certificate(&self, host: &str) -> Option<CertificateDer<'static>> {
        let mut roots = RootCertStore::empty();
        roots.add(self.root.clone()).unwrap();
        let provider = Arc::new(crypto::aws_lc_rs::default_provider());
        let config = ClientConfig::builder_with_details(provider, Arc::new(SimulatedTime));
        let config = config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
        let tls = Connector::from_rustls(config.with_no_client_auth()).handler(host).unwrap();
        let connection = eddyline::Client::new().open("127.0.0.1:443", Pipeline::new().then(tls)).await.ok()?;
        Some(Session::established(&connection).await.ok()?.peer_certificates()[0].clone())
    }

    fn stored(&self, name: &str) -> PathBuf {
        self.folder.path(STORAGE).join(name)
    }

    fn order_count(&self) -> usize {
        self.authority.state().orders.len()
    }
}

#[derive(Debug)]
struct SimulatedTime;

impl TimeProvider for SimulatedTime {
    fn current_time(&self) -> Option<UnixTime> {
        time::system_now().duration_since(UNIX_EPOCH).ok().map(UnixTime::since_unix_epoch)
    }
}

async fn plain_status(target: &str) -> u16 {
    Client::new().get(format!("http://127.0.0.1:80{target}")).header("host", "a.test").await.unwrap().status.as_u16()
}

#[test]
fn each_host_gets_a_certificate_that_is_stored_for_this_user_alone() {
    simulate(async |mut world| {
        let text = site_file(&["a.test", "B.test"]);
        world.start(&text).await;
        time::sleep(MINUTE).await;
        assert!(world.certificate("a.test").await.unwrap() != world.certificate("b.test").await.unwrap());
        assert_eq!((world.order_count(), world.authority.state().account_keys.len()), (2, 1));
        assert_eq!(world.authority.state().contact, serde_json::json!(["mailto:admin@a.test"]));

        let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
        let mut files = Vec::from_iter(fs::read_dir(world.stored("")).unwrap().map(|entry| entry.unwrap().path()));
        files.sort();
        assert_eq!(files, ["a.test.pem", "account.key", "b.test.pem"].map(|name| world.stored(name)));
        assert!(files.iter().all(|file| mode(file) == 0o600));
        assert_eq!([mode(&world.folder.path("acme-storage")), mode(&world.stored(""))], [0o700; 2]);
        assert_eq!(plain_status("/.well-known/acme-challenge/token0").await, 308, "a finished challenge is withdrawn");
    });
}

#[test]
fn the_storage_is_not_served_though_it_is_made_after_the_start() {
    simulate(async |mut world| {
        world.start(&site_file(&["a.test"]).replace("tls = 'acme'", "tls = 'acme'\nredirect_to_https = false")).await;
        time::sleep(MINUTE).await;
        assert!(world.stored("a.test.pem").exists());
        assert_eq!(plain_status(&format!("/{STORAGE}/a.test.pem")).await, 404);
        assert_eq!(plain_status("/www/index.html").await, 200);
    });
}

#[test]
fn a_restart_or_a_reload_orders_only_what_is_new() {
    simulate(async |mut world| {
        let (one, two) = (site_file(&["a.test"]), site_file(&["a.test", "b.test"]));
        world.start(&one).await;
        for _ in 0..20 {
            time::sleep(SECOND / 2).await;
            world.reload(&one).await;
        }
        let first = world.certificate("a.test").await.expect("reloads do not disturb an order");
        world.authority.state().mood = Mood::Down;
        let requests = world.authority.state().directory_requests;
        world.start(&one).await;
        assert_eq!(world.certificate("a.test").await.as_ref(), Some(&first));
        time::sleep(DAY).await;
        assert_eq!(world.authority.state().directory_requests, requests);

        world.authority.state().mood = Mood::Willing;
        world.reload(&two).await;
        assert_eq!(world.certificate("a.test").await.as_ref(), Some(&first));
        time::sleep(MINUTE).await;
        let second = world.certificate("b.test").await.unwrap();
        world.reload(&one).await;
        assert_eq!(world.certificate("b.test").await, None);
        world.reload(&two).await;
        assert_eq!(world.certificate("b.test").await, Some(second));
        world.reload(&one).await;
        time::sleep(61 * DAY).await;
        assert_eq!(["a.test", "b.test"].map(|host| world.authority.orders_for(host).len()), [2, 1]);
        assert_eq!(world.authority.state().account_keys.len(), 1);
    });
}

#[test]
fn renewal_starts_a_month_early_and_the_old_certificate_is_served_until_it_succeeds() {
    simulate(async |mut world| {
        world.start(&site_file(&["a.test"])).await;
        time::sleep(60 * DAY - HOUR).await;
        let old = world.certificate("a.test").await.unwrap();
        assert_eq!(world.order_count(), 1);

        world.authority.state().mood = Mood::Failing("a.test");
        time::sleep(DAY).await;
        assert_eq!(world.certificate("a.test").await.as_ref(), Some(&old));
        let minutes = world.authority.orders_for("a.test").into_iter().map(|time| time.as_secs() / 60);
        let renewals = Vec::from_iter(minutes.skip(1).map(|minute| minute - 60 * 24 * 60));
        assert_eq!(renewals, [0, 0, 1, 5, 21, 85, 341, 701, 1061]);

        world.authority.state().mood = Mood::Willing;
        time::sleep(6 * HOUR).await;
        assert!(world.certificate("a.test").await.unwrap() != old);
        assert!(!world.stored("a.test.retry").exists());
    });
}

#[test]
fn a_failure_to_renew_is_listed_until_the_renewal_succeeds() {
    simulate(async |mut world| {
        // The list is the whole process's, so no other test has this host.
        let is_listed = || certificate_failures().iter().any(|failure| failure.host == "listed.test");
        world.start(&site_file(&["listed.test"])).await;
        time::sleep(60 * DAY - HOUR).await;
        assert!(!is_listed());
        for (mood, expected) in [(Mood::Failing("listed.test"), true), (Mood::Willing, false)] {
            world.authority.state().mood = mood;
            time::sleep(DAY).await;
            assert_eq!(is_listed(), expected);
        }
    });
}

#[test]
fn a_failing_host_holds_up_no_other_and_keeps_its_back_off_over_restarts() {
    simulate(async |mut world| {
        let text = site_file(&["a.test", "b.test"]);
        world.authority.state().mood = Mood::Failing("a.test");
        for _ in 0..60 {
            world.start(&text).await;
            time::sleep(MINUTE).await;
        }
        assert_eq!(["a.test", "b.test"].map(|host| world.authority.orders_for(host).len()), [5, 1]);
        assert!(world.certificate("b.test").await.is_some());

        world.authority.state().mood = Mood::Willing;
        fs::remove_file(world.stored("a.test.retry")).unwrap();
        world.reload(&text).await;
        time::sleep(10 * SECOND).await;
        assert!(world.certificate("a.test").await.is_some());
    });
}

#[test]
fn an_authority_that_is_down_is_asked_ever_more_rarely_for_all_hosts_together() {
    simulate(async |mut world| {
        let hosts = Vec::from_iter((0..12).map(|number| format!("h{number}.test")));
        world.authority.state().mood = Mood::Down;
        world.start(&site_file(&Vec::from_iter(hosts.iter().map(String::as_str)))).await;
        time::sleep(HOUR).await;
        assert_eq!(world.authority.state().directory_requests, 15);
        world.authority.state().mood = Mood::Willing;
        time::sleep(11 * MINUTE).await;
        assert!(world.certificate("h11.test").await.is_some());
        assert_eq!(world.order_count(), hosts.len());
    });
}

#[test]
fn a_rate_limit_is_waited_out() {
    simulate(async |mut world| {
        world.authority.state().mood = Mood::Limiting(3 * HOUR);
        world.start(&site_file(&["a.test"])).await;
        time::sleep(MINUTE).await;
        world.authority.state().mood = Mood::Willing;
        time::sleep(4 * HOUR).await;
        assert_eq!(
            Vec::from_iter(world.authority.orders_for("a.test").iter().map(|it| (it.as_secs() + 5) / 60)),
            [0, 180]
        );
    });
}

#[test]
fn certificates_that_arrive_already_due_are_not_ordered_in_a_loop() {
    simulate(async |mut world| {
        world.authority.state().lag = 80 * DAY;
        world.start(&site_file(&["a.test"])).await;
        time::sleep(HOUR).await;
        assert!(world.certificate("a.test").await.is_some());
        assert_eq!(world.order_count(), 5);
    });
}

#[test]
fn a_certificate_that_cannot_be_stored_is_served_and_stored_later() {
    simulate(async |mut world| {
        world.start(&site_file(&["a.test"])).await;
        time::sleep(SECOND).await;
        fs::create_dir(world.stored("a.test.pem")).unwrap();
        time::sleep(DAY).await;
        let served = world.certificate("a.test").await.unwrap();
        fs::remove_dir(world.stored("a.test.pem")).unwrap();
        time::sleep(2 * MINUTE).await;
        assert_eq!(CertificateDer::from_pem_file(world.stored("a.test.pem")).unwrap(), served);
        assert_eq!((world.order_count(), fs::read_dir(world.stored("")).unwrap().count()), (1, 2));
    });
}

#[test]
fn a_damaged_certificate_is_replaced_and_a_damaged_account_key_is_left_alone() {
    simulate(async |mut world| {
        for name in ["a.test.pem", "a.test.retry", "account.key"] {
            world.folder.write(&format!("{STORAGE}/{name}"), "?");
        }
        world.start(&site_file(&["a.test"])).await;
        time::sleep(HOUR).await;
        assert_eq!((world.order_count(), fs::read(world.stored("account.key")).unwrap()), (0, b"?".into()));
        fs::remove_file(world.stored("account.key")).unwrap();
        time::sleep(11 * MINUTE).await;
        assert!(world.certificate("a.test").await.is_some());
    });
}

/// `stored-by-0.2` is a sample of the stored format, which every release must go on opening. Never change it. Its keys
/// protect nothing, its certificate dates from the simulation's first day, and the next order for
/// `b.test` is due two hours after the start.
#[test]
fn the_storage_of_release_0_2_is_opened() {
    simulate(async |mut world| {
        let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/sites/acme/stored-by-0.2");
        for name in ["account.key", "a.test.pem", "b.test.retry"].map(|name| format!("{STORAGE}/{name}")) {
            world.folder.write(&name, fs::read(sample.join(&name)).unwrap());
        }
        world.root = CertificateDer::from_pem_file(sample.join("root.pem")).unwrap();
        world.start(&site_file(&["a.test", "b.test"])).await;
        time::sleep(HOUR).await;
        assert!(world.certificate("a.test").await.is_some());
        assert_eq!(world.order_count(), 0);
        time::sleep(2 * HOUR).await;
        assert_eq!(["a.test", "b.test"].map(|host| world.authority.orders_for(host).len()), [0, 1]);
        let key = world.authority.state().account_keys.pop_first().unwrap();
        assert!(key.contains("PyG9mkf7Tu68a3mTs_ZPqM3DPiPsitlJfZUOrWvVztQ"), "{key}");
    });
}

#[test]
fn what_acme_cannot_do_is_refused_with_the_cure() {
    let (folder, good) = (Folder::new(), site_file(&["a.test"]));
    assert_eq!(folder.check(&good), Ok(()));
    assert!(!folder.path("acme-storage").exists(), "a check writes nothing");
    for (old, new, key, cure) in [
        ("listen = 80\n", "", "site.tls", "add `listen"),
        ("\"a.test\"]", "'*.a.test']", "site.tls", "list each name"),
        ("\"a.test\"]", "'192.0.2.1']", "site.tls", "list only names"),
        ("hosts = [\"a.test\"]", "", "site.tls", "list its names"),
        ("http://127.0.0.1:14000", "http://ca.test", "acme.directory", "https URL"),
        ("admin@a.test", "Admin <admin@a.test>", "acme.email", "one address"),
        ("[acme]", "[acme]\nstorage = 'no/such'", "acme.storage", "create it"),
        ("[acme]", "[acme]\nstorage = 'www/index.html'", "acme.storage", "name a folder"),
        // Not even root can make a file there.
        ("[acme]", "[acme]\nstorage = '/proc/acme'", "acme.storage", "cannot write in"),
        ("[acme]", "[acme]\nroots = 'gone.pem'", "acme.roots", "gone.pem"),
        ("email", "mail", "acme.mail", "`email`"),
    ] {
        let error = folder.check(good.replace(old, new)).unwrap_err();
        assert!(error.contains(&format!("`{key}`")) && error.contains(cure), "{error}");
    }
}

#[test]
fn a_directory_with_malformed_urls_is_asked_again() {
    simulate(async |mut world| {
        world.authority.state().mood = Mood::Garbled;
        world.start(&site_file(&["a.test"])).await;
        time::sleep(MINUTE).await;
        world.authority.state().mood = Mood::Willing;
        time::sleep(10 * MINUTE).await;
        assert!(world.certificate("a.test").await.is_some());
    });
}
