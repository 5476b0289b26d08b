#!/usr/bin/env bash
# Records real programs on a Hopper GPU, imports them, and checks that the cases pass, and fail with emptied kernels.
# Needs nvcc, cuobjdump, and a python3 with PyTorch, Triton, JAX and CuPy. $KERNCASE is the binary.
# Without OpenCL's headers, $OPENCL_PROGRAM names a build of tests/programs/opencl.c.
# shellcheck disable=SC2317,SC2329 # The functions are called through `check`.
set -uo pipefail

kerncase=$(realpath "${KERNCASE:?name the kerncase binary}")
programs=$(realpath "$(dirname "$0")/../../tests/programs")
toolkit=$(dirname "$(dirname "$(realpath "$(command -v nvcc)")")")
opencl=$(realpath -m "${OPENCL_PROGRAM:-/nonexistent}")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work" || exit

cuda=$work/cuda
nvcc -arch=sm_90 "$programs/cuda.cu" -o "$cuda" -L"$toolkit/lib64/stubs" -lcuda || exit
if [[ -z ${OPENCL_PROGRAM:-} ]]; then
    opencl=$work/opencl
    cc "$programs/opencl.c" -o "$opencl" -I"$toolkit/include" -L"$toolkit/lib64" -lOpenCL -lpthread -ldl || exit
fi
# The toolkit's own OpenCL loader, which knows no layers.
export LD_LIBRARY_PATH=$toolkit/lib64${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} OCL_ICD_FILENAMES=libnvidia-opencl.so.1

# verdicts STATUS COUNT: runs the cases, and wants COUNT results, all of them with STATUS, which is a pattern.
verdicts() {
    "$kerncase" run --format json | tee results
    [[ $(wc -l <results) -eq $2 && $(grep -cE "$1" results) -eq $2 ]]
}

# round_trip COUNT RECORD_ARGUMENTS...
round_trip() {
    local count=$1
    shift
    "$kerncase" record --out captures "$@" && "$kerncase" import captures --into . && rm -r captures &&
        verdicts '"status":"pass"' "$count" &&
        find kernels -type f -exec python3 "$programs/empty_kernels.py" {} + &&
        verdicts '"reason":"(snapshot-changed|unwritten)"' "$count"
}

from_source() {
    echo '__global__ void add(int *sum, const int *term, int n) { if (threadIdx.x < n) sum[threadIdx.x] += term[threadIdx.x]; }' >add.cu
    "$kerncase" record --out captures --kernel add -- "$cuda" basic && "$kerncase" import captures --into . --kernel add.cu &&
        verdicts '"status":"pass"' 1 && find . -name add.cu -exec sed -i 's/+=/-=/' {} + && verdicts '"reason":"snapshot-changed"' 1
}

reproduces_fault() {
    ! "$kerncase" record --out captures --on-failure -- "$1" fault && {
        "$kerncase" import captures --into .
        verdicts '"reason":"crash"' 1
    }
}

names_what_it_leaves_out() {
    "$kerncase" record --out captures --wait 3s -- "$cuda" "$1" 2>said
    local code=$? reason
    cat said
    for reason in "${@:2}" 'await_flag: .* busy' 'recorded nothing'; do
        grep -q "$reason" said || return
    done
    return "$code"
}

fault_in_graph() {
    "$kerncase" record --out captures --on-failure -- "$cuda" graph_fault && {
        "$kerncase" import captures --into .
        verdicts '"reason":"crash"' 1
    }
}

# kernels FOLDER: the name of each launch in a recording.
kernels() { sed -n 's/^recorded\t[0-9]*-//p' "$1/kerncase.journal" | sort; }

# most_pass FOLDER PERCENT: that many of a recording's launches become cases that pass.
most_pass() {
    "$kerncase" import "$1" --into .
    local passed launches
    passed=$("$kerncase" run --format json | grep -c '"status":"pass"')
    launches=$(kernels "$1" | wc -l)
    echo "$passed of $launches pass"
    ((launches > 0 && 100 * passed >= $2 * launches))
}

