#!/bin/sh
# Keeps gpuherd off a node for the whole of each Slurm job, also between its steps. In slurm.conf:
#
#     Prolog=/etc/slurm/prolog-epilog.sh
#     Epilog=/etc/slurm/prolog-epilog.sh
#     PrologFlags=Alloc
#
# slurmd runs it as root, with no PATH and none of your variables, so edit these lines to suit.
GPUHERD=/usr/local/bin/gpuherd
export GPUHERD_STATE_DIR= # set it only if the borrowers set it
export PATH=/usr/local/bin:/usr/bin:/bin # for squeue, which tells of jobs whose Epilog never ran

# A job that finds a borrower waits 2 s more, in which the requests under way are answered.
case $SLURM_SCRIPT_CONTEXT in
prolog_slurmd) said=$("$GPUHERD" reclaim --prolog --until-epilog --drain 2s --timeout 30s 2>&1) ;;
epilog_slurmd) said=$("$GPUHERD" reclaim --epilog 2>&1) ;;
esac

# Slurm discards the output of both. See it with `journalctl -t gpuherd-slurm`.
printf '%s\n' "$said" | logger --skip-empty --tag gpuherd-slurm

# A Prolog or an Epilog that fails drains the node, and a missing gpuherd must not do that.
exit 0
