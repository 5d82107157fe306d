# Not a server: what LD_PRELOAD must hold for a test to set the wall clock of one process.
# shellcheck shell=bash disable=SC2154
find_library() { compgen -G '/usr/lib*/*/faketime/libfaketimeMT.so.1' || compgen -G '/usr/lib*/faketime/libfaketimeMT.so.1'; }
find_library >/dev/null || install_packages "libfaketime is missing" libfaketime

compile() {
  need cc build-essential
  cc -shared -fPIC -O2 -o "$1/waits.so" "$here/waits.c"
}
cached faketime compile "$here/waits.c"
announce FAKETIME "$tool/waits.so:$(find_library | head -n 1)"
