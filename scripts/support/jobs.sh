# shellcheck shell=bash
# Checks of whole jobs, for other scripts to source. A failed check prints the job's
# output and the script goes on, to exit with status 1 at its end.

scripts=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
PATH=$PATH:/usr/sbin:/sbin
conda=$(realpath -m "$scripts/../target/conda")
failures=0

# isolate PACKAGES ARGUMENT...: installs the packages, and starts the calling script again in
# namespaces of its own. There it has only loopback, and every process and file in /run, /dev/shm
# and $work goes when it ends.
isolate() {
    if ! is_isolated; then
        # shellcheck disable=SC2086 # a list of names
        "$scripts/support/install" iproute2 $1
        JOBS_ISOLATED=$0 exec "$scripts/support/isolated" \
            unshare --mount --uts --ipc --pid --fork --kill-child --mount-proc "$0" "${@:2}"
    fi
    mount -t tmpfs tmpfs /run
    mount -t tmpfs tmpfs /dev/shm
    # The machine's own name may not resolve here.
    hostname localhost
    work=/run/work
    mkdir "$work"
    output=$work/output
    export TMPDIR=$work
    trap 'exit 130' INT TERM
    trap finish EXIT
}

is_isolated() {
    [ $$ = 1 ] && [ "${JOBS_ISOLATED:-}" = "$0" ]
}

# await_link DEVICE [IP_OPTION...]: the kernel marks a link as running up to a second after it is set
# up, and until then the libraries pass it over.
await_link() {
    for _ in {1..200}; do
        [[ $(ip "${@:2}" link show "$1") != *"state UP"* ]] || return 0
        sleep 0.05
    done
    echo "the link $1 did not come up" >&2
    exit 1
}

# conda_install NAME PACKAGE...: makes the prefix target/conda/NAME, unless it exists.
conda_install() {
    [ -d "$conda/$1/conda-meta" ] ||
        micromamba create --quiet --yes --prefix "$conda/$1" --override-channels --channel conda-forge "${@:2}"
}

# Builds the command with all features, and prints its path.
full_build() {
    MPICC=mpicc.openmpi cargo build --quiet --manifest-path "$scripts/../Cargo.toml" \
        --target-dir "$scripts/../target" -p transport-cli --all-features &&
        realpath "$scripts/../target/debug/transport"
}

finish() {
    [ "$failures" = 0 ] || { echo "$failures checks failed" >&2; exit 1; }
}

usage() {
    echo "usage: $0 $*" >&2
    exit 2
}

# job COMMAND...: runs it with a time limit, and gives its status.
job() {
    timeout --kill-after 10 "${JOB_SECONDS:-600}" "$@" </dev/null >"$output" 2>&1 &
    # Unlike a foreground command, this lets Ctrl-C end the script at once.
    wait $!
}

# judge DESCRIPTION COMMAND...: reports whether the command, a test of the last job, succeeds.
judge() {
    if "${@:2}"; then
        printf 'ok     %4d s  %s\n' "$SECONDS" "$1"
    else
        printf 'FAILED %4d s  %s\n' "$SECONDS" "$1"
        grep -v '^passed ' "$output" | tail -n 40 | sed 's/^/    /'
        failures=$((failures + 1))
    fi
}

said() {
    grep -Eq -- "$1" "$output"
}

# succeeded PATTERN STATUS and failed PATTERN STATUS. Being ended by the time limit is neither.
succeeded() {
    [ "$2" = 0 ] && said "$1"
}

failed() {
    [ "$2" != 0 ] && [ "$2" != 124 ] && [ "$2" != 137 ] && said "$1"
}

# check TEST PATTERN COMMAND...
check() {
    local status=0
    job "${@:3}" || status=$?
    judge "$(describe "${@:3}")" "$1" "$2" "$status"
}

describe() {
    local words="${*##/*/}"
    echo "${words#env }"
}

# prints PATTERN COMMAND...: the command succeeds, and a line of its output matches.
prints() {
    check succeeded "$@"
}

# refuses PATTERN COMMAND...: the command fails, and a line of its output matches.
refuses() {
    check failed "$@"
}

# conforms BACKEND RANKS COMMAND...: the conformance suite passes, on that backend and as one job.
conforms() {
    prints "^${1//+/[+]}, $2 ranks?: [1-9][0-9]* passed, 0 failed" "${@:3}"
}
