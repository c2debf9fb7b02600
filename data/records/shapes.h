/* Which keys of a record hold its prompt, its answer or its pair. */
#pragma once
#include "data/records.h"

/* Fills the messages, tools and drop_reason of `record` from its fields. The caller releases them either way.
 */
bool shape_read(Record *record, RecordKind kind, Error *err);
/* RECORD_CHAT, RECORD_PAIR or RECORD_PROMPT. Fails if the keys fit none. */
bool shape_detect(json_t *fields, RecordKind *kind, Error *err);
