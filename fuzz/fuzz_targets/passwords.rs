//! Password files. An input is one, to which a line for a known user is added.

#![no_main]

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use eddyline_fuzz::network::{ask, run, serve};
use eddyline_fuzz::{Folder, as_windows_saves};

const SITE: &str = "listen = 80\n[[site]]\n[[site.route]]\nrespond = 'ok'\nbasic_auth = 'users'";
/// A fuzzer finds neither this name nor a hash of either password.
const USER: &str = "Zq8-known-user-3vX";
const PASSWORD: &str = "the right password";

static FOLDER: LazyLock<Folder> = LazyLock::new(Folder::default);

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let text = String::from_utf8_lossy(input);
    // Whoever writes the file chooses how long a hash takes.
    let is_slow_bcrypt = text.split("$2").skip(1).any(|rest| rest.get(1..4) != Some("$04"));
    let is_slow_sha = text.split("rounds=").skip(1).any(|rest| !rest.starts_with("1000$"));
    if is_slow_bcrypt || is_slow_sha || text.contains(USER) || text.starts_with('\u{feff}') {
        return;
    }
    let hash = BASE64_STANDARD.encode(sha1_smol::Sha1::from(PASSWORD).digest().bytes());
    let file = [input, format!("\n{USER}:{{SHA}}{hash}\n").as_bytes()].concat();
    let first_user = text.trim_ascii().split(':').next().unwrap().to_owned();
    let refusal = try_logins(&file, first_user.clone()).err();
    assert_eq!(refusal, try_logins(&as_windows_saves(&file), first_user).err());
    if let Some(message) = refusal {
        let number: usize = message.split("users:").nth(1).unwrap().split(':').next().unwrap().parse().unwrap();
        assert!((1..=text.split('\n').count()).contains(&number), "{message}");
    }
});

/// Only the right password gets in, whatever else the file has.
fn try_logins(file: &[u8], first_user: String) -> Result<(), String> {
    FOLDER.write("users", file);
    run(0, async move {
        let _server = serve(FOLDER.config(SITE).unwrap()).await.map_err(|error| error.to_string())?;
        for (user, password, status) in
            [(&*first_user, "a wrong password", 401), (USER, PASSWORD, 200), (USER, "", 401)]
        {
            let login = BASE64_STANDARD.encode(format!("{user}:{password}"));
            let answer = ask(format!("GET /\nHost: x\nAuthorization: Basic {login}").as_bytes()).await;
            assert_eq!(answer.unwrap().status, status);
        }
        Ok(())
    })
}
