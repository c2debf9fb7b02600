#include "data/tokenizer/pattern.h"

#include "data/tokenizer/component.h"

/* Classes on which the two engines differ. PCRE2 counts U+180E as a space, and the releases that systems ship
 * know Unicode 14 where `tokenizers` knows 16, so the newer characters are listed, in hexadecimal. */
static const struct {
    const char *escape, *members, *newer;
    bool negated;
} classes[] = {
    {"\\s", "\\t-\\r\\x{85}\\p{Z}", ""},
    {"\\S", "\\t-\\r\\x{85}\\p{Z}", "", .negated = true},
    {"\\p{L}", "\\p{L}",
     "1c89-1c8a a7cb-a7cd a7da-a7dc 105c0-105f3 10d4a-10d65 10d6f-10d85 10ec2-10ec4 1123f-11240 11380-11389 "
     "1138b 1138e 11390-113b5 113b7 113d1 113d3 11bc0-11be0 11f02 11f04-11f10 11f12-11f33 1342f 13441-13446 "
     "13460-143fa 16100-1611d 16d40-16d6c 18cff 1b132 1b155 1df25-1df2a 1e030-1e06d 1e4d0-1e4eb 1e5d0-1e5ed "
     "1e5f0 2b739 2ebf0-2ee5d 31350-323af"},
    {"\\p{N}", "\\p{N}",
     "10d40-10d49 116d0-116e3 11bf0-11bf9 11f50-11f59 16130-16139 16d70-16d79 1ccf0-1ccf9 1d2c0-1d2d3 "
     "1e4f0-1e4f9 1e5f1-1e5fa"},
    {"\\p{P}", "\\p{P}",
     "1b4e-1b4f 1b7f 10d6e 113d4-113d5 113d7-113d8 11b00-11b09 11be1 11f43-11f4f 16d6d-16d6f 1e5ff"},
};

static void append_ranges(Text *out, const char *ranges) {
    for (char *next; *ranges; ranges = next + (*next != '\0')) {
        unsigned long code = strtoul(ranges, &next, 16);
        text_printf(out, "\\x{%lx}%s", code, *next == '-' ? "-" : "");
    }
}

/* Appends the escape that `rest` starts with, and returns its size. */
static size_t translate_escape(Str rest, bool in_brackets, Text *out) {
    for (size_t i = 0; i < COUNT_OF(classes); i++) {
        if (!str_starts_with(rest, str_of(classes[i].escape)) || (in_brackets && classes[i].negated))
            continue;
        text_printf(out, "%s", in_brackets ? "" : classes[i].negated ? "[^" : "[");
        /* The members go last: a "-" after a range could be read as extending it. */
        append_ranges(out, classes[i].newer);
        text_printf(out, "%s%s", classes[i].members, in_brackets ? "" : "]");
        return strlen(classes[i].escape);
    }
    text_append(out, str_range(rest, 0, 2));
    return 2;
}

static void translate(Str regex, Text *out) {
    bool in_brackets = false;
    for (size_t at = 0; at < regex.size;) {
        char next = regex.data[at];
        if (next == '\\' && at + 1 < regex.size) {
            at += translate_escape(str_range(regex, at, regex.size), in_brackets, out);
        } else {
            in_brackets = next == '[' || (in_brackets && next != ']');
            text_append(out, (Str){regex.data + at++, 1});
        }
    }
}

static Pattern *compile(Str source, uint32_t options, Error *err) {
    int code;
    PCRE2_SIZE offset;
    Pattern *pattern =
        pcre2_compile((PCRE2_SPTR)source.data, source.size, PCRE2_UTF | options, &code, &offset, NULL);
    if (!pattern) {
        PCRE2_UCHAR reason[256];
        pcre2_get_error_message(code, reason, sizeof reason);
        error_write(err, false, "a pattern is not supported: %s", (const char *)reason);
        return NULL;
    }
    pcre2_jit_compile(pattern, PCRE2_JIT_COMPLETE); /* where it fails, pcre2_match interprets */
    return pattern;
}

Pattern *pattern_regex(Str regex, Error *err) {
    Text source = {0};
    translate(regex, &source);
    Pattern *pattern = compile(text_str(&source), PCRE2_UCP | PCRE2_MULTILINE, err);
    text_free(&source);
    return pattern;
}

Pattern *pattern_literal(Str literal, Error *err) {
    return compile(literal, PCRE2_LITERAL, err);
}

Pattern *pattern_read(const json_t *component, Error *err) {
    const json_t *pattern = json_object_get(component, "pattern");
    const json_t *regex = json_object_get(pattern, "Regex");
    return regex ? pattern_regex(json_str(regex), err)
                 : pattern_literal(json_str(json_object_get(pattern, "String")), err);
}

Matcher *matcher_create(void) {
    Matcher *matcher = pcre2_match_data_create(1, NULL);
    if (!matcher)
        fatal("out of memory while tokenizing");
    return matcher;
}

/* Very long runs can pass PCRE2's default limits on steps and on the JIT's stack. */
static int match_without_limits(const Pattern *pattern, Matcher *matcher, Str text, size_t from,
                                uint32_t options) {
    pcre2_match_context *context = pcre2_match_context_create(NULL);
    pcre2_jit_stack *stack = pcre2_jit_stack_create(1 << 20, 1 << 30, NULL);
    if (!context || !stack)
        fatal("out of memory while tokenizing");
    pcre2_set_match_limit(context, UINT32_MAX);
    pcre2_jit_stack_assign(context, NULL, stack);
    int result = pcre2_match(pattern, (PCRE2_SPTR)text.data, text.size, from, options, matcher, context);
    pcre2_jit_stack_free(stack);
    pcre2_match_context_free(context);
    return result;
}

bool pattern_find(const Pattern *pattern, Matcher *matcher, Str text, size_t from, size_t *start,
                  size_t *end) {
    const uint32_t options = PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY;
    int result = pcre2_match(pattern, (PCRE2_SPTR)text.data, text.size, from, options, matcher, NULL);
    if (result < PCRE2_ERROR_NOMATCH)
        result = match_without_limits(pattern, matcher, text, from, options);
    if (result < PCRE2_ERROR_NOMATCH)
        fatal("a pattern in tokenizer.json is too costly to match on a text of %zu bytes", text.size);
    if (result == PCRE2_ERROR_NOMATCH)
        return false;
    const PCRE2_SIZE *bounds = pcre2_get_ovector_pointer(matcher);
    *start = bounds[0];
    *end = bounds[1];
    return true;
}

void pattern_replace(const Pattern *pattern, Matcher *matcher, Str text, Str replacement, Text *out) {
    size_t at = 0;
    for (size_t start, end; pattern_find(pattern, matcher, text, at, &start, &end); at = end) {
        text_append(out, str_range(text, at, start));
        text_append(out, replacement);
    }
    text_append(out, str_range(text, at, text.size));
}
