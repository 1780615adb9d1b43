//! The access log's line for any request, which must stay one line with its own fields. An input is a letter for the
//! format and a [request](eddyline_fuzz::network::request).

#![no_main]

use std::fs;
use std::sync::LazyLock;

use eddyline_fuzz::Folder;
use eddyline_fuzz::network::{ask, run, serve, settle};

static FOLDER: LazyLock<Folder> = LazyLock::new(Folder::default);

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&letter, text)) = input.split_first() else { return };
    let (format, quoted_fields) = match letter {
        b'j' => ("json", 0),
        b'c' => ("combined", 3),
        _ => ("extended", 5),
    };
    let log = format!("access_log = {{ path = 'log', format = '{format}' }}");
    let config = FOLDER.config(format!("listen = 80\n{log}\n[[site]]\n[[site.route]]\nrespond = 'ok'")).unwrap();
    let (path, text) = (FOLDER.write("log", ""), text.to_vec());
    let answer = run(0, async move {
        let _server = serve(config).await.unwrap();
        let answer = ask(&text).await;
        settle().await;
        answer
    });
    let (Some(answer), log) = (answer, fs::read_to_string(path).unwrap()) else { return };
    let line = log.strip_suffix('\n').expect("there is no line");
    assert!(!line.contains(|it: char| it < ' '), "{line:?}");
    if format == "json" {
        return assert_eq!(serde_json::from_str::<serde_json::Value>(line).unwrap()["status"], answer.status);
    }
    let without_escapes = line.replace(r"\\", "").replace(r#"\""#, "");
    let parts = Vec::from_iter(without_escapes.split('"'));
    assert!(line.is_ascii() && parts.len() == 2 * quoted_fields + 1, "{line:?}");
    assert!(
        parts[0].starts_with("127.0.0.1 - - [") && parts[2].starts_with(&format!(" {} ", answer.status)),
        "{line:?}"
    );
});
