//! The site file. An input is one, without its first line, `listen = 80`. It must be refused with a line that it has, or
//! else be served without an internal error.

#![no_main]

use std::sync::LazyLock;

use eddyline::Server;
use eddyline_fuzz::network::{BACK_END, ask, run, serve};
use eddyline_fuzz::{Folder, as_windows_saves};
use eddyline_http::{Http, Router};
use toml::{Table, Value};

/// The keys whose values start with a slash without naming a file.
const URL_PATHS: [&str; 4] = ["route.path", "route.redirect", "redirect.to", "route.health_check"];

static FOLDER: LazyLock<Folder> = LazyLock::new(|| {
    let folder = Folder::default();
    folder.write("www/index.html", "home");
    folder.write("users", "");
    folder
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let file = [b"listen = 80\n", input].concat();
    let table = str::from_utf8(&file).ok().and_then(|text| text.parse::<Table>().ok());
    let mut texts = Vec::new();
    table.into_iter().for_each(|table| find_texts(String::new(), &Value::Table(table), &mut texts));
    let leaves_folder = |(keys, text): &(String, String)| {
        !URL_PATHS.iter().any(|it| keys.ends_with(it)) && (text.trim().starts_with('/') || text.contains(".."))
    };
    if texts.iter().any(leaves_folder) {
        return;
    }
    let check = |file: &[u8]| FOLDER.config(file).and_then(|config| config.check()).map_err(|error| error.to_string());
    let outcome = check(&file);
    // A string may span lines.
    if !file.contains(&b'\r') && !texts.iter().any(|(_, text)| text.contains('\n')) {
        assert_eq!(check(&as_windows_saves(&file)).is_ok(), outcome.is_ok(), "{outcome:?}");
    }
    match outcome {
        Err(message) => {
            let place = message.split_once("site.toml:").expect("the file is not named").1.split(':').next().unwrap();
            let line_count = file.split(|byte| *byte == b'\n').count();
            assert!(place.parse().ok().is_none_or(|line: usize| (1..=line_count).contains(&line)), "{message}");
        }
        Ok(()) if texts.iter().all(stays_on_the_simulated_network) => try_routes(&file, texts),
        Ok(()) => {}
    }
});

/// Lists each single value with the keys that lead to it. Those that are not strings are listed as empty.
fn find_texts(keys: String, value: &Value, texts: &mut Vec<(String, String)>) {
    match value {
        Value::Table(table) => table.iter().for_each(|(key, inner)| find_texts(format!("{keys}.{key}"), inner, texts)),
        Value::Array(items) => items.iter().for_each(|item| find_texts(keys.clone(), item, texts)),
        _ => texts.push((keys, value.as_str().unwrap_or_default().to_owned())),
    }
}

/// Such a site writes no file, and names no server but the mock back end.
fn stays_on_the_simulated_network((keys, text): &(String, String)) -> bool {
    match &**keys {
        ".listen" | ".trusted_proxies" => true,
        ".site.route.proxy" => text.strip_prefix("http://127.0.0.1:3000").is_some_and(|path| matches!(path, "" | "/")),
        ".site.tls" => false,
        // Checks that are a nanosecond apart would take long.
        _ => keys.starts_with(".site.") && !keys.ends_with("health_check.interval"),
    }
}

fn try_routes(file: &[u8], texts: Vec<(String, String)>) {
    let config = FOLDER.config(file).unwrap();
    run(0, async move {
        Server::bind(BACK_END).unwrap().listen(Http::new(Router::new())).await.unwrap();
        let _server = serve(config).await.expect("a file that passes the check does not start");
        let paths = texts.iter().filter(|(keys, _)| keys.ends_with("route.path")).map(|(_, path)| &**path);
        for path in paths.chain(["/", "/missing"]).take(6) {
            for method in ["GET", "OPTIONS"] {
                let fields = "Host: x\nOrigin: https://x\nAccess-Control-Request-Method: PUT";
                let answer = ask(format!("{method} {path}\n{fields}").as_bytes()).await.expect("it is cut short");
                assert!(answer.status != 500 || texts.iter().any(|(keys, _)| keys.ends_with("respond.status")));
            }
        }
    });
}
