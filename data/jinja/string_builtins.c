/* Python's string methods, and the filters that work on text. */
#include <utf8proc.h>

#include "data/jinja/builtin.h"
#include "data/jinja/characters.h"
#include "data/jinja/operators.h"
#include "data/jinja/print.h"

static Value strip(Run *run, const Call *call) {
    Str text = value_text(run, call->self);
    if (!value_is_given(call->arg[0]))
        return value_string(characters_strip(text, call->variant, NULL));
    Str set = value_need_string(run, call->arg[0]);
    run_spend(run, text.size * (set.size / 64));
    return value_string(characters_strip(text, call->variant, &set));
}

enum { CASE_LOWER, CASE_UPPER, CASE_CAPITALIZE, CASE_TITLE_METHOD, CASE_TITLE_FILTER };

/* Whether the character after `code` is a capital. Jinja and Python disagree on what starts a word. */
static bool capital_follows(int style, int32_t code) {
    if (style == CASE_TITLE_METHOD)
        return utf8proc_tolower(code) == utf8proc_toupper(code);
    if (style == CASE_TITLE_FILTER)
        return character_is_space(code) || (code > 0 && code < 0x80 && strchr("-({[<", code));
    return style == CASE_UPPER;
}

static Value change_case(Run *run, const Call *call) {
    Str text = value_text(run, call->self);
    size_t start = run->out->size;
    bool capital = call->variant != CASE_LOWER;
    for (Str each; text.size; text = str_from(text, each.size)) {
        each = character_first(text);
        int32_t code = character_code(each);
        if (code < 0)
            run_write(run, each);
        else
            character_write(run, capital ? utf8proc_toupper(code) : utf8proc_tolower(code));
        capital = capital_follows(call->variant, code);
    }
    return value_string(run_take(run, start));
}

static bool has_on_side(Str text, Side side, Str part) {
    return side == SIDE_LEFT ? str_starts_with(text, part) : str_ends_with(text, part);
}

static Value has_affix(Run *run, const Call *call) {
    Value affix = call->arg[0];
    Values choices = affix.flavour == FLAVOUR_TUPLE ? value_elements(run, affix) : (Values){&affix, 1};
    for (size_t i = 0; i < choices.count; i++)
        if (has_on_side(call->self.string, call->variant, value_need_string(run, choices.items[i])))
            return value_bool(true);
    return value_bool(false);
}

static Value remove_affix(Run *run, const Call *call) {
    Str text = call->self.string, affix = value_need_string(run, call->arg[0]);
    if (!has_on_side(text, call->variant, affix))
        return call->self;
    return value_string(call->variant == SIDE_LEFT ? str_from(text, affix.size)
                                                   : str_before(text, text.size - affix.size));
}

static int64_t find_from(Run *run, Side side, Str text, Str part) {
    if (side == SIDE_LEFT)
        return characters_find(text, part);
    int64_t at = (int64_t)text.size - (int64_t)part.size;
    for (; at >= 0 && !str_starts_with(str_from(text, at), part); at--)
        run_spend(run, part.size / 64);
    return max_i64(at, -1);
}

static Value find(Run *run, const Call *call) {
    Str text = value_need_string(run, call->self);
    int64_t at = find_from(run, call->variant, text, value_need_string(run, call->arg[0]));
    return value_integer(at < 0 ? -1 : (int64_t)characters_count(str_before(text, at)));
}

static int64_t limit_of(Run *run, Value argument) {
    return value_is_given(argument) && value_need_integer(run, argument) >= 0 ? argument.integer : INT64_MAX;
}

static Values split_words(Run *run, Str text, int64_t limit) {
    Values words = {0};
    for (size_t size; (text = characters_strip(text, SIDE_LEFT, NULL)).size; text = str_from(text, size)) {
        size = limit-- > 0 ? 0 : text.size;
        while (size < text.size && !character_is_space(character_code(str_from(text, size))))
            size += character_first(str_from(text, size)).size;
        values_push(run, &words, value_string(str_before(text, size)));
    }
    return words;
}

/* The parts come in the order in which they are cut off `side`. */
static Values split_at(Run *run, Side side, Str text, Str separator, int64_t limit) {
    if (!separator.size)
        run_fail(run, "an empty separator is not supported");
    Values parts = {0};
    for (int64_t at; limit-- > 0 && (at = find_from(run, side, text, separator)) >= 0;) {
        Str before = str_before(text, at), after = str_from(text, at + separator.size);
        values_push(run, &parts, value_string(side == SIDE_LEFT ? before : after));
        text = side == SIDE_LEFT ? after : before;
    }
    values_push(run, &parts, value_string(text));
    return parts;
}

