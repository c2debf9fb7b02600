/* Memory, and whether a GPU took part in these tests. */
#include "model/cuda/cuda_backend.h"
#include "tests/model/ops_case.h"

TEST(a_gpu_takes_part) {
    Error err;
    if (cuda_is_emulated() || !cuda_device_present(&err)) {
        test_skip(cuda_is_emulated() ? "the CUDA backend is emulated" : err.message);
        return;
    }
    Backend *backend = cuda_backend_open(PRECISION_AUTO, &err);
    REQUIRE_OK(backend, err);
    CU_ASSERT_EQUAL(backend->act, DTYPE_BF16);
    backend_close(backend);
}

BACKEND_TEST(uploads_of_any_size_arrive_though_the_source_is_reused_at_once) {
    static const int64_t sizes[] = {1, 300, 3 << 20, 7, (40 << 20) + 5, 4096};
    int64_t total = 0;
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        total += sizes[i];
    REQUIRE(backend->ops->available_bytes(backend) > total);
    Tensor all = {.data = OP(backend, allocate, total), .dtype = DTYPE_I8, .rows = total, .cols = 1};
    REQUIRE(all.data);
    uint8_t *want = NEW(uint8_t, total), *host = NEW(uint8_t, total);
    for (int64_t i = 0; i < total; i += 251)
        want[i] = (uint8_t)(random_bits(1, i) | 1);
    for (int64_t i = 0, offset = 0; offset < total; offset += sizes[i++]) {
        memcpy(host, want + offset, sizes[i]);
        OP(backend, upload, tensor_rows(all, offset, sizes[i]), host);
        memset(host, 0x55, sizes[i]);
    }
    OP(backend, download, host, all);
    CU_ASSERT(memcmp(host, want, total) == 0);
    OP(backend, release, all.data);
    free(want);
    free(host);
}
