#include "model/cpu/cpu_backend.h"
#include "tests/support/tiny_model.h"

static const char LARGE[] = "{\"vocab_size\": 151936, \"hidden_size\": 8, \"num_hidden_layers\": 1}";

TEST(the_logits_buffer_does_not_grow_with_the_batch) {
    Error err;
    Backend *backend = cpu_backend_open(PRECISION_F32, cpu_best_isa(), &err);
    REQUIRE_OK(backend, err);
    TinyModel tiny;
    tiny_model_open(&tiny, backend, STATE_NONE, LARGE);
    int64_t bytes[2];
    for (int i = 0; i < 2; i++) {
        PassPlan plan = {.rows = i ? 8192 : 512,
                         .positions = 512,
                         .logits_rows = pass_logits_rows(&tiny.config, backend->traits),
                         .backward = true};
        bytes[i] = pass_bytes(&tiny.config, DTYPE_F32, plan);
    }
    CU_ASSERT(bytes[0] < backend->traits.logits_bytes + (2 << 20));
    CU_ASSERT(bytes[1] - bytes[0] < 8192 * 4096); /* a row of logits alone is 600,000 bytes */
    tiny_model_close(&tiny);
    backend_close(backend);
}

TEST(the_last_row_is_right_past_two_billion_logits) {
    enum { SEQUENCES = 142, TARGETS = 100 };
    Error err;
    Backend *backend = cpu_backend_open(PRECISION_F32, cpu_best_isa(), &err);
    REQUIRE_OK(backend, err);
    TinyModel tiny;
    tiny_model_open(&tiny, backend, STATE_NONE, LARGE);
    Sequence all[SEQUENCES];
    for (int i = 0; i < SEQUENCES; i++)
        all[i] = random_sequence((uint64_t)i, TARGETS + 1, 0, 1);
    float *together = tiny_model_logprobs(&tiny, all, SEQUENCES),
          *alone = tiny_model_logprobs(&tiny, all + SEQUENCES - 1, 1);
    for (int i = 0; i < TARGETS; i++)
        CHECK_NEAR(together[(SEQUENCES - 1) * TARGETS + i], alone[i], 1e-5);
    free(together);
    free(alone);
    sequences_free(all, SEQUENCES);
    tiny_model_close(&tiny);
    backend_close(backend);
}