static Value split(Run *run, const Call *call) {
    Str text = value_need_string(run, call->self);
    int64_t limit = limit_of(run, call->arg[1]);
    if (call->variant == SIDE_LEFT && !value_is_given(call->arg[0]))
        return value_list(split_words(run, text, limit), FLAVOUR_PLAIN);
    Values parts = split_at(run, call->variant, text, value_need_string(run, call->arg[0]), limit);
    Value list = value_list(parts, FLAVOUR_PLAIN);
    return call->variant == SIDE_LEFT ? list
                                      : value_slice(run, list, (Value){0}, (Value){0}, value_integer(-1));
}

static Value count(Run *run, const Call *call) {
    Str text = value_need_string(run, call->self), part = value_need_string(run, call->arg[0]);
    return value_integer((int64_t)split_at(run, SIDE_LEFT, text, part, INT64_MAX).count - 1);
}

static bool ends_line(int32_t code) {
    return (code >= '\n' && code <= '\r') || (code >= 0x1c && code <= 0x1e) || code == 0x85 ||
           code == 0x2028 || code == 0x2029;
}

static Values lines_of(Run *run, Str text) {
    Values lines = {0};
    while (text.size) {
        Str rest = text;
        while (rest.size && !ends_line(character_code(rest)))
            rest = str_from(rest, character_first(rest).size);
        values_push(run, &lines, value_string(str_before(text, text.size - rest.size)));
        size_t ending = str_starts_with(rest, str_of("\r\n")) ? 2
                        : rest.size                           ? character_first(rest).size
                                                              : 0;
        text = str_from(rest, ending);
    }
    return lines;
}

static Value split_lines(Run *run, const Call *call) {
    return value_list(lines_of(run, value_need_string(run, call->self)), FLAVOUR_PLAIN);
}

static Value joined(Run *run, Values parts, Str separator) {
    size_t start = run->out->size;
    for (size_t i = 0; i < parts.count; i++) {
        run_write(run, i ? separator : str_of(""));
        value_print(run, parts.items[i]);
    }
    return value_string(run_take(run, start));
}

static Value join_method(Run *run, const Call *call) {
    return joined(run, value_elements(run, call->arg[0]), call->self.string);
}

static Value join_filter(Run *run, const Call *call) {
    Str separator = call->arg[0].kind == VALUE_ABSENT ? str_of("") : value_text(run, call->arg[0]);
    return joined(run, value_elements(run, call->self), separator);
}

static Value replace(Run *run, const Call *call) {
    Str text = value_text(run, call->self), old = value_text(run, call->arg[0]);
    return joined(run, split_at(run, SIDE_LEFT, text, old, limit_of(run, call->arg[2])),
                  value_text(run, call->arg[1]));
}

/* A string as it is, or that many spaces. */
static Str indentation(Run *run, Value width) {
    if (width.kind == VALUE_STRING)
        return width.string;
    return value_operate(run, OPERATOR_MULTIPLY, value_string(str_of(" ")), width).string;
}

static Value indent(Run *run, const Call *call) {
    Str prefix = indentation(run, value_is_given(call->arg[0]) ? call->arg[0] : value_integer(4));
    Values lines =
        lines_of(run, value_operate(run, OPERATOR_ADD, call->self, value_string(str_of("\n"))).string);
    for (size_t i = 0; i < lines.count; i++)
        if (i == 0 ? value_truth(call->arg[1]) : value_truth(call->arg[2]) || lines.items[i].string.size)
            lines.items[i] = value_operate(run, OPERATOR_JOIN, value_string(prefix), lines.items[i]);
    return joined(run, lines, str_of("\n"));
}

static Value to_json(Run *run, const Call *call) {
    JsonStyle style = {str_of(", "), str_of(": "), .ascii = value_truth(call->arg[0]),
                       .sort_keys = value_truth(call->arg[3])};
    Str prefix;
    if (value_is_given(call->arg[1])) {
        prefix = indentation(run, call->arg[1]);
        style.indent = &prefix;
        style.item_separator = str_of(",");
    }
    if (value_is_given(call->arg[2])) {
        style.item_separator = value_need_string(run, value_item(run, call->arg[2], value_integer(0)));
        style.key_separator = value_need_string(run, value_item(run, call->arg[2], value_integer(1)));
    }
    size_t start = run->out->size;
    value_print_json(run, call->self, &style);
    return value_string(run_take(run, start));
}

