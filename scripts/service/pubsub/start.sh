# Google's pstest server, the Pub/Sub fake that its Go client is tested against.
# shellcheck shell=bash disable=SC2154
install() {
  need go golang-go
  go build -C "$here" -buildvcs=false -o "$1/pstest" .
}
cached pubsub install "$here/main.go" "$here/go.sum"

launch "$tool/pstest" "127.0.0.1:$(port grpc)"
await listens "$(port grpc)"
announce PUBSUB "http://127.0.0.1:$(port grpc)"
