#!/usr/bin/env bash
# Imports a small transformer's training step from PyTorch, with its allocator's pools and without, on a Hopper GPU.
# Needs cuobjdump, and a python3 with PyTorch. $KERNCASE is the binary.
set -uo pipefail

kerncase=$(realpath "${KERNCASE:?name the kerncase binary}")
programs=$(realpath "$(dirname "$0")/../../tests/programs")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work" || exit
misses=0

# into PROJECT
into() {
    "$kerncase" record --out "$1.captures" -- python3 "$programs/transformer.py" &&
        "$kerncase" import "$1.captures" --into "$1" >"$1.log"
}

stored() { find "$1/cases" "$1/snapshots" -type f -exec cat {} + | wc -c; }

# want WHAT CONDITION
want() {
    if (($2)); then echo "ok    $1"; else echo "MISS  $1" && misses=$((misses + 1)); fi
}

into pooled &
PYTORCH_NO_CUDA_MEMORY_CACHING=1 into separate
wait
grep -v -e '^added' -e ': reproduces the recording' pooled.log

launches=$(find pooled.captures -name '*.launch' | wc -l)
cases=$(find pooled/cases -name '*.toml' | wc -l)
reproduced=$(grep -c ': reproduces the recording' pooled.log)
want "$reproduced of $launches launches are cases that reproduce" "10 * reproduced >= 9 * launches && launches > 0"
untyped=$(grep -c ' untyped' pooled.log)
want "$untyped of $cases cases have a buffer of no known type" "10 * untyped <= cases"
with=$(stored pooled) without=$(stored separate)
want "they take $with bytes, and $without without pools" "10 * with <= 12 * without"

find pooled/kernels -type f -print0 | xargs -0 -n 1 -P "$(nproc)" python3 "$programs/empty_kernels.py"
failed=$("$kerncase" run pooled/cases --format json | grep -cE '"reason":"(unwritten|snapshot-changed)"')
want "$failed of $cases cases fail with their kernels emptied" "failed == cases"
exit $((misses > 0))
