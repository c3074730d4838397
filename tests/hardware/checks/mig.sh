# shellcheck shell=bash
# MIG slices against nvidia-smi. This only reads: it takes the cards as they are split, or are not.

# smi_slices: a line of "PARENT UUID" for each slice.
smi_slices() {
    nvidia-smi -L | tr -d '():' | awk '$1 == "GPU" { gpu = $2 } $1 == "MIG" { print gpu, $NF }'
}

# status_slices: the same from the snapshot.
status_slices() {
    local index parent
    for index in $(field 'gpus\.[0-9]+\.index'); do
        parent=$(field "gpus\.$index\.parent")
        [[ $parent != [0-9]* ]] || echo "$parent $(field "gpus\.$index\.uuid")"
    done
}

check_mig_slices_are_listed_and_their_parents_are_not_offered() {
    local parent uuid
    read_status
    same slices "$(status_slices)" "$(smi_slices)"
    while read -r parent uuid; do
        same "state of GPU $parent" "$(field "gpus\.$parent\.state")" unavailable
        env -u CUDA_VISIBLE_DEVICES gpuherd run --dry-run --json --gpu "$uuid" --min-memory 0 |
            flatten >plan.txt
        same "the job's list" "$(field visible_devices plan.txt)" "$uuid"
    done < <(smi_slices)
}
