/* Values as text, the way that Python's str() and json.dumps() write them. */
#pragma once
#include "data/jinja/value.h"

typedef struct {
    Str item_separator, key_separator;
    const Str *indent; /* NULL for one line */
    bool ascii, sort_keys;
} JsonStyle;

void value_print(Run *run, Value value);
void value_print_json(Run *run, Value value, const JsonStyle *style);
/* What value_print would write. */
Str value_text(Run *run, Value value);
/* As markup, with what HTML reserves spelled out unless it is markup already. */
Value value_escaped(Run *run, Value value);
