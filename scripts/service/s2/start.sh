# s2-lite, S2's own server, behind a small main. It accepts any access token.
# shellcheck shell=bash disable=SC2154
install() {
  cargo build --locked --quiet --manifest-path "$here/Cargo.toml" --target-dir "$1/target"
  cp "$1/target/debug/s2-server" "$1"
  rm -r "$1/target"
}
cached s2 install "$here/main.rs" "$here/Cargo.lock"

mkdir -p "$dir/data"
launch "$tool/s2-server" "127.0.0.1:$(port http)" "$dir/data"
await listens "$(port http)"
announce S2 "http://127.0.0.1:$(port http)"
