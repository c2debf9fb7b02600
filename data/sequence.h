/* Token ids, and which of them a model learns to predict. */
#pragma once
#include <stdbool.h>

#include "base/memory.h"

typedef LIST(int32_t) TokenList;

typedef struct {
    int32_t *ids;
    bool *is_target; /* [length]; never the first token, which nothing predicts. NULL in a prompt */
    int32_t length, targets;
} Sequence;
