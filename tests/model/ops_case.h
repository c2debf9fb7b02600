/* One trial of an operation: its tensors on a backend, each with a twin on the host for the reference. */
#pragma once
#include "tests/model/ops_reference.h"
#include "tests/support/backends.h"
#include "tests/support/test.h"

typedef struct {
    Tensor tensor;
    Matrix host; /* what the tensor should hold */
    const char *name;
    Tensor block;   /* the bytes of the tensor and the guards around it */
    uint8_t *saved; /* a copy of the block, for RUN */
} Twin;

/* Views of a flat tensor may start at any element. */
typedef enum { ALIGNED, SHIFTED } Placement;

typedef struct {
    Backend *backend;
    Placement placement;
    char label[96];
    LIST(Twin *) twins;
} OpsCase;

OpsCase case_begin(Backend *backend, Placement placement, const char *label_format, ...) PRINTF_LIKE(3);
/* Checks that the guards are whole, and that no tensor changed after its twin was last set or checked. */
void case_end(OpsCase *c);

/* The case owns these. A blank one holds NaN, or -1 as integers. */
Twin *twin_blank(OpsCase *c, const char *name, DType dtype, int64_t rows, int64_t cols);
Twin *twin_random(OpsCase *c, const char *name, DType dtype, int64_t rows, int64_t cols, double deviation);
Twin *twin_indices(OpsCase *c, const char *name, const int32_t *values, int64_t rows, int64_t cols);
/* Stands for an optional argument that is left out. */
Twin *twin_absent(void);

/* Rounds the host's values to the tensor's type, and uploads them. */
void twin_upload(OpsCase *c, Twin *twin);
/* Takes whatever the backend holds as the host's values. */
void twin_download(OpsCase *c, Twin *twin);
/* Holds the tensor to the host's values, within `noise` plus the rounding of its type, then downloads it. */
void twin_check(OpsCase *c, Twin *twin, double noise);
/* For operations that may move a value to either neighbour: `share` of the value instead of the rounding. */
void twin_check_share(OpsCase *c, Twin *twin, double share, double noise);

void case_save(OpsCase *c);
void case_rewind(OpsCase *c);
void case_check_repeated(OpsCase *c);

/* Runs the operation twice from the same state, and checks that it gives the same bytes. */
#define RUN(c, name, ...)                                                                                    \
    (case_save(c), OP((c)->backend, name, __VA_ARGS__), case_rewind(c), OP((c)->backend, name, __VA_ARGS__), \
     case_check_repeated(c))

/* A test whose body runs on every backend. */
#define BACKEND_TEST(name)                                                                                   \
    static void name##_on(Backend *backend);                                                                 \
    TEST(name) {                                                                                             \
        for_each_backend(name##_on);                                                                         \
    }                                                                                                        \
    static void name##_on(Backend *backend)
