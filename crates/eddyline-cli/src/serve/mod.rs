//! `eddyline serve`: the web server.

mod options;

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use eddyline::event_loop::LoopOptions;
use eddyline::signal::{Signal, Signals};
use eddyline::{Server, stage, task};
use eddyline_web::{CertificateFailure, Listening, WebServer, certificate_failures};
use tracing::level_filters::LevelFilter;

pub(crate) use self::options::Options;

/// How long the program's end waits for the access log's last lines.
const LAST_LINES_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) fn run(options: Options) -> crate::Result {
    // Whoever reloads a site file needs to see that it has worked.
    options.operations.start_log(if options.config.is_some() { LevelFilter::INFO } else { LevelFilter::WARN })?;
    let config = options.read_config()?;
    if options.check {
        config.check()?;
        return Ok(writeln!(io::stdout(), "The configuration is valid.")?);
    }
    // Each connection may need a second descriptor, for a file or a back end.
    let max_connections = usize::try_from(eddyline::process::raise_descriptor_limit()? / 2)?;
    let server = Server::unbound().max_connections(max_connections).drain_delay(options.operations.drain_delay);
    let server =
        server.loop_options(LoopOptions { after_burst: crate::memory::collect_own_pages, ..Default::default() });
    let _admin = options.operations.start_admin(|admin| admin.problems(certificate_problems))?;
    let served = server.run_set(async move |listeners| {
        let signals = Signals::new(&[Signal::HANG_UP, Signal::USER_1])?;
        let server = WebServer::start(config, listeners).await?;
        announce(&server, &options);
        task::spawn_background(obey(signals, server, Arc::new(options)));
        Ok(())
    });
    // A loop that ends logs the requests that it still had.
    stage::drain(LAST_LINES_TIMEOUT);
    Ok(served?)
}

fn certificate_problems() -> Vec<String> {
    let describe =
        |it: CertificateFailure| format!("The certificate for {} cannot be obtained or renewed: {}", it.host, it.cause);
    certificate_failures().into_iter().map(describe).collect()
}

/// Both signals reopen the access log, and SIGHUP also reloads.
async fn obey(mut signals: Signals, mut server: WebServer, options: Arc<Options>) {
    loop {
        let signal = signals.next().await;
        server.reopen_log();
        if signal == Signal::HANG_UP {
            match reload(&mut server, options.clone()).await {
                Ok(()) => tracing::info!("reloaded the configuration"),
                Err(error) => tracing::error!("cannot reload, so the former configuration stays in force: {error}"),
            }
        }
    }
}

async fn reload(server: &mut WebServer, options: Arc<Options>) -> io::Result<()> {
    server.reload(stage::spawn_blocking(move || options.read_config()).await??).await
}

/// A closed standard output is no reason to stop serving.
fn announce(server: &WebServer, options: &Options) {
    let listening = server.listening();
    let only_redirects = options.config.is_none() && listening.iter().any(|listener| listener.is_tls);
    for Listening { address, is_tls, .. } in listening {
        let scheme = if is_tls { "https" } else { "http" };
        let url = address.as_ip().map_or_else(|| format!("{scheme} on {address}"), |ip| format!("{scheme}://{ip}/"));
        _ = writeln!(io::stdout(), "{} {url}", if only_redirects && !is_tls { "Redirecting" } else { "Serving" });
    }
}
