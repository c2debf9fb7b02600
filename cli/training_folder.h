/* Where a new training run goes, and what --overwrite may replace. */
#pragma once
#include "cli/training_options.h"

/* Fails if writing to --out would lose anything that was not offered up. Changes nothing. */
bool training_folder_check(const TrainingOptions *options, const char *model_name, Error *err);
/* Creates and locks the folder, and clears out the run that it replaces. */
bool training_folder_claim(const Invocation *invocation, Path *folder, int *lock, Error *err);
/* On the disk that the folder is on, or will be. */
int64_t training_folder_free_bytes(const TrainingOptions *options);
