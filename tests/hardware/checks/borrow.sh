# shellcheck shell=bash
# `gpuherd borrow` and `gpuherd reclaim` against nvidia-smi.

# start_borrower YIELD-TO: borrow $GPU for a load that ignores SIGTERM, and set LOAD to borrow's PID.
start_borrower() {
    mkdir jobs
    USED_BEFORE_MIB=$(smi memory.used "$GPU")
    start_load gpuherd borrow --gpu "$GPU" --yield-to "$1" --slurm-cgroup jobs --cooldown 1 \
        --events events.jsonl sh -c 'trap "" TERM; exec "$@"' sh
}

has_event() {
    grep -qE "\"event\": ?\"$1\"" events.jsonl || fail "no '$1' in $(<events.jsonl)"
}

# With no second try: the release must not be announced before the driver agrees.
gpu_was_given_back() {
    same processes "$(smi_processes "$GPU")" ""
    near "used memory" "$(smi memory.used "$GPU")" "$USED_BEFORE_MIB" 64
}

load_has_started_twice() {
    same starts "$(wc -l <load.txt)" 2
}

check_borrow_frees_the_gpu_for_a_job_and_returns() {
    start_borrower slurm
    read_status
    same state "$(field "gpus.$GPU.state")" borrowed
    mkdir jobs/job_1
    eventually has_event released
    gpu_was_given_back
    rmdir jobs/job_1
    eventually load_has_started_twice
    stop_load
    eventually gpu_was_given_back
}

check_borrow_frees_the_gpu_before_run_starts() {
    start_borrower slurm,claims
    gpuherd run --gpu "$GPU" nvidia-smi --query-compute-apps=pid,used_memory "--id=$GPU" \
        --format=csv,noheader,nounits >found.txt
    same "processes that the job found" "$(<found.txt)" ""
}

check_borrow_frees_the_gpu_before_reclaim_returns() {
    start_borrower slurm
    exits 0 gpuherd reclaim
    gpu_was_given_back
}

check_borrow_yields_to_a_cuda_program_and_not_to_its_own() {
    start_borrower slurm,processes
    sleep 2.5 # two rescans
    same yields "$(grep -c yielding events.jsonl)" 0
    CUDA_VISIBLE_DEVICES=$(smi uuid "$GPU") gpuherd-load "$LOAD_MIB" 300 >other.txt &
    eventually has_event released
    eventually test -s other.txt
    same "processes left" "$(smi_processes "$GPU" | wc -l)" 1
}
