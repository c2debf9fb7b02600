#include "repetition/detect.h"

#include <utf8proc.h>

typedef LIST(int32_t) Symbols;

/* A character that the end of the text cuts is left out. */
static Symbols decode(Str text) {
    Symbols characters = {0};
    LIST_RESERVE(&characters, (int64_t)text.size + 1);
    for (size_t at = 0; at < text.size;) {
        int32_t code;
        utf8proc_ssize_t size = utf8proc_iterate((const uint8_t *)text.data + at, text.size - at, &code);
        if (size > 0)
            characters.items[characters.count++] = code;
        at += size > 0 ? size : 1;
    }
    return characters;
}

Loop loop_detect(Str text, Ending ending) {
    Symbols symbols = decode(text);
    int64_t count = symbols.count, longest = 0;
    const int32_t *last = symbols.items + max_i64(count - 1, 0);
    int64_t *matched = NEW(int64_t, count + 1);
    Loop loop = {LOOP_NONE};
    /* The Z algorithm, from the end backwards. */
    for (int64_t period = 1, from = 0, to = 0; period < count; period++) {
        int64_t size = period < to ? min_i64(to - period, matched[period - from]) : 0;
        while (period + size < count && last[-size] == last[-period - size])
            size++;
        matched[period] = size;
        if (period + size > to)
            from = period, to = period + size;
        if (size >= max_i64(100, period * (ending == ENDED_AT_CAP ? 1 : 2)) && period + size > longest) {
            longest = period + size;
            loop = (Loop){LOOP_EXACT, count - longest, period};
        }
    }
    free(matched);
    free(symbols.items);
    return loop;
}
