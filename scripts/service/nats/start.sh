# nats-server with JetStream. Tests of sign-in and TLS start servers of their own from the same binary.
# shellcheck shell=bash disable=SC2154
install() {
  need go golang-go
  go build -C "$here" -buildvcs=false -o "$1/nats-server" github.com/nats-io/nats-server/v2
}
cached nats install "$here/go.sum"

launch "$tool/nats-server" --addr 127.0.0.1 --port "$(port client)" --jetstream --store_dir "$dir/data"
await listens "$(port client)"
announce NATS "nats://127.0.0.1:$(port client)"
announce NATS_SERVER "$tool/nats-server"
