# The `weirlock` command, without Python. See docs/how-to/deploy.md.
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --package weirlock-cli

FROM debian:bookworm-slim
# The certificates are for Redis, PostgreSQL, upstreams and downloads over TLS.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 weirlock \
    && useradd --uid 10001 --gid 10001 --home-dir /var/lib/weirlock --no-create-home weirlock \
    && install -d -o 10001 -g 10001 /var/lib/weirlock
COPY --from=build /src/target/release/weirlock /usr/local/bin/weirlock
COPY LICENSE-APACHE LICENSE-MIT /usr/share/doc/weirlock/

# The table is in /dev/shm, so no request waits for a disk. Its saved copy, the default ledger and
# the downloads go to the volume.
ENV XDG_STATE_HOME=/var/lib/weirlock
VOLUME /var/lib/weirlock
# The command reads weirlock.toml from here.
WORKDIR /etc/weirlock
# A number, so that Kubernetes can check runAsNonRoot.
USER 10001:10001
# With no shell in between, the command itself gets SIGTERM.
ENTRYPOINT ["weirlock"]
CMD ["--help"]
