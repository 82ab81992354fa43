#!/usr/bin/env bash
# Links Postgres, Redis and docker-compose into .venv/services/bin for the compose file's tests, and SeaweedFS for S3's.
# Each comes from this machine if it works here, else from conda-forge, else from Debian.
set -euo pipefail

services=$PWD/.venv/services
mkdir -p "$services/bin"

check_program() {
    case $1 in
    initdb)
        # Postgres refuses to run as root, so the tests then run it as nobody. A client-only install has no server.
        local as_nobody=()
        [ "$(id -u)" != 0 ] || as_nobody=(setpriv --reuid nobody --regid "$(id -g nobody)" --clear-groups)
        ${as_nobody[@]+"${as_nobody[@]}"} "$(dirname "$2")/postgres" --version
        ;;
    docker-compose) "$2" version --short | grep -v '^1\.' ;;
    weed) grep -e -s3.port.iceberg <("$2" server -h 2>&1) ;; # The tests pass this option, which old releases lack.
    *) "$2" --version ;;
    esac
}

link_program() {
    local candidate
    for candidate in "$(command -v "$1" || true)" /usr/lib/postgresql/*/bin/"$1" \
        /usr/{lib,libexec}/docker/cli-plugins/"$1" ~/.docker/cli-plugins/"$1" "$services"/conda/*/bin/"$1"; do
        if [ -x "$candidate" ] && candidate=$(readlink -f "$candidate") &&
            check_program "$1" "$candidate" >/dev/null 2>&1; then
            ln -sf "$candidate" "$services/bin/$1"
            return
        fi
    done
    return 1
}

install_program() {
    local program=$1 package=$2
    link_program "$program" && return
    if command -v micromamba >/dev/null; then
        micromamba create --quiet --yes --prefix "$services/conda/$package" --channel conda-forge "$package" &&
            link_program "$program" && return
    fi
    if [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
        apt-get update -qq &&
            DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$package" &&
            link_program "$program" && return
    fi
    echo "The tests need a working \`$program\`. Install a current $package," \
        "or put micromamba on PATH, and run \`make test\` again." >&2
    return 1
}

install_program initdb postgresql
install_program redis-server redis-server
install_program docker-compose docker-compose
install_program weed seaweedfs
