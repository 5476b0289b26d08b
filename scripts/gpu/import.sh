#!/usr/bin/env bash
# Imports the APEX samples on an NVIDIA GPU. KERNCASE names a binary with the `cuda` feature.
# shellcheck disable=SC2317,SC2329 # `run` is called through `expect`.
set -euo pipefail

kerncase=$(realpath "$(command -v "${KERNCASE:-kerncase}")")
samples=$(realpath "$(dirname "$0")/../../tests/captures/apex")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
misses=0

# expect WHAT COUNT PATTERN COMMAND…: that many lines of the command's output match.
expect() {
    local what=$1 count=$2 pattern=$3 output
    shift 3
    output=$("$@" 2>&1) || true
    if [[ $(grep -cE "$pattern" <<<"$output") == "$count" ]]; then
        echo "ok    $what"
    else
        printf 'MISS  %s\n%s\n' "$what" "$output"
        misses=$((misses + 1))
    fi
}

run() { "$kerncase" run --api cuda --format json "$@"; }

expect "eleven samples reproduce their outputs, and one its fault" 12 ': reproduces (the recording|a fault) on' \
    "$kerncase" import "$samples" --into .
fault=cases/Demo_gather_00000077E700.toml
mapfile -t sound < <(find cases -name '*.toml' ! -path "$fault")
expect "samples 01 to 11 pass" 11 '"status":"pass"' run "${sound[@]}"
expect "sample 12 fails as a crash" 1 '"reason":"crash"' run "$fault"
expect "the partly written output starts out blank" 1 '^init = 2071690107$' cat cases/Demo_markWindow_00100016.toml
expect "a second import adds nothing" 1 '^0 added, 12 imported already$' "$kerncase" import "$samples" --into .

sed -i 's/picked\[i\] = table/if (table) picked[i] = table/' kernels/Demo_gather.cu
expect "once its kernel is fixed, sample 12 asks for snapshots" 1 '"reason":"snapshot-new"' run "$fault"
"$kerncase" accept >/dev/null
expect "and then passes" 1 '"status":"pass"' run "$fault"

# In the samples, a function's braces stand alone in the first column.
sed -i '/^extern "C" __global__/,/^}/ { /^{/,/^}/ { /^[{}]/!d } }' kernels/*.cu
expect "each of the eleven fails with its kernel's body emptied" 11 '"reason":"(unwritten|snapshot-changed)"' run "${sound[@]}"
expect "so does the fixed sample 12" 1 '"reason":"snapshot-changed"' run "$fault"

expect "an emptied kernel does not reproduce at import" 1 'does not reproduce the recording' \
    "$kerncase" import "$samples"/07-* --kernel kernels/Demo_markWindow.cu --into emptied
expect "and its output stays checked" 1 '"reason":"unwritten"' run emptied/cases

exit $((misses > 0))
