/* Learning rates. Warm-up and cosine give the same values as transformers. */
#pragma once
#include "train/settings.h"

int64_t schedule_warmup_steps(const TrainSettings *settings, int64_t total_steps);
/* `step` counts from 0. */
double schedule_rate(const TrainSettings *settings, int64_t step, int64_t total_steps);
