# shellcheck shell=bash
# Sourced by every script: where things are, and how a script speaks.

set -euo pipefail

GPUHERD_BUILD=${GPUHERD_BUILD:+$(realpath -m "$GPUHERD_BUILD")}
GPUHERD_TOOLS=$(realpath -m "${GPUHERD_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/gpuherd-dev/tools}")
cd "$(dirname "${BASH_SOURCE[0]}")/.."
export GPUHERD_BUILD=${GPUHERD_BUILD:-$PWD/build} GPUHERD_TOOLS

# The distribution's Python, which sees the modules that apt installs.
export PYTHON=/usr/bin/python3

say() {
    printf '%s: %s\n' "${0##*/}" "$*" >&2
}

die() {
    say "$@"
    exit 1
}

# configure [CMAKE-OPTION...]: prepare the build folder, showing only what goes wrong.
configure() {
    cmake -S . -B "$GPUHERD_BUILD" --log-level=WARNING -DCMAKE_RULE_MESSAGES=OFF \
        -DCMAKE_TARGET_MESSAGES=OFF "$@" >/dev/null
}
