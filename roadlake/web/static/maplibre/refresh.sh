#!/bin/sh
# Replaces this folder's copy of MapLibre GL JS by the release named here. Needs npm.
set -eu
version=6.23.1
cd "$(dirname "$0")"
archive=$(npm pack --silent "maplibre-gl@$version")
tar -xzf "$archive" --strip-components=1 package/LICENSE.txt
tar -xzf "$archive" --strip-components=2 \
  package/dist/maplibre-gl.mjs package/dist/maplibre-gl-worker.mjs package/dist/maplibre-gl.css
rm "$archive"
