//: race work | x[i ^ 1]
KERNEL(barrier_without_the_global_flag) {
    work[G] = x[G];
    barrier(FAULT ? CLK_LOCAL_MEM_FENCE : CLK_GLOBAL_MEM_FENCE);
    y[G] = work[G ^ 1];
}

//: race tile | x[i ^ 1]
KERNEL(barrier_without_the_local_flag) {
    local int tile[64];
    tile[T] = x[G];
    barrier(FAULT ? CLK_GLOBAL_MEM_FENCE : CLK_LOCAL_MEM_FENCE);
    y[G] = tile[T ^ 1];
}

//: race tile | x[i]
KERNEL(group_copy_of_fresh_values) {
    local int tile[64];
    tile[T] = x[G];
    if (!FAULT) barrier(CLK_LOCAL_MEM_FENCE);
    event_t copied = async_work_group_copy(y + GROUP * 64, tile, 64, 0);
    wait_group_events(1, &copied);
}

//: race tile | x[i]
KERNEL(group_copy_whose_source_changes) {
    local int tile[64];
    tile[T] = x[G];
    barrier(CLK_LOCAL_MEM_FENCE);
    event_t copied = async_work_group_copy(y + GROUP * 64, tile, 64, 0);
    if (FAULT) tile[T] = 0;
    wait_group_events(1, &copied);
    tile[T] = 1;
}

//: out-of-bounds rows | x[i]
KERNEL(overrun_of_a_row) {
    local int rows[9][8];
    rows[T / 8][T % 8 + FAULT] = x[G];
    y[G] = rows[T / 8][T % 8 + FAULT];
}
