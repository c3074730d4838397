# shellcheck shell=bash
# What the checks are written with. Each check runs in a subshell, in an empty folder, with its own
# ledger. $GPU is the index of a GPU that nobody is using, and FREE_GPUS holds all such.

readonly SKIPPED=77 PATIENCE_SECS=30 LOAD_MIB=1024

fail() {
    echo "$*" >&2
    exit 1
}

skip() {
    echo "$*" >&2
    exit "$SKIPPED"
}

# smi FIELDS [GPU]: nvidia-smi's answer, one GPU a line.
smi() {
    nvidia-smi --query-gpu="$1" ${2:+"--id=$2"} --format=csv,noheader,nounits
}

# smi_processes GPU: a line of "PID MIB" for each compute process.
smi_processes() {
    nvidia-smi --query-compute-apps=pid,used_memory "--id=$1" --format=csv,noheader,nounits |
        tr -d , | sort -n
}

# flatten: turn the JSON on stdin into PATH=VALUE lines.
flatten() {
    grep -oE '"([^"\\]|\\.)*"|[][{}:,]|[^][{}:," ]+' | awk -f "$HERE/flatten.awk"
}

# read_status: take the snapshot that `field` looks in.
read_status() {
    gpuherd status --json | flatten >status.txt
}

# field PATH [FILE]: the values at a path, which is a regular expression.
field() {
    sed -nE "s/^$1=//p" "${2:-status.txt}"
}

# same WHAT ACTUAL EXPECTED
same() {
    [[ $2 == "$3" ]] || fail "$1: got '$2', expected '$3'"
}

# near WHAT ACTUAL EXPECTED TOLERANCE: nvidia-smi's "[N/A]" leaves nothing to compare with.
near() {
    [[ $3 != \[* ]] || return 0
    awk -v a="$2" -v b="$3" -v t="$4" 'BEGIN { exit !(a ~ /^[0-9]/ && a - b <= t && b - a <= t) }' ||
        fail "$1: got '$2', expected $3 within $4"
}

# exits STATUS COMMAND...
exits() {
    local status=0
    "${@:2}" || status=$?
    same "exit status of '${*:2}'" "$status" "$1"
}

# eventually COMMAND...: readings move and the driver lags, so try again until they agree.
eventually() {
    local deadline=$((SECONDS + PATIENCE_SECS))
    until ("$@") 2>attempt.txt; do
        ((SECONDS < deadline)) || fail "gave up on '$*': $(<attempt.txt)"
        sleep 0.2
    done
}

# start_load [WRAPPER...]: start gpuherd-load, wait for its first kernel, and set LOAD to its PID.
start_load() {
    rm -f load.txt
    "$@" gpuherd-load "$LOAD_MIB" 300 >load.txt &
    LOAD=$!
    eventually test -s load.txt
}

stop_load() {
    kill -KILL "$LOAD"
    wait "$LOAD" 2>/dev/null || true
}

stop_jobs() {
    local pid
    for pid in $(jobs -p); do
        kill -KILL "$pid" 2>/dev/null || true
    done
    wait 2>/dev/null
}
