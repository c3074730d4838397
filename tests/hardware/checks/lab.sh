# shellcheck shell=bash
# Submitted jobs, --enforce, the account, the gateway and the self-test, on a real load.

needs_own_pids() {
    start_load gpuherd run --gpu "$GPU"
    [[ $(smi_processes "$GPU") == *"$LOAD "* ]] || skip "the driver's PIDs are another namespace's"
    stop_load
    eventually gpu_is_unused
}

check_self_test_passes() {
    CUDA_VISIBLE_DEVICES=$(smi uuid "$GPU") exits 0 gpuherd doctor --self-test
}

check_submit_runs_each_task_on_the_gpu() {
    gpuherd submit --gpu "$GPU" --memory auto --array 1-3 gpuherd-load "$LOAD_MIB" 0
    exits 0 gpuherd wait --timeout 120s
    same "the last task's GPU" "$(gpuherd logs 1.3)" "$(smi uuid "$GPU")"
}

check_enforce_kills_a_load_above_its_share() {
    needs_own_pids
    exits 137 gpuherd run --gpu "$GPU" --memory 512M --enforce kill gpuherd-load "$LOAD_MIB" 30
}

is_accounted_as_active() {
    gpuherd usage --usage-dir account --by gpu --json | flatten >usage.txt
    field 'rows\.[0-9]+\.active_gpu_secs' usage.txt | grep -q '^[1-9]' || fail "$(<usage.txt)"
}

check_usage_counts_a_load_as_active() {
    gpuherd agent --usage-dir account --interval 100ms &
    start_load gpuherd run --gpu "$GPU"
    eventually is_accounted_as_active
}

load_is_listed() {
    [[ $(smi_processes "$GPU") ]] || fail "nvidia-smi lists no process"
}

# The load never answers a health check, but it is started and stopped as any server is.
check_gateway_starts_a_replica_and_a_kill_frees_its_gpu() {
    printf '[load]\ncommand = sh -c "exec gpuherd-load %s 300" {port}\nmin-replicas = 1\n' \
        "$LOAD_MIB" >models.ini
    CUDA_VISIBLE_DEVICES=$(smi uuid "$GPU") gpuherd gateway --listen 0 --models models.ini &
    LOAD=$!
    eventually load_is_listed
    stop_load
    eventually gpu_is_unused
}
