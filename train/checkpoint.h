/* Checkpoints: checkpoints/step-N.safetensors holds the weights, the optimizer's moments, a JSON note of the
 * progress and a checksum of all three. The newest two are kept. */
#pragma once
#include "base/file.h"
#include "model/model.h"

enum { CHECKPOINTS_KEPT = 2 };

Path checkpoint_folder(const char *run_folder);
int64_t checkpoint_bytes(const Model *model);
bool checkpoint_save(const Model *model, const char *run_folder, int64_t step, const json_t *progress,
                     Error *err);
/* Restores the newest whole checkpoint and notes why it passed over any other. `*progress` is NULL, and the
 * model untouched, if there is none. */
bool checkpoint_restore(Model *model, const char *run_folder, json_t **progress, Error *err);
bool checkpoint_remove_all(const char *run_folder, Error *err);
