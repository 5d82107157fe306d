# kinesalite, a second opinion on Kinesis. Its own command would listen on every interface.
# shellcheck shell=bash disable=SC2154
need node nodejs

install() {
  need npm npm
  cp "$here/package.json" "$1"
  npm install --prefix "$1" --no-audit --no-fund --no-package-lock --omit=optional --loglevel=error
}
cached kinesalite install "$here/package.json"

launch env NODE_PATH="$tool/node_modules" node -e "
  require('kinesalite')({createStreamMs: 0, deleteStreamMs: 0, updateStreamMs: 0, shardLimit: 10000})
    .listen($(port http), '127.0.0.1')"
await listens "$(port http)"
announce KINESALITE "http://127.0.0.1:$(port http)"
