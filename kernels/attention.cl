// Causal attention with a running softmax. One work-item makes one row of one head.
kernel void attention(global const half *q, global const half *k, global const half *v, global half *out) {
    uint row = get_global_id(0), head = get_global_id(1) * get_global_size(0);
    float top = -INFINITY, total = 0, mixed[DEPTH] = {0};
    // PoCL 7.1 miscompiles this loop when its test is written with <=.
    for (uint past = 0; past < row + 1; past++) {
        float score = 0;
        for (uint d = 0; d < DEPTH; d++) score += vload_half((head + row) * DEPTH + d, q) * vload_half((head + past) * DEPTH + d, k);
        score *= rsqrt((float)DEPTH);
        float fade = exp(top - fmax(top, score)), weight = exp(score - fmax(top, score));
        top = fmax(top, score);
        total = total * fade + weight;
        for (uint d = 0; d < DEPTH; d++) mixed[d] = mixed[d] * fade + weight * vload_half((head + past) * DEPTH + d, v);
    }
    for (uint d = 0; d < DEPTH; d++) vstore_half_rte(mixed[d] / total, (head + row) * DEPTH + d, out);
}
