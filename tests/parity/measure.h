/* One forward and backward pass, with its results on the host under the names that PyTorch gives them. */
#pragma once
#include "base/json.h"
#include "data/sequence.h"
#include "model/backend.h"

typedef struct {
    char *name;
    int64_t rows, cols;
    float *values;
} Measured;

/* "logits" [targets, V], then each parameter's gradient. */
typedef LIST(Measured) Measurements;

/* `sequences` is an array of {input_ids, labels, weight}, which go through the folder's model as one forest.
 * The loss is the sum of each target's log-probability times its sequence's weight. Free `results` either
 * way. */
bool measure_pass(Measurements *results, Backend *backend, const char *folder, const json_t *sequences,
                  Error *err);
void measurements_free(Measurements *results);

TokenList tokens_from_json(const json_t *ids);
