# shellcheck shell=bash
# `gpuherd run --memory auto` against nvidia-smi.

check_auto_learns_a_loads_size() {
    local mib peak
    start_load gpuherd run --gpu "$GPU"
    mib=$(smi_processes "$GPU" | sed -n "s/^$LOAD //p")
    stop_load
    [[ $mib ]] || skip "the driver's PIDs are another namespace's"

    for _ in first second; do
        gpuherd run --gpu "$GPU" --timeout 30s --memory auto gpuherd-load "$LOAD_MIB" 3 >load.txt
    done
    gpuherd history --json | flatten >history.txt
    peak=$(field runs.1.peak_vram_per_gpu_mib history.txt)
    same "the first run's claim" "$(field runs.1.claim history.txt)" whole
    near "the first run's peak" "$peak" "$mib" 64
    near "the second run's claim" "$(field runs.0.claim_mib history.txt)" $((peak * 12 / 10)) 1
}
