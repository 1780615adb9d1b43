//! The servers and clients that `bench/run` races, where no example does the job. Each is written once on eddyline and,
//! where the peer needs a crate that this one's tests already use, once on tokio.

mod clients;
mod servers;

use clients::Traffic;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["serve", service, address] => servers::serve(service, address),
        ["call", client, url, callers, calls, body_bytes] => {
            let [callers, calls, body_bytes] = [callers, calls, body_bytes].map(|number| number.parse().unwrap());
            clients::call(
                client,
                &Traffic { url: url.to_owned().leak(), callers, calls, body: vec![b'x'; body_bytes].into() },
            );
        }
        _ => println!("`bench/run tower bodies clients` races these servers and clients."),
    }
}

fn on_tokio(main: impl Future<Output = ()>) {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(main);
}
