#!/bin/sh
# A Slurm Prolog that holds each job until every borrower has left the node. In slurm.conf:
#
#     Prolog=/etc/slurm/prolog.sh
#
# slurmd runs it as root, with no PATH and none of your variables, so edit these lines to suit.
GPUHERD=/usr/local/bin/gpuherd
export GPUHERD_STATE_DIR= # set it only if the borrowers set it
export PATH=/usr/local/bin:/usr/bin:/bin

# Restarts are barred for the hold, by which time the job's cgroup keeps the borrowers away.
said=$("$GPUHERD" reclaim --prolog --timeout 30s --hold 60s 2>&1)

# Slurm discards a Prolog's output. See it with `journalctl -t gpuherd-slurm`.
printf '%s\n' "$said" | logger --skip-empty --tag gpuherd-slurm

# A Prolog that fails drains the node, and a missing gpuherd must not do that.
exit 0