static Value format_field(Run *run, const Call *call, Str field, size_t *next) {
    size_t index = !field.size ? (*next)++ : field.size == 1 ? (size_t)(field.data[0] - '0') : SIZE_MAX;
    if (index < call->all.positional.count)
        return call->all.positional.items[index];
    const Value *named = dict_find(run, &call->all.named, value_string(field));
    if (!named)
        run_fail(run, "the format '{%s}' has no value or is not supported", run_quote(run, field));
    return *named;
}

static Value format_method(Run *run, const Call *call) {
    size_t start = run->out->size, next = 0;
    for (Str rest = value_need_string(run, call->self); rest.size;) {
        bool doubled = str_starts_with(rest, str_of("{{")) || str_starts_with(rest, str_of("}}"));
        int64_t last = doubled ? 1 : rest.data[0] == '{' ? characters_find(rest, str_of("}")) : 0;
        if (last < 0)
            run_fail(run, "a format has a single '{'");
        if (last > 0 && !doubled)
            value_print(run, format_field(run, call, (Str){rest.data + 1, last - 1}, &next));
        else
            run_write(run, str_before(rest, 1));
        rest = str_from(rest, last + 1);
    }
    return value_string(run_take(run, start));
}

static Value format_filter(Run *run, const Call *call) {
    Value format = value_string(value_text(run, call->self));
    return value_operate(run, OPERATOR_MODULO, format, value_list(call->all.positional, FLAVOUR_TUPLE));
}

static Value to_string(Run *run, const Call *call) {
    bool safe = call->variant == FLAVOUR_MARKUP || call->self.flavour == FLAVOUR_MARKUP;
    return (Value){VALUE_STRING, safe ? FLAVOUR_MARKUP : FLAVOUR_PLAIN,
                   .string = value_text(run, call->self)};
}

static Value escape(Run *run, const Call *call) {
    return value_escaped(run, call->self);
}

const Builtin jinja_string_methods[] = {
    {"strip", strip, SIDE_BOTH, {"chars"}},
    {"lstrip", strip, SIDE_LEFT, {"chars"}},
    {"rstrip", strip, SIDE_RIGHT, {"chars"}},
    {"split", split, SIDE_LEFT, {"sep", "maxsplit"}},
    {"rsplit", split, SIDE_RIGHT, {"sep", "maxsplit"}},
    {"splitlines", split_lines},
    {"startswith", has_affix, SIDE_LEFT, {"prefix"}},
    {"endswith", has_affix, SIDE_RIGHT, {"suffix"}},
    {"removeprefix", remove_affix, SIDE_LEFT, {"prefix"}},
    {"removesuffix", remove_affix, SIDE_RIGHT, {"suffix"}},
    {"find", find, SIDE_LEFT, {"sub"}},
    {"rfind", find, SIDE_RIGHT, {"sub"}},
    {"count", count, 0, {"sub"}},
    {"replace", replace, 0, {"old", "new", "count"}},
    {"lower", change_case, CASE_LOWER},
    {"upper", change_case, CASE_UPPER},
    {"capitalize", change_case, CASE_CAPITALIZE},
    {"title", change_case, CASE_TITLE_METHOD},
    {"join", join_method, 0, {"iterable"}},
    {"format", format_method, 0, {"*"}},
    {0},
};

const Builtin jinja_string_filters[] = {
    {"trim", strip, SIDE_BOTH, {"chars"}},
    {"tojson", to_json, 0, {"ensure_ascii", "indent", "separators", "sort_keys"}},
    {"string", to_string, FLAVOUR_PLAIN},
    {"safe", to_string, FLAVOUR_MARKUP},
    {"escape", escape},
    {"e", escape},
    {"replace", replace, 0, {"old", "new", "count"}},
    {"lower", change_case, CASE_LOWER},
    {"upper", change_case, CASE_UPPER},
    {"capitalize", change_case, CASE_CAPITALIZE},
    {"title", change_case, CASE_TITLE_FILTER},
    {"join", join_filter, 0, {"d"}},
    {"indent", indent, 0, {"width", "first", "blank"}},
    {"format", format_filter, 0, {"*"}},
    {0},
};
