# shellcheck shell=bash
# `gpuherd run` against CUDA and nvidia-smi.

check_run_gives_cuda_the_gpu_that_was_asked_for() {
    local gpu
    for gpu in "${FREE_GPUS[@]}"; do
        same "GPU $gpu" "$(gpuherd run --gpu "$gpu" gpuherd-load 1 0)" "$(smi uuid "$gpu")"
    done
}

check_run_keeps_others_off_a_claimed_gpu() {
    start_load gpuherd run --gpu "$GPU"
    read_status
    same state "$(field "gpus.$GPU.state")" claimed
    same holder "$(field "gpus.$GPU.claims.0.pid")" "$LOAD"
    exits 75 gpuherd run --gpu "$GPU" true
}

someone_waits() {
    read_status
    same waiter "$(field waiting.0.pid)" "$1"
}

check_run_starts_a_waiter_when_the_holder_is_killed() {
    local waiter
    start_load gpuherd run --gpu "$GPU"
    gpuherd run --gpu "$GPU" --timeout 60 gpuherd-load "$LOAD_MIB" 0 >waiter.txt &
    waiter=$!
    eventually someone_waits "$waiter"
    stop_load
    exits 0 wait "$waiter"
    same "the waiter's GPU" "$(<waiter.txt)" "$(smi uuid "$GPU")"
}

check_run_sees_a_job_that_it_did_not_start() {
    start_load env "CUDA_VISIBLE_DEVICES=$(smi uuid "$GPU")"
    exits 75 gpuherd run --gpu "$GPU" --require-idle true
}

check_run_shares_a_gpu_by_memory() {
    local claim=$((2 * LOAD_MIB)) before
    read_status
    before=$(field "gpus.$GPU.vram_available_mib")
    ((before > 3 * claim)) || skip "needs more than $((3 * claim)) MiB"
    start_load gpuherd run --gpu "$GPU" --memory "$claim"
    exits 0 gpuherd run --gpu "$GPU" --memory "$claim" gpuherd-load "$LOAD_MIB" 0
    exits 75 gpuherd run --gpu "$GPU" --memory $((before - claim / 2)) true
    [[ $(smi_processes "$GPU") == *"$LOAD "* ]] ||
        skip "sharing works, but the driver's PIDs are another namespace's"
    eventually available_is $((before - claim))
}

# What a job has allocated must count against its claim, and not on top of it.
available_is() {
    read_status
    near "available memory" "$(field "gpus.$GPU.vram_available_mib")" "$1" 64
}
