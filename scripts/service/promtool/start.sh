# Not a server: Prometheus's checker of metrics and alert rules.
# shellcheck shell=bash disable=SC2154
install() {
  [ -x "$(command -v apt-get)" ] || fail "promtool is missing; install Prometheus"
  # Installing Debian's package would also start a server, so only the one program is taken from it.
  [ "$(id -u)" != 0 ] || apt-get update -qq
  (cd "$1" && apt-get download -qq prometheus && dpkg-deb --fsys-tarfile prometheus_*.deb | tar x ./usr/bin/promtool && rm prometheus_*.deb)
}
promtool=$(command -v promtool) || {
  cached promtool install "$here/start.sh"
  promtool=$tool/usr/bin/promtool
}
announce PROMTOOL "$promtool"
