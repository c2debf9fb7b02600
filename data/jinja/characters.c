#include "data/jinja/characters.h"

#include <utf8proc.h>

static size_t decode(Str text, int32_t *code) {
    utf8proc_ssize_t size = utf8proc_iterate((const uint8_t *)text.data, (utf8proc_ssize_t)text.size, code);
    return size > 0 ? (size_t)size : 1;
}

Str character_first(Str text) {
    int32_t code;
    return str_before(text, (uint8_t)text.data[0] < 0x80 ? 1 : decode(text, &code));
}

static Str character_last(Str text) {
    for (size_t size = 2; (uint8_t)text.data[text.size - 1] >= 0x80 && size <= 4 && size <= text.size; size++)
        if (character_first(str_from(text, text.size - size)).size == size)
            return str_from(text, text.size - size);
    return str_from(text, text.size - 1);
}

int32_t character_code(Str character) {
    int32_t code;
    decode(character, &code);
    return code;
}

bool character_is_space(int32_t code) {
    if (code < 0x80)
        return (code >= '\t' && code <= '\r') || (code >= 0x1c && code <= ' ');
    utf8proc_category_t category = utf8proc_category(code);
    return code == 0x85 || category == UTF8PROC_CATEGORY_ZS || category == UTF8PROC_CATEGORY_ZL ||
           category == UTF8PROC_CATEGORY_ZP;
}

void character_write(Run *run, int32_t code) {
    uint8_t bytes[4];
    run_write(run, (Str){(const char *)bytes, (size_t)utf8proc_encode_char(code, bytes)});
}

size_t characters_count(Str text) {
    size_t count = 0;
    for (; text.size; count++)
        text = str_from(text, character_first(text).size);
    return count;
}

static bool is_in(Str character, const Str *set) {
    return set ? characters_find(*set, character) >= 0 : character_is_space(character_code(character));
}

Str characters_strip(Str text, Side side, const Str *set) {
    while ((side & SIDE_LEFT) && text.size && is_in(character_first(text), set))
        text = str_from(text, character_first(text).size);
    while ((side & SIDE_RIGHT) && text.size && is_in(character_last(text), set))
        text.size -= character_last(text).size;
    return text;
}

int64_t characters_find(Str text, Str part) {
    const char *found = memmem(text.data, text.size, part.data, part.size);
    return found ? found - text.data : -1;
}
