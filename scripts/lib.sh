# What the scripts have in common. Source it; do not run it.
# shellcheck shell=bash

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=${OFFTAKE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/offtake}
mkdir -p "$cache"

# With no endpoint or credentials of their own, the cloud SDKs would reach for real hosts.
export AWS_EC2_METADATA_DISABLED=true

fail() {
  echo "error: $*" >&2
  exit 1
}

# need COMMAND PACKAGE...: installs the Debian packages if the command is missing and we are root.
need() {
  command -v "$1" >/dev/null || install_packages "$1 is missing" "${@:2}"
}

install_packages() {
  if [ "$(id -u)" != 0 ] || ! command -v apt-get >/dev/null; then
    fail "$1; install it (on Debian: apt-get install ${*:2})"
  fi
  { apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${@:2}"; } >&2
}

# cached NAME INSTALL FILE...: sets $tool to a cache folder that `INSTALL FOLDER` has filled. It is
# filled again when one of the files changes.
cached() {
  tool=$cache/$1-$(cat "${@:3}" | cksum | cut -d' ' -f1)
  (
    flock 9
    [ ! -e "$tool/.complete" ] || exit 0
    echo "installing $1 into $tool" >&2
    rm -rf "$tool" && mkdir -p "$tool"
    "$2" "$tool" >&2 9>&-
    touch "$tool/.complete"
  ) 9>"$tool.lock"
}

# built NAME [CARGO OPTION...]: builds that binary and prints its path. With no options it builds the
# whole workspace, which keeps dependencies' features as in `cargo test`, so nothing is compiled twice.
built() {
  [ $# -gt 1 ] || set -- "$1" --workspace
  cargo build --locked --manifest-path "$root/Cargo.toml" --bin "$@" --message-format json-render-diagnostics |
    sed -n 's/.*"executable":"\([^"]*\)".*/\1/p'
}
