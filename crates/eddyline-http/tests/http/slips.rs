//! Common slips, each of which must give a compile error that names the cure.

use std::process::Command;
use std::{env, fs};

const PRELUDE: &str = "use eddyline_http::*;
async fn owning(_: Request<'static>) {}
async fn borrowing(_: &Request<'_>) {}
fn plain(_: &Request<'_>) {}
fn extracting(_: Json<u8>) {}
";

const SLIPS: [(&str, &str); 12] = [
    (r#"get("/", owning)"#, "add an async function with `get_async`"),
    (r#"get("/", borrowing)"#, "add an async function with `get_async`"),
    (r#"post("/", async |_| "text")"#, "add an async function with `get_async`"),
    (r#"on(Method::GET, "/", owning)"#, "add an async function with `get_async`"),
    (r#"post("/", extracting)"#, "read parameters and the body from the request"),
    (r#"get_async("/", plain)"#, "add a function that is not async with `get`"),
    (r#"get_async("/", borrowing)"#, "an async handler takes `Request<'static>`"),
    (r#"get_async("/", |_| "text")"#, "write `async |request| ..`"),
    (r#"get("/", |_| 5)"#, "wrap other values in `Json`"),
    (r#"get("/", |_| "5".parse::<u8>().map(Json))"#, "`map_err(Error::internal)`"),
    ("middleware(async |request, next| next.call(request).await)", "`middleware_async`"),
    ("middleware(middleware::Trace)", "with `layer`"),
];

#[test]
fn each_slip_gets_an_error_that_names_the_cure() {
    // The library that cargo has built lies beside this program. Running rustc on it takes a moment, and cargo minutes.
    let dependencies = env::current_exe().unwrap().parent().unwrap().to_owned();
    let files = fs::read_dir(&dependencies).unwrap().map(|entry| entry.unwrap().path());
    let library = files
        .filter(|path| path.extension().is_some_and(|extension| extension == "rlib"))
        .filter(|path| path.file_name().unwrap().to_string_lossy().starts_with("libeddyline_http-"))
        .max_by_key(|path| path.metadata().unwrap().modified().unwrap())
        .unwrap();

    let folder = tempfile::tempdir().unwrap();
    let calls =
        SLIPS.iter().enumerate().map(|(at, (call, _))| format!("fn slip_{at}() {{ _ = Router::new().{call}; }}\n"));
    fs::write(folder.path().join("slips.rs"), PRELUDE.to_owned() + &calls.collect::<String>()).unwrap();
    let output = Command::new(env::var_os("RUSTC").unwrap_or("rustc".into()))
        .args(["--edition=2024", "--crate-type=lib", "--emit=metadata", "--color=never", "--out-dir"])
        .args([folder.path(), &folder.path().join("slips.rs")])
        .arg(format!("-Ldependency={}", dependencies.display()))
        .arg(format!("--extern=eddyline_http={}", library.display()))
        .output()
        .unwrap();

    let report = String::from_utf8(output.stderr).unwrap();
    for (at, (call, cure)) in SLIPS.into_iter().enumerate() {
        let errors: String =
            report.split("\nerror").filter(|error| error.contains(&format!("fn slip_{at}("))).collect();
        assert!(
            errors.contains(cure),
            "{call} does not name {cure}:\n{}",
            if errors.is_empty() { &report } else { &errors }
        );
    }
}
