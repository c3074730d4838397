#!/bin/sh
# The usual way to borrow a node: look for job cgroups once a second. It has borrow's grace.
# usage: bench/poll_loop.sh FOLDER COMMAND...

folder=$1
shift
service=

has_job() {
    set -- "$folder"/job_*
    [ -e "$1" ]
}

while :; do
    if ! has_job && [ -z "$service" ]; then
        setsid "$@" &
        service=$!
    elif has_job && [ -n "$service" ]; then
        kill -s TERM -- "-$service"
        sleep 0.25
        kill -s KILL -- "-$service"
        wait "$service"
        service=
    fi
    sleep 1
done
