# Two images: `docker build --target web .` and `docker build --target kv .`
# docs/programs/install.md says how to run them.

FROM rust:1.95-slim-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path crates/eddyline-cli --root /installed

FROM debian:bookworm-slim AS program
# The certificates are those by which ACME's authorities and HTTPS back ends are trusted.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --home-dir /data --shell /usr/sbin/nologin eddyline \
    && install --directory --owner eddyline --group eddyline /data /etc/eddyline \
    && install --directory /srv/www
COPY --from=build /installed/bin/eddyline /usr/local/bin/
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
VOLUME /data

FROM program AS kv
# It listens on every address, and protected mode refuses clients from outside until it has a password.
RUN printf 'dir /data\nbind * -::*\n' > /etc/eddyline/kv.conf
WORKDIR /data
EXPOSE 6379
ENTRYPOINT ["eddyline", "kv", "/etc/eddyline/kv.conf"]

FROM program AS web
# The working directory is what is served by default, so it is not /data, which may hold keys.
WORKDIR /srv/www
EXPOSE 8080
ENTRYPOINT ["eddyline", "serve"]
CMD ["--listen", "0.0.0.0:8080"]
