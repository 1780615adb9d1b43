//! A file of users and hashed passwords, as Apache's `htpasswd` writes it.
//!
//! Hashing is slow on purpose, so it runs on a stage, and each user's right password is remembered as a keyed digest.
//! The file is read again when it is needed and a second has passed, so a change needs no reload.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex, OnceLock};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use aws_lc_rs::{hmac, rand};
use eddyline::stage::{self, Admission, Closures};
use eddyline::sync::lock;
use eddyline::{fs, time, while_doing};
use eddyline_http::Result;

use super::password_hash::PasswordHash;

const REREAD_AFTER: Duration = Duration::from_secs(1);

/// It has half of the CPUs, so that guessing at passwords cannot starve the loops.
static HASHING: LazyLock<Closures> = LazyLock::new(|| {
    let threads = std::thread::available_parallelism().map_or(1, |cpus| cpus.get().div_ceil(2));
    stage::request("passwords")
        .admission(Admission::PredictedWait(Duration::from_secs(5)))
        .threads(1..=threads)
        .closures()
});

static DIGEST_KEY: LazyLock<hmac::Key> = LazyLock::new(|| {
    hmac::Key::generate(hmac::HMAC_SHA256, &rand::SystemRandom::new()).expect("the system has random bytes")
});

pub(crate) struct PasswordFile {
    path: PathBuf,
    latest: ArcSwap<Reading>,
    /// Held while the file is read, so that requests that wait together read it once.
    rereading: Mutex<()>,
}

struct Reading {
    /// `None` once it has been made to expire.
    time: Option<Instant>,
    users: Arc<Users>,
}

struct Users {
    text: Vec<u8>,
    by_name: HashMap<Vec<u8>, Arc<User>>,
}

struct User {
    hash: PasswordHash,
    right_password: OnceLock<hmac::Tag>,
}

impl PasswordFile {
    /// Reads the file with blocking calls. Any line that cannot be used is an error.
    pub(crate) fn open(path: PathBuf) -> io::Result<Self> {
        LazyLock::force(&DIGEST_KEY);
        let (users, mistakes) = Users::parse(read(&path)?);
        if let Some(mistake) = mistakes.first() {
            return Err(io::Error::new(io::ErrorKind::InvalidData, format!("{}:{mistake}", path.display())));
        }
        let latest = ArcSwap::from_pointee(Reading { time: Some(Instant::now()), users: Arc::new(users) });
        Ok(Self { path, latest, rereading: Mutex::new(()) })
    }

    /// Has the file read again before the next password is accepted.
    pub(crate) fn expire(&self) {
        let _rereading = lock(&self.rereading);
        self.latest.store(Arc::new(Reading { time: None, users: self.latest.load().users.clone() }));
    }

    pub(super) fn remembers(&self, user: &[u8], password: &[u8]) -> bool {
        let reading = self.latest.load();
        reading.is_fresh(time::recent()) && reading.users.by_name.get(user).is_some_and(|user| user.remembers(password))
    }

    pub(super) async fn verify(self: &Arc<Self>, user: &[u8], password: &[u8]) -> Result<bool> {
        if !self.latest.load().is_fresh(time::recent()) {
            let file = self.clone();
            fs::run_blocking(move || file.reread()).await??;
        }
        let users = self.latest.load().users.clone();
        let (known, password) = (users.by_name.get(user).cloned(), password.to_vec());
        if known.as_ref().is_some_and(|user| user.remembers(&password)) {
            return Ok(true);
        }
        let check = move || match known {
            Some(user) => user.verify(&password),
            None => {
                // An unknown name takes as long as a known one, so that the time does not tell who the users are.
                std::hint::black_box(users.by_name.values().next().map(|other| other.hash.matches(&password)));
                false
            }
        };
        Ok(HASHING.run(check).reply_only().await?)
    }

    /// A line that has become unusable shuts out its own user only.
    fn reread(&self) -> io::Result<()> {
        let _rereading = lock(&self.rereading);
        let (last, time) = (self.latest.load_full(), Instant::now());
        if last.is_fresh(time) {
            return Ok(());
        }
        let (text, mut users) = (read(&self.path)?, last.users.clone());
        if text != users.text {
            let (changed, mistakes) = Users::parse(text);
            mistakes.first().inspect(|mistake| tracing::warn!("{}:{mistake}", self.path.display()));
            users = Arc::new(changed);
        }
        self.latest.store(Arc::new(Reading { time: Some(time), users }));
        Ok(())
    }
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    std::fs::read(path).map_err(|error| while_doing(format_args!("read the passwords in {path:?}"), error))
}

impl Reading {
    fn is_fresh(&self, now: Instant) -> bool {
        self.time.is_some_and(|time| now.saturating_duration_since(time) < REREAD_AFTER)
    }
}

impl Users {
    /// Also returns the lines that were left out, each as its number and what is wrong.
    fn parse(text: Vec<u8>) -> (Self, Vec<String>) {
        let (mut by_name, mut mistakes) = (HashMap::new(), Vec::new());
        let lines = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text).split(|&byte| byte == b'\n');
        for (line, number) in lines.map(<[u8]>::trim_ascii).zip(1..) {
            if line.is_empty() || line.starts_with(b"#") {
                continue;
            }
            // A third field is a comment.
            let mut fields = line.split(|&byte| byte == b':');
            let (name, hash) = (fields.next().unwrap_or_default(), fields.next().unwrap_or_default());
            match PasswordHash::parse(&String::from_utf8_lossy(hash)) {
                // As in Apache and nginx, a user's first line counts.
                Some(hash) => {
                    by_name.entry(name.to_vec()).or_insert(Arc::new(User { hash, right_password: OnceLock::new() }));
                }
                None => mistakes.push(format!(
                    "{number}: this is not a name and a password hashed with bcrypt, MD5 or SHA; set the password \
                     again with `htpasswd -B`, since the forms of `-d` and `-p` are not safe"
                )),
            }
        }
        (Self { text, by_name }, mistakes)
    }
}

impl User {
    fn remembers(&self, password: &[u8]) -> bool {
        self.right_password.get().is_some_and(|digest| hmac::verify(&DIGEST_KEY, password, digest.as_ref()).is_ok())
    }

    /// Of many requests that arrive together with the right password, only the first has it hashed.
    fn verify(&self, password: &[u8]) -> bool {
        let is_right = self.remembers(password) || self.hash.matches(password);
        if is_right {
            self.right_password.get_or_init(|| hmac::sign(&DIGEST_KEY, password));
        }
        is_right
    }
}
