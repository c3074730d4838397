# shellcheck shell=bash
# Bash completion for gpuherd and with-gpu. The program answers from its option tables.

# _gpuherd_command INDEX: complete the command that starts at this one of COMP_WORDS.
_gpuherd_command() {
    if declare -F _command_offset >/dev/null; then
        _command_offset "$1"
    elif (($1 == COMP_CWORD)); then
        compopt -o filenames
        mapfile -t COMPREPLY < <(compgen -c -- "${COMP_WORDS[COMP_CWORD]}")
    else
        compopt -o default
    fi
}

_gpuherd() {
    local line=${COMP_LINE:0:COMP_POINT} words=() starts=() answer word gap index

    # Bash also splits at "=" and ":", so join again what no blank divides.
    for ((index = 0; index <= COMP_CWORD; index++)); do
        gap=${line%%[![:space:]]*}
        line=${line#"$gap"}
        word=${line:0:${#COMP_WORDS[index]}}
        line=${line#"$word"}
        if [[ $gap ]] || ((index == 0)); then
            words+=("$word") starts+=("$index")
        else
            words[-1]+=$word
        fi
    done

    mapfile -t answer < <("${1/#\~/$HOME}" --complete "${words[@]}" 2>/dev/null)
    COMPREPLY=()
    case ${answer[0]-} in
    words)
        COMPREPLY=("${answer[@]:1}")
        COMPREPLY=("${COMPREPLY[@]%%$'\t'*}")
        ;;
    files) compopt -o default ;;
    folders) compopt -o dirnames ;;
    command*) _gpuherd_command "${starts[${answer[0]#command }]}" ;;
    esac
}

complete -F _gpuherd gpuherd with-gpu
