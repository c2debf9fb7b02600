/* The starting model's log-probability of every answer. It is computed once, before step 1, so no second
 * model is held; and kept in the run's folder, so a resume does not compute it again. */
#pragma once
#include "train/trainer.h"

/* Fills `sums`: [examples, 2], chosen and rejected. Examples that the run will not reach get zeros. */
bool reference_prepare(Trainer *trainer, float *sums, Error *err);
