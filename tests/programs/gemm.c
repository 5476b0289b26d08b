// One matrix product through CLBlast.

#include "common.h"
#include <clblast_c.h>

#define SIDE 48

int main(void) {
    start();
    static float values[SIDE * SIDE];
    for (int i = 0; i < SIDE * SIDE; i++) values[i] = (float)(i % 7);
    cl_mem matrices[3];
    for (int i = 0; i < 3; i++) matrices[i] = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof values, values, NULL);
    REQUIRE(CLBlastSgemm(CLBlastLayoutRowMajor, CLBlastTransposeNo, CLBlastTransposeNo, SIDE, SIDE, SIDE, 1, matrices[0],
                         0, SIDE, matrices[1], 0, SIDE, 0, matrices[2], 0, SIDE, &queue, NULL) == CLBlastSuccess);
    float corner, expected = 0;
    for (int k = 0; k < SIDE; k++) expected += values[k] * values[k * SIDE];
    OK(clEnqueueReadBuffer(queue, matrices[2], CL_TRUE, 0, sizeof corner, &corner, 0, NULL, NULL));
    REQUIRE(corner == expected);
    return 0;
}
