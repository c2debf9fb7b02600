/* --profile: where the time goes, by backend operation. It waits for the device at every call, so it slows a
 * GPU. */
#pragma once
#include "model/backend.h"

void profile_start(Backend *backend);
/* Notes the table, slowest first, and frees the profile. Host work counts toward the operation before it. */
void profile_finish(Backend *backend);
