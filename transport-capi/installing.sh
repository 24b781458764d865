# shellcheck shell=sh disable=SC2034,SC2154
# What the scripts that install a C library share. It reads their arguments, and expects $crate.
usage() {
    echo "usage: [DESTDIR=STAGE] $0 [--prefix DIR] [--features mpi,ofi,ucx,pmix] [--profile NAME]" >&2
    exit 2
}
prefix=/usr/local features='' profile=release
while [ $# -gt 0 ]; do
    [ $# -ge 2 ] || usage
    case $1 in
    --prefix) prefix=$2 ;;
    --features) features=$2 ;;
    --profile) profile=$2 ;;
    *) usage ;;
    esac
    shift 2
done
case $prefix in /*) ;; *) prefix=$PWD/$prefix ;; esac
root=${DESTDIR:-}$prefix
mkdir -p "$root/include" "$root/lib/pkgconfig"
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT

# build CARGO_OPTION...: sets $built to where the libraries are, $private to what the static one
# must be linked with, and $version.
build() {
    if ! messages=$(cargo rustc --manifest-path "$crate/Cargo.toml" --lib --profile "$profile" "$@" \
        --features "$features" --color never --message-format json-render-diagnostics \
        -- --print native-static-libs 2>"$work/log"); then
        cat "$work/log" >&2
        exit 1
    fi
    built=$(printf '%s\n' "$messages" | sed -n 's|.*"\([^"]*\)/libtransport_[a-z]*\.a".*|\1|p')
    searched=$(printf '%s\n' "$messages" | grep -o '"native=[^"]*"' | grep -vF "$built" |
        sed 's/^"native=\(.*\)"$/-L\1/' | sort -u | tr '\n' ' ')
    private=$searched$(sed -n 's/^note: native-static-libs: //p' "$work/log")
    version=$(cargo pkgid --manifest-path "$crate/Cargo.toml" | sed 's/.*[#@]//')
}

# describe LIBRARY DESCRIPTION CMAKE_PACKAGE SONAME CMAKE_VERSION: writes the files by which
# pkg-config and CMake find it.
describe() {
    escaped=$(printf %s "$prefix" | sed "s/[ #\"'\\]/\\\\&/g")
    cat >"$root/lib/pkgconfig/$1.pc" <<END
prefix=$escaped
libdir=\${prefix}/lib
includedir=\${prefix}/include

Name: $1
Description: $2
Version: $version
Cflags: -I\${includedir}
Libs: -L\${libdir} -l$1
Libs.private: $private
END
    mkdir -p "$root/lib/cmake/$3"
    cat >"$root/lib/cmake/$3/$3Config.cmake" <<END
get_filename_component(_prefix "\${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
if(NOT TARGET $3::$3)
  add_library($3::$3 SHARED IMPORTED)
  set_target_properties($3::$3 PROPERTIES
    IMPORTED_LOCATION "\${_prefix}/lib/$4" INTERFACE_INCLUDE_DIRECTORIES "\${_prefix}/include")
endif()
unset(_prefix)
END
    cat >"$root/lib/cmake/$3/$3ConfigVersion.cmake" <<END
set(PACKAGE_VERSION $5)
if(NOT PACKAGE_FIND_VERSION VERSION_GREATER PACKAGE_VERSION)
  set(PACKAGE_VERSION_COMPATIBLE TRUE)
endif()
if(PACKAGE_FIND_VERSION VERSION_EQUAL PACKAGE_VERSION)
  set(PACKAGE_VERSION_EXACT TRUE)
endif()
END
    echo "installed $1 $version in $root"
}
