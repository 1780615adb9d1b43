//! Basic authentication, against lines that `htpasswd` and `openssl passwd` wrote.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::harness::*;
use crate::support::wait_until;

const PASSWORD: &str = "pässword: long enough to pass sixteen";
const USERS: &str = "\
bcrypt:$2y$04$CZxXcI.MloRXmwCC1iOtSeeNjgkHAzyOZLGrcqdyTMagm/4IKrIz2
apr1:$apr1$ioVPwDPP$306xqd3ifZD4rWqoB4ZmQ/
md5:$1$s1ckeCR1$pCPc2WlipCEmKjEepMR810:a comment
sha1:{SHA}y3BLPvzpliUKyyiRb1uLuuaoi1k=
sha256:$5$rounds=1000$gYs34uYHeRZH8uu7$8tIEK3SBqdrcCW75FNpdhjgrklZP.kcJ1yqcWaDJNh9
sha512:$6$rounds=1000$y305ABbPL0Mch.4a$YSnB2RF8yjK1p2RoqSYFLRkkpwNmp7e5PH6IM6ZPytJmUFFdnqqOyo6GL1sX6mxKsumWon3k.cwAgucq8zfnw.
";
pub(crate) const BOB: &str = "bob:{SHA}87u9ZqY9S/F0eUBXjsPQEDUw4h0=";
const EMPTY_PASSWORD: &str = "nobody:$apr1$GpZsDVi8$MTiCm.NCUa.uzNtXZmp2g/";
const SITE: &str = r#"listen = 0
    site.route = { respond = "in", basic_auth = { file = "users", realm = 'The "staff"' } }"#;

pub(crate) fn login(user: &str, password: &str) -> String {
    format!("Authorization: basic {}", STANDARD.encode(format!("{user}:{password}")))
}

fn status(server: &Running, user: &str, password: &str) -> u16 {
    server.get_with("/", &[&login(user, password)]).status
}

on_both_drivers! {
    fn every_kind_of_hash_lets_in_its_password_and_no_other(backend) {
        let folder = Folder::new();
        folder.write("users", format!("\u{feff}{USERS}\n# A comment\n{EMPTY_PASSWORD} ").replace('\n', "\r\n"));
        let server = folder.serve(backend, SITE);
        for user in USERS.lines().map(|line| line.split(':').next().unwrap()) {
            let tries = ["wrong", PASSWORD, PASSWORD, &PASSWORD[..PASSWORD.len() - 1]];
            assert_eq!(tries.map(|password| status(&server, user, password)), [401, 200, 200, 401], "{user}");
        }
        assert_eq!([status(&server, "nobody", ""), status(&server, "stranger", PASSWORD)], [200, 401]);
    }

    fn whatever_is_not_one_right_login_is_asked_for_a_password(backend) {
        let folder = Folder::new();
        folder.write("users", BOB);
        let server = folder.serve(backend, SITE);
        let (right, other, long) = (login("bob", "hunter2"), login("root", ""), login("bob", &"x".repeat(30_000)));
        let malformed = ["Authorization: Basic", "Authorization: Basic !", "Authorization: Basic Ym9i", &long];
        let others: [&[&str]; 3] = [&[], &[&right, &other], &[&right.replace("basic", "Bearer")]];
        for fields in malformed.chunks(1).chain(others) {
            let answer = server.get_with("/", fields);
            let challenge = Some(r#"Basic realm="The \"staff\"", charset="UTF-8""#);
            assert_eq!((answer.status, answer.headers.get("www-authenticate")), (401, challenge));
        }
    }

    fn a_changed_file_counts_soon_by_itself_and_at_once_after_a_reload(backend) {
        let folder = Folder::new();
        folder.write("users", BOB);
        let mut server = folder.serve(backend, SITE);
        assert_eq!(status(&server, "bob", "hunter2"), 200);
        folder.write("users", EMPTY_PASSWORD);
        server.reload(&folder, SITE).unwrap();
        assert_eq!([status(&server, "bob", "hunter2"), status(&server, "nobody", "")], [401, 200]);
        folder.write("users", format!("nobody:damaged\n{BOB}"));
        wait_until(|| status(&server, "bob", "hunter2") == 200);
        assert_eq!(status(&server, "nobody", ""), 401);
    }
}

#[test]
fn a_password_that_is_not_hashed_safely_is_refused_by_its_line() {
    let folder = Folder::new();
    for line in ["ann:2dXqBSdpAGJUE", "ann:plain", "ann", "ann:$2y$05$short", "ann:$6$salt$short", "ann:{SHA}AA=="] {
        folder.write("users", format!("{BOB}\n{line}\n"));
        let message = folder.check(SITE).unwrap_err();
        assert!(
            message.contains("users:2: ") && message.contains("htpasswd -B") && !message.contains("plain"),
            "{message}"
        );
    }
}
