/* The part of Jinja that chat templates use, set up as transformers sets it up. Anything else is refused by
 * name. */
#pragma once
#include "base/json.h"

typedef struct JinjaTemplate JinjaTemplate;

JinjaTemplate *jinja_compile(Str source, Error *err);
/* Appends to `out`. `variables` is a JSON object. Any number of threads may render one template at once. */
bool jinja_render(const JinjaTemplate *template, const json_t *variables, Text *out, Error *err);
void jinja_free(JinjaTemplate *template); /* accepts NULL */
