# run.sh FOLDER COMMAND...: runs the command once for each NODE.properties in the folder, and notes
# its process id in NODE.pid so that a test can kill one broker. SIGTERM ends them all.
# shellcheck shell=bash
trap 'kill -KILL $(jobs -pr); wait' TERM
for properties in "$1"/*.properties; do
  "${@:2}" "$properties" &
  echo $! >"${properties%.properties}.pid"
done
wait
