//: race found | 1
KERNEL(same_value_read_by_another) {
    SHARED int found;
    if (T > 10) found = 1;
    if (!FAULT) BARRIER;
    y[G] = found;
}

//: race s | 5
KERNEL(same_value_read_by_its_writers) {
    SHARED int s;
    for (int k = 0; k < 3; k++) {
        s = FAULT ? T : 5;
        y[G] = s;
    }
}

//: race work | x[i ^ 1]
KERNEL(neighbour_in_global_memory) {
    work[G] = x[G];
    if (!FAULT) BARRIER;
    y[G] = work[G ^ 1];
}

//: race work | x[i ^ 32]
KERNEL(neighbour_in_another_group) {
    work[G] = x[G];
    BARRIER;
    y[G] = work[G ^ (FAULT ? 64 : 32)];
}

//: race bins | 16
KERNEL(bins_read_before_all_have_counted) {
    SHARED int bins[4];
    if (T < 4) bins[T] = 0;
    BARRIER;
    atomic_add(bins + T % 4, 1);
    if (!FAULT) BARRIER;
    y[G] = bins[T % 4];
}

//: race count | x[i]
KERNEL(last_by_number_reads_the_total) {
    atomic_add(count, x[G]);
    BARRIER;
    if (FAULT && GROUP == 3 && T == 0) work[0] = *count;
    y[G] = x[G];
}

//: race work | x[i]
KERNEL(all_fence_and_one_takes_the_ticket) {
    SHARED int is_last;
    work[G] = x[G];
    FENCE;
    if (!FAULT) BARRIER;
    if (T == 0) is_last = atomic_add(count, 1) == 3;
    BARRIER;
    if (is_last) {
        for (int k = T; k < 256; k += 64) y[k] = work[k];
        if (T == 0) *count = 0;
    }
}

//: race work | x[i]
KERNEL(fence_before_the_data) {
    y[G] = x[G];
    if (T > 0) return;
    if (FAULT) FENCE;
    work[GROUP] = GROUP;
    if (!FAULT) FENCE;
    if (atomic_add(count, 1) == 3) work[4] = work[0] + work[1] + work[2] + work[3];
}

//: race count | x[i]
KERNEL(lock) {
    y[G] = x[G];
    for (bool is_done = T > 0; !is_done;) {
        if (atomic_cmpxchg(count, 0, 1) == 0) {
            FENCE;
            count[1] += x[G];
            if (!FAULT) FENCE;
            atomic_xchg(count, 0);
            is_done = true;
        }
    }
}

//: race count | x[i]
KERNEL(look_before_an_atomic) {
    if (FAULT) work[G] = *count, atomic_add(count, 1);
    else if (x[G] > *count) atomic_max(count, x[G]);
    y[G] = x[G];
}

//: race halves | x[i ^ 1]
KERNEL(halves_of_a_word) {
    SHARED short halves[65];
    halves[T] = x[G];
    if (FAULT) halves[T + 1] = -1;
    BARRIER;
    y[G] = halves[T ^ 1];
}

//: uninitialized work | x[i]
KERNEL(sum_into_scratch) {
    if (!FAULT) work[G] = 0;
    atomic_add(work + G, x[G]);
    y[G] = work[G];
}

//: uninitialized y | x[i]
KERNEL(private_array_summed_unset) {
    int sums[4];
    for (int k = 0; k < (FAULT ? 3 : 4); k++) sums[k] = 0;
    sums[x[G] % 4] += x[G];
    y[G] = sums[0] + sums[1] + sums[2] + sums[3];
}

//: uninitialized y | x[i] > 3 ? x[i] : 0
KERNEL(variable_set_on_one_path) {
    int value;
    if (x[G] > 3) value = x[G];
    else if (!FAULT) value = 0;
    y[G] = value;
}

//: uninitialized wanted | i % 64 < 40 ? x[i] : 0
KERNEL(branch_on_unset) {
    SHARED int wanted[64];
    if (T < 40 || !FAULT) wanted[T] = T < 40;
    y[G] = 0;
    if (wanted[T]) y[G] = x[G];
}

//: uninitialized places | x[i]
KERNEL(address_from_unset) {
    SHARED int places[64];
    if (T < 63 || !FAULT) places[T] = G;
    y[G] = x[places[T] & 255];
}

//: uninitialized tile | i % 64 < 40 ? x[i] : 0
KERNEL(unset_lanes_compute_and_are_dropped) {
    SHARED float tile[64];
    if (T < 40) tile[T] = x[G];
    float value = tile[T], largest = value > 0 ? value : 0;
    int rounded = (int)(exp(log(largest)) + sin(value) * 1e-3f + 0.5f);
    y[G] = T < (FAULT ? 41 : 40) ? rounded : 0;
}

//: uninitialized y | x[i]
KERNEL(some_bits_of_a_word) {
    int words[2], at = x[G] % 2;
    words[at] = (words[at] & ~0x70) | x[G] << 4;
    y[G] = words[at] >> 4 & (FAULT ? 15 : 7);
}

FUNCTION void fill(int *items, int count, int value) {
    for (int k = 0; k < count; k++) items[k] = value;
}

//: out-of-bounds | 2 * x[i]
KERNEL(private_overrun_into_a_neighbour) {
    int first[4], second[4], third[4];
    fill(first, 4, x[G]);
    fill(third, 4, 0);
    fill(second, FAULT ? 5 : 4, x[G]);
    y[G] = first[T % 4] + second[T % 4] + third[1];
}

CONSTANT int steps[4] = { 0, 1, 2, 3 };

//: out-of-bounds steps | i % 4
KERNEL(constant_overrun) {
    int step = steps[T % (FAULT ? 5 : 4)];
    y[G] = T % 4 + 0 * step;
}

//: out-of-bounds x | i ? x[i - 1] : 0
KERNEL(read_before_the_start) {
    int left = x[FAULT || G ? G - 1 : 0];
    y[G] = G ? left : 0;
}

//: out-of-bounds matrix | x[i ^ 63]
KERNEL(matrix_as_one_row) {
    SHARED int matrix[8][8];
    matrix[0][T] = x[G];
    BARRIER;
    y[G] = matrix[0][FAULT ? 64 - T : 63 - T];
}

//: none | x[i]
KERNEL(pointer_outside_and_back) {
    int items[4], others[4];
    int *end = items + 4;
    GLOBAL const int *before = x - 1000;
    others[T % 4] = 0;
    end[-1] = before[1000 + G];
    y[G] = items[3] + others[T % 4];
}
