# Not a server: a Python with other people's readers and clients, which check our output.
# shellcheck shell=bash disable=SC2154
install() {
  python3 -c 'import ensurepip' 2>/dev/null || install_packages "Python's venv is missing" python3-venv
  python3 -m venv "$1"
  "$1/bin/pip" install --quiet --disable-pip-version-check -r "$here/requirements.txt"
}
cached python install "$here/requirements.txt"
announce PYTHON "$tool/bin/python"
