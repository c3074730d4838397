# shellcheck shell=bash
# `gpuherd status` against nvidia-smi.

check_status_names_the_same_gpus() {
    read_status
    # Slices come last, and have a check of their own.
    local whole
    whole=$(smi index | paste -sd '|')
    same indices "$(field "gpus\.($whole)\.index")" "$(smi index)"
    same UUIDs "$(field "gpus\.($whole)\.uuid")" "$(smi uuid)"
    same names "$(field "gpus\.($whole)\.name")" "$(smi name)"
    same driver "$(field driver)" "$(smi driver_version "$GPU")"
}

# readings_agree STATE
readings_agree() {
    local total used free util celsius watts
    read_status
    IFS=', ' read -r total used free util celsius watts < <(smi \
        memory.total,memory.used,memory.free,utilization.gpu,temperature.gpu,power.draw "$GPU")
    same state "$(field "gpus.$GPU.state")" "$1"
    near "total memory" "$(field "gpus.$GPU.vram_total_mib")" "$total" 1
    near "used memory" "$(field "gpus.$GPU.vram_used_mib")" "$used" 4
    near "free memory" "$(field "gpus.$GPU.vram_free_mib")" "$free" 4
    near use "$(field "gpus.$GPU.utilization_pct")" "$util" 10
    near temperature "$(field "gpus.$GPU.temperature_celsius")" "$celsius" 3
    near power "$(field "gpus.$GPU.power_watts")" "$watts" 15
}

check_status_reads_an_idle_gpu() {
    eventually readings_agree idle
}

gpu_is_working() {
    read_status
    near use "$(field "gpus.$GPU.utilization_pct")" 100 50
}

check_status_follows_a_load_as_it_comes_and_goes() {
    start_load env "CUDA_VISIBLE_DEVICES=$(smi uuid "$GPU")"
    eventually gpu_is_working
    eventually readings_agree busy
    stop_load
    eventually readings_agree idle
}

# process_field PID KEY
process_field() {
    local row
    row=$(sed -nE "s/^(gpus\.$GPU\.processes\.[0-9]+)\.pid=$1\$/\1/p" status.txt)
    field "$row.$2"
}

process_is_working() {
    read_status
    near "the process's use" "$(process_field "$1" utilization_pct)" 100 50
}

check_status_lists_the_process() {
    local pid mib
    start_load env "CUDA_VISIBLE_DEVICES=$(smi uuid "$GPU")"
    read -r pid mib < <(smi_processes "$GPU") || skip "nvidia-smi lists no processes here"
    read_status
    same kind "$(process_field "$pid" kind)" compute
    near memory "$(process_field "$pid" vram_mib)" "$mib" 4
    ((pid == LOAD)) || skip "memory agrees, but the driver's PIDs are another namespace's"
    same command "$(process_field "$pid" command)" "gpuherd-load $LOAD_MIB 300"
    same user "$(process_field "$pid" user)" "$(id -un 2>/dev/null)"
    eventually process_is_working "$pid"
}

process_holds_all_used_memory() {
    read_status
    near memory "$(process_field "$1" vram_mib)" "$(field "gpus.$GPU.vram_used_mib")" 256
}

check_status_counts_managed_memory_for_its_process() {
    local pid
    start_load env "CUDA_VISIBLE_DEVICES=$(smi uuid "$GPU")" CUDA_LOAD_MANAGED=1
    read -r pid _ < <(smi_processes "$GPU") || skip "nvidia-smi lists no processes here"
    ((pid == LOAD)) || skip "the driver's PIDs are another namespace's"
    eventually process_holds_all_used_memory "$pid"
}
