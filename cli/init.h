#pragma once
#include "base/error.h"

/* Writes sft.jsonl, prefs.jsonl and align.json here, each unless it exists. */
bool init_write_starter(Error *err);
