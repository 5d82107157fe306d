FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --bin offtake

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system --uid 10001 --create-home --home-dir /var/lib/offtake offtake
COPY --from=build /src/target/release/offtake /usr/local/bin/offtake
USER 10001
WORKDIR /var/lib/offtake
ENTRYPOINT ["offtake"]
# The worker's settings come from CONNECT_* variables, as in Confluent's image.
CMD ["distributed"]
EXPOSE 8083
HEALTHCHECK --interval=10s --timeout=10s --start-period=60s CMD ["offtake", "health"]