# A step gives every launch under a graph that it gives without one, and the same weights as without the recorder.
pytorch_graph() {
    python3 "$programs/graph_models.py" torch-graph >plain.sum &
    "$kerncase" record --out eager --frames 2 -- python3 "$programs/graph_models.py" torch >eager.sum &
    "$kerncase" record --out graph --frames 2 -- python3 "$programs/graph_models.py" torch-graph >graph.sum
    wait
    [[ -s plain.sum ]] && cmp plain.sum graph.sum && cmp plain.sum eager.sum && [[ -n $(kernels eager) ]] &&
        ! comm -23 <(kernels eager) <(kernels graph) | grep . && most_pass graph 90
}

# The autotuner may choose otherwise in each run, so the weights are compared without it.
jax_weights() {
    export XLA_FLAGS=--xla_gpu_autotune_level=0 XLA_PYTHON_CLIENT_PREALLOCATE=false
    python3 "$programs/graph_models.py" jax >plain.sum &
    "$kerncase" record --out captures -- python3 "$programs/graph_models.py" jax >recorded.sum
    wait
    [[ -s plain.sum ]] && cmp plain.sum recorded.sum
}

# With the defaults, nothing is left out but the autotuner's trials.
jax_cases() {
    "$kerncase" record --out captures -- python3 "$programs/graph_models.py" jax &&
        ! grep -E '^(stopped|skipped)' captures/kerncase.journal | grep -v autotuner && most_pass captures 80
}

# check NAME COMMAND...: runs a check in the background, in a folder of its own.
check() {
    mkdir "$1.check"
    (cd "$1.check" && "${@:2}" >log 2>&1 && touch ok) &
}

check nvcc round_trip 3 -- "$cuda" basic
check variables round_trip 2 -- "$cuda" variables
check attributes round_trip 2 -- "$cuda" attributes
check memories round_trip 3 -- "$cuda" memories
check textures round_trip 1 -- "$cuda" textures
check driver-api round_trip 1 -- "$cuda" driver
check threads round_trip 12 --every 1 -- "$cuda" threads
check graph-captured round_trip 15 --every 1 -- "$cuda" graph_captured
check graph-built round_trip 12 --every 1 -- "$cuda" graph_built
check graph-updated round_trip 21 --every 1 -- "$cuda" graph_updated
check graph-neighbours round_trip 2 --every 1 -- "$cuda" graph_neighbours
check graph-in-part round_trip 3 --kernel add --every 1 -- "$cuda" graph_captured graph_built graph_updated
check graph-later round_trip 1 --frames 17 -- "$cuda" graph_updated
check graph-fault fault_in_graph
check pytorch-graph pytorch_graph
check jax-weights jax_weights
check jax-cases jax_cases
check cupy round_trip 1 -- python3 "$programs/frameworks.py" cupy
check triton round_trip 1 -- python3 "$programs/frameworks.py" triton
check pytorch round_trip 2 -- python3 "$programs/frameworks.py" torch
check opencl round_trip 9 --every 1 -- "$opencl" basic buffers images events linked
check from-source from_source
check cuda-fault reproduces_fault "$cuda"
check opencl-fault reproduces_fault "$opencl"
wait
check left-out names_what_it_leaves_out unfaithful 'indirect: pointers are stored'
check graph-left-out names_what_it_leaves_out graph_unfaithful 'graph: it allocates' 'graph: it has a conditional'
wait

missed=0
for folder in *.check; do
    if [[ -e $folder/ok ]]; then
        echo "ok   record ${folder%.check}"
    else
        echo "MISS record ${folder%.check}"
        tail -n 20 "$folder/log"
        missed=1
    fi
done

echo "One launch that is not selected, without and with the recorder; then recording 256 MiB:"
for program in "$cuda" "$opencl"; do
    "$program" many
    "$kerncase" record --out captures -- "$program" many 2>/dev/null
    "$kerncase" record --out captures -- "$program" large 2>&1 | head -n 1
    rm -r captures
done
echo "A graph of 1,000 kernels that are not selected, without and with the recorder:"
"$cuda" graph_many
"$kerncase" record --out captures -- "$cuda" graph_many 2>/dev/null
echo "Copying 256 MiB twice:"
head -c 256M /dev/urandom >bytes
TIMEFORMAT='%R s'
time { cp bytes first && cp bytes second; }
exit $missed
