# Not a server: libfaketime, with which a test sets the wall clock of one process.
# shellcheck shell=bash
find_library() { compgen -G '/usr/lib*/*/faketime/libfaketimeMT.so.1' || compgen -G '/usr/lib*/faketime/libfaketimeMT.so.1'; }
find_library >/dev/null || install_packages "libfaketime is missing" libfaketime
announce FAKETIME "$(find_library | head -n 1)"
