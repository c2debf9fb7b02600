/* Python sees strings as characters, and we hold them as UTF-8. A byte that is not UTF-8 is one character. */
#pragma once
#include "data/jinja/run.h"

typedef enum { SIDE_LEFT = 1, SIDE_RIGHT = 2, SIDE_BOTH = 3 } Side;

static inline Str str_before(Str text, size_t at) {
    return (Str){text.data, at};
}

static inline Str str_from(Str text, size_t at) {
    return (Str){text.data + at, text.size - at};
}

Str character_first(Str text);         /* of text that is not empty */
int32_t character_code(Str character); /* -1 if it is not UTF-8 */
bool character_is_space(int32_t code);
void character_write(Run *run, int32_t code);
size_t characters_count(Str text);
/* Removes the characters in `set`, or white space if it is NULL. */
Str characters_strip(Str text, Side side, const Str *set);
/* Where `part` first starts, in bytes; -1 if nowhere. */
int64_t characters_find(Str text, Str part);
