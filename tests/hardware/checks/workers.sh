# shellcheck shell=bash
# `gpuherd workers` against nvidia-smi.

# worker_agrees MIB: the load is a busy worker on its GPU, with that much memory.
worker_agrees() {
    local worker
    gpuherd workers --json | flatten >workers.txt
    worker=$(sed -nE "s/^(workers\.[0-9]+)\.pid=$LOAD\$/\1/p" workers.txt)
    [[ $worker ]] || fail "process $LOAD is no worker"
    same UUID "$(field "$worker.gpus.0.uuid" workers.txt)" "$(smi uuid "$GPU")"
    near "GPU memory" "$(field "$worker.vram_mb" workers.txt)" "$1" 4
    near "its GPU's memory" "$(field "$worker.total_vram_mb" workers.txt)" \
        "$(smi memory.total "$GPU")" 1
    same busy "$(field "$worker.busy" workers.txt)" true
}

check_workers_finds_a_busy_load() {
    local mib
    start_load gpuherd run --gpu "$GPU"
    mib=$(smi_processes "$GPU" | sed -n "s/^$LOAD //p")
    [[ $mib ]] || skip "the driver's PIDs are another namespace's"
    eventually worker_agrees "$mib"
}
