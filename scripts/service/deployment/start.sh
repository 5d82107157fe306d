# Not a server: Helm, Compose and systemd-analyze, which check the files that deploy a worker.
# shellcheck shell=bash disable=SC2154
install() {
  command -v micromamba >/dev/null || fail "Helm and Compose come from conda-forge; install micromamba"
  micromamba create --quiet --yes --prefix "$1/root" --channel conda-forge --file "$here/packages.txt"
}
cached deployment install "$here/packages.txt"
announce HELM "$tool/root/bin/helm"
announce COMPOSE "$tool/root/bin/docker-compose"

# The package starts nothing on a machine that was booted without it.
need systemd-analyze systemd
announce SYSTEMD_ANALYZE "$(command -v systemd-analyze)"
