# shellcheck shell=bash
# `gpuherd track` against nvidia-smi.

# tree_agrees MIB: the newest sample has the load on one busy GPU, with that much memory.
tree_agrees() {
    tail -n 1 samples.jsonl | flatten >sample.txt
    same "GPUs touched" "$(field cpu.process_gpu_utilized sample.txt)" 1
    near "GPU memory" "$(field cpu.process_gpu_vram_mib sample.txt)" "$1" 4
    near "GPU use" "$(field cpu.process_gpu_usage sample.txt)" 1 0.5
    same UUID "$(field "gpu.$GPU.uuid" sample.txt)" "$(smi uuid "$GPU")"
}

check_track_measures_a_load() {
    local job mib
    # shellcheck disable=SC2016 # the inner shell expands these
    start_load gpuherd run --gpu "$GPU" gpuherd track -i 500ms -o samples.jsonl \
        --summary summary.json sh -c 'echo $$ >job.txt; exec "$@"' sh
    # Killing a tracker leaves its job running, so it is asked to end.
    trap 'kill "$LOAD" 2>/dev/null && wait "$LOAD"; stop_jobs' EXIT
    job=$(<job.txt)
    mib=$(smi_processes "$GPU" | sed -n "s/^$job //p")
    [[ $mib ]] || skip "the driver's PIDs are another namespace's"
    eventually tree_agrees "$mib"

    kill "$LOAD"
    exits 143 wait "$LOAD"
    trap stop_jobs EXIT
    flatten <summary.json >summary.txt
    near "peak GPU memory" "$(field peak_gpu_vram_mib summary.txt)" "$mib" 64
}
