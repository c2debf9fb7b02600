/* The patterns of tokenizer.json, which are written for Oniguruma, on PCRE2. */
#pragma once
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "base/json.h"

typedef pcre2_code Pattern;       /* release with pcre2_code_free */
typedef pcre2_match_data Matcher; /* one thread's working memory; release with pcre2_match_data_free */

Pattern *pattern_regex(Str regex, Error *err);
Pattern *pattern_literal(Str literal, Error *err);
/* From a component's "pattern": {"Regex": ...} or {"String": ...}. */
Pattern *pattern_read(const json_t *component, Error *err);

Matcher *matcher_create(void);
/* The first match that is not empty, at or after `from` in valid UTF-8. False if there is none. */
bool pattern_find(const Pattern *pattern, Matcher *matcher, Str text, size_t from, size_t *start,
                  size_t *end);
/* Appends `text` with every match replaced. */
void pattern_replace(const Pattern *pattern, Matcher *matcher, Str text, Str replacement, Text *out);
