/* Turns tokens' spellings back into text. */
#pragma once
#include "base/json.h"

typedef struct {
    bool present; /* without a decoder, tokens are joined by spaces */
    bool byte_level, byte_fallback, fused;
    Text mark, replacement; /* such as "▁" and " " */
    bool drop_first_marks;
    int64_t strip_spaces; /* from the start of the whole text */
} Decoder;

/* `component` may be NULL or null. Free the decoder either way. */
bool decoder_read(Decoder *decoder, const json_t *component, Error *err);
void decoder_free(Decoder *decoder);
void decoder_append(const Decoder *decoder, Str spelling, bool added, bool first, Text *out);
/* Call when the tokens that were appended from `start` are complete. */
void decoder_finish(const Decoder *decoder, Text *out, size_t start);
