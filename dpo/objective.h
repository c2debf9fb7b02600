/* Direct preference optimisation: the mean loss of a step's pairs. */
#pragma once
#include "train/trainer.h"

/* Set `loss` and leave the rest zero. */
typedef struct {
    PairLoss loss;
    float *reference; /* [examples, 2] */
    bool warned;
} Dpo;

Objective dpo_objective(Dpo *dpo);
void dpo_free(Dpo *dpo);
