# shellcheck shell=bash disable=SC2034 # the scripts that source it use these
# Sourced by the scripts that build for glibc 2.28, with conda-forge's compiler and libraries.

readonly KIT=$GPUHERD_TOOLS-portable OLDEST_GLIBC=2.28
readonly SYSROOT=$KIT/x86_64-conda-linux-gnu/sysroot
readonly PORTABLE=(-DCMAKE_C_COMPILER="$KIT/bin/x86_64-conda-linux-gnu-gcc"
    -DCMAKE_PREFIX_PATH="$KIT" -DCMAKE_EXE_LINKER_FLAGS="-Wl,-rpath-link,$KIT/lib")

# conda-forge has no libnats, and Debian's build needs a newer glibc. This is Debian 13's source.
readonly NATS_URL=http://deb.debian.org/debian/pool/main/n/nats.c/nats.c_3.10.1.orig.tar.gz
readonly NATS_SHA256=1765533bbc1270ab7c89e3481b4778db7d1e7b4db2fa906b6602cd5c02846222

build_nats() {
    local source=${GPUHERD_NATS_SOURCE:-$KIT/src/nats} build=$KIT/src/nats-build
    if [[ ! -d $source ]]; then
        mkdir -p "$KIT/src"
        curl --fail --silent --show-error --location --output "$KIT/src/nats.tar.gz" "$NATS_URL" ||
            die "name a folder with the source of nats.c 3.4 or later in GPUHERD_NATS_SOURCE"
        sha256sum --check --quiet <<<"$NATS_SHA256 $KIT/src/nats.tar.gz"
        tar --extract --file "$KIT/src/nats.tar.gz" --one-top-level="$source" --strip-components 1
    fi
    cmake -S "$source" -B "$build" -Wno-dev "${PORTABLE[@]}" -DBUILD_TESTING=OFF \
        -DCMAKE_BUILD_TYPE=Release -DCMAKE_C_FLAGS=-w -DCMAKE_INSTALL_PREFIX="$KIT" \
        -DCMAKE_INSTALL_LIBDIR=lib -DNATS_BUILD_STREAMING=OFF -DNATS_BUILD_EXAMPLES=OFF \
        -DNATS_BUILD_LIB_STATIC=OFF >/dev/null
    cmake --build "$build" --parallel "$(nproc)" --target install >/dev/null
    install -D -m 644 "$source/LICENSE" "$KIT/share/licenses/libnats/LICENSE"
}

# From here on, pkg-config sees only the kit.
use_kit() {
    GPUHERD_TOOLS=$KIT scripts/deps portable
    [[ -d $KIT/conda-meta ]] || die "this needs micromamba, mamba or conda"
    export PKG_CONFIG_LIBDIR=$KIT/lib/pkgconfig
    [[ -e $KIT/share/licenses/libnats/LICENSE ]] || build_nats
}
