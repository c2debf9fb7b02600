#include "data/jinja/print.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <utf8proc.h>

#include "data/jinja/characters.h"

static void print_short(Run *run, const char *format, ...) PRINTF_LIKE(2);
static void print_short(Run *run, const char *format, ...) {
    char text[64];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    run_spend(run, 4);
    run_write(run, str_of(text));
}

/* The fewest digits that read back as the same number. */
static void print_float(Run *run, double real) {
    if (!isfinite(real)) {
        run_write(run, str_of(isnan(real) ? "nan" : real > 0 ? "inf" : "-inf"));
        return;
    }
    char text[32];
    int decimals = -1;
    do {
        run_spend(run, 16);
        snprintf(text, sizeof text, "%.*e", ++decimals, real);
    } while (strtod(text, NULL) != real);
    long exponent = strtol(strchr(text, 'e') + 1, NULL, 10);
    if (exponent < -4 || exponent >= 16)
        run_write(run, str_of(text));
    else
        print_short(run, "%.*f", (int)max_i64(decimals - exponent, 1), real);
}

static bool is_printable(int32_t code) {
    utf8proc_category_t category = utf8proc_category(code);
    return code == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

/* Writes the escape if `code` is one of `plain`, whose letters are at the same places in `letters`. */
static bool print_letter_escape(Run *run, int32_t code, const char *plain, const char *letters) {
    const char *found = code > 0 && code < 0x80 ? strchr(plain, code) : NULL;
    if (found)
        run_write(run, (Str){(char[]){'\\', letters[found - plain]}, 2});
    return found;
}

static void print_string_repr(Run *run, Str text) {
    char quote = memchr(text.data, '\'', text.size) && !memchr(text.data, '"', text.size) ? '"' : '\'';
    character_write(run, quote);
    for (Str each; text.size; text = str_from(text, each.size)) {
        each = character_first(text);
        int32_t code = character_code(each);
        if (print_letter_escape(run, code, (char[]){'\\', '\n', '\r', '\t', quote, 0}, "\\nrt'"))
            continue;
        if (code < 0 || is_printable(code))
            run_write(run, each);
        else
            print_short(run, code < 0x100 ? "\\x%02x" : code < 0x10000 ? "\\u%04x" : "\\U%08x", code);
    }
    character_write(run, quote);
}

static void print_repr(Run *run, Value value) {
    if (value.kind == VALUE_STRING)
        print_string_repr(run, value.string);
    else if (value.kind == VALUE_UNDEFINED)
        run_write(run, str_of("Undefined"));
    else
        value_print(run, value);
}

static void print_collection(Run *run, Value value) {
    bool is_dict = value.kind == VALUE_DICT, is_tuple = value.flavour == FLAVOUR_TUPLE;
    Values items = value_elements(run, value);
    run_enter(run);
    run_write(run, str_of(is_dict ? "{" : is_tuple ? "(" : "["));
    for (size_t i = 0; i < items.count; i++) {
        run_write(run, str_of(i ? ", " : ""));
        print_repr(run, items.items[i]);
        if (is_dict) {
            run_write(run, str_of(": "));
            print_repr(run, value.dict->values.items[i]);
        }
    }
    run_write(run, str_of(is_dict ? "}" : !is_tuple ? "]" : items.count == 1 ? ",)" : ")"));
    run_leave(run);
}

static bool is_collection(Value value) {
    return value.kind == VALUE_DICT || (value.kind == VALUE_LIST && value.flavour < FLAVOUR_VIEW);
}

void value_print(Run *run, Value value) {
    if (value.kind == VALUE_STRING)
        run_write(run, value.string);
    else if (value.kind == VALUE_INTEGER)
        print_short(run, "%" PRId64, value.integer);
    else if (value.kind == VALUE_FLOAT)
        print_float(run, value.real);
    else if (value.kind == VALUE_NONE || value.kind == VALUE_BOOL)
        run_write(run, str_of(value.kind == VALUE_NONE ? "None" : value.integer ? "True" : "False"));
    else if (is_collection(value))
        print_collection(run, value);
    else if (value.kind != VALUE_UNDEFINED)
        value_refuse(run, value, "something to print");
}

Str value_text(Run *run, Value value) {
    if (value.kind == VALUE_STRING)
        return value_need_string(run, value);
    size_t start = run->out->size;
    value_print(run, value);
    return run_take(run, start);
}

Value value_escaped(Run *run, Value value) {
    static const char *const entities[256] = {
        ['&'] = "&amp;", ['<'] = "&lt;", ['>'] = "&gt;", ['"'] = "&#34;", ['\''] = "&#39;"};
    if (value.flavour == FLAVOUR_MARKUP)
        return value;
    Str text = value_text(run, value);
    size_t start = run->out->size;
    for (size_t i = 0; i < text.size; i++) {
        const char *entity = entities[(uint8_t)text.data[i]];
        run_write(run, entity ? str_of(entity) : (Str){text.data + i, 1});
    }
    return (Value){VALUE_STRING, FLAVOUR_MARKUP, .string = run_take(run, start)};
}

static size_t json_plain_size(Str text, bool ascii) {
    size_t size = 0;
    for (; size < text.size; size++) {
        uint8_t byte = (uint8_t)text.data[size];
        if (byte < ' ' || byte == '"' || byte == '\\' || (ascii && byte > '~'))
            break;
    }
    return size;
}

static void print_json_character(Run *run, Str character) {
    int32_t code = character_code(character);
    if (code < 0)
        run_write(run, character);
    else if (code >= 0x10000)
        print_short(run, "\\u%04x\\u%04x", 0xd800 + ((code - 0x10000) >> 10), 0xdc00 + (code & 0x3ff));
    else if (!print_letter_escape(run, code, "\"\\\n\r\t\b\f", "\"\\nrtbf"))
        print_short(run, "\\u%04x", code);
}

static void print_json_string(Run *run, Str text, bool ascii) {
    run_write(run, str_of("\""));
    for (size_t size; text.size; text = str_from(text, size)) {
        size = json_plain_size(text, ascii);
        if (size) {
            run_write(run, str_before(text, size));
        } else {
            size = character_first(text).size;
            print_json_character(run, str_before(text, size));
        }
    }
    run_write(run, str_of("\""));
}

static void print_json_newline(Run *run, const JsonStyle *style, int level) {
    if (!style->indent)
        return;
    run_spend(run, (size_t)level);
    run_write(run, str_of("\n"));
    for (int i = 0; i < level; i++)
        run_write(run, *style->indent);
}

static void print_json(Run *run, Value value, const JsonStyle *style, int level);

static void print_json_member(Run *run, Values pair, const JsonStyle *style, int level) {
    Value key = pair.items[0];
    if (key.kind > VALUE_STRING)
        value_refuse(run, key, "a key that JSON can hold");
    Str quote = str_of(key.kind == VALUE_STRING ? "" : "\"");
    run_write(run, quote);
    print_json(run, key, style, level);
    run_write(run, quote);
    run_write(run, style->key_separator);
    print_json(run, pair.items[1], style, level);
}

static void print_json_collection(Run *run, Value value, const JsonStyle *style, int level) {
    bool is_dict = value.kind == VALUE_DICT;
    Values items = is_dict ? dict_pairs(run, value.dict) : value.list;
    if (is_dict && style->sort_keys)
        items = values_sorted(run, items, value.dict->keys, false);
    run_write(run, str_of(is_dict ? "{" : "["));
    for (size_t i = 0; i < items.count; i++) {
        run_write(run, i ? style->item_separator : str_of(""));
        print_json_newline(run, style, level + 1);
        if (is_dict)
            print_json_member(run, items.items[i].list, style, level + 1);
        else
            print_json(run, items.items[i], style, level + 1);
    }
    if (items.count)
        print_json_newline(run, style, level);
    run_write(run, str_of(is_dict ? "}" : "]"));
}

static void print_json(Run *run, Value value, const JsonStyle *style, int level) {
    run_enter(run);
    if (value.kind == VALUE_STRING)
        print_json_string(run, value.string, style->ascii);
    else if (value.kind == VALUE_NONE || value.kind == VALUE_BOOL)
        run_write(run, str_of(value.kind == VALUE_NONE ? "null" : value.integer ? "true" : "false"));
    else if (value_is_number(value) && isfinite(value_real(value)))
        value_print(run, value);
    else if (is_collection(value))
        print_json_collection(run, value, style, level);
    else
        value_refuse(run, value, "something that JSON can hold");
    run_leave(run);
}

void value_print_json(Run *run, Value value, const JsonStyle *style) {
    print_json(run, value, style, 0);
}
