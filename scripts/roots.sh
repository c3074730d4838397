# shellcheck shell=bash
# Sourced by the scripts that need a bare system of some release of Debian or Ubuntu.

readonly CLEAN_ENV=(env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin LANG=C.UTF-8 TERM=xterm)

# os_release KEY: of the system that this runs on.
os_release() {
    sed -n "s/^$1=//p" /etc/os-release | tr -d '"'
}

# bootstrap NAME RELEASE [MMDEBSTRAP-OPTION...]: sets $cached to a root that is made only once.
bootstrap() {
    # shellcheck disable=SC2016 # apt expands it
    local format='$(REPO_URI)' components=main mirror
    cached=$GPUHERD_TOOLS-$1-$2
    ((EUID == 0)) || die "making a bare system needs root"
    scripts/deps roots
    [[ ! -d $cached ]] || return 0
    mirror=$(apt-get indextargets --format "$format" "Release: $(os_release VERSION_CODENAME)" |
        sed -n 1p)
    [[ $(os_release ID) != ubuntu ]] || components=main,universe
    say "making $cached"
    rm -rf --one-file-system "$cached.new"
    mmdebstrap --quiet --variant=minbase --components="$components" "${@:3}" "$2" "$cached.new" \
        "$mirror"
    mv "$cached.new" "$cached"
}

# make_root FOLDER RELEASE: a fresh system with nothing but apt.
make_root() {
    local cached
    bootstrap bare "$2"
    cp -a "$cached" "$1"
    cp --remove-destination /etc/{resolv.conf,hosts} "$1/etc"
}

# in_root FOLDER COMMAND...: its mounts and processes end with it.
in_root() {
    # shellcheck disable=SC2016 # the inner shell expands these
    "${CLEAN_ENV[@]}" HOME=/root unshare --mount --pid --fork --kill-child sh -ec '
        mount --bind "$0" "$0" && cd "$0"
        mount --rbind /dev dev && mount --rbind /sys sys && mount -t proc proc proc
        pivot_root . mnt && umount --lazy /mnt && cd /
        "$@"' "$@"
}
