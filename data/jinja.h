/* The part of Jinja that chat templates use, set up as transformers sets it up. Anything else is refused by
 * name: a tag when it is compiled, and a filter, test or method when it is reached. Errors start with
 * "line N:". strftime_now always formats 26 July 2024. The limits on work are in jinja/run.h. */
#pragma once
#include "base/json.h"

typedef struct JinjaTemplate JinjaTemplate;

JinjaTemplate *jinja_compile(Str source, Error *err);
/* Appends to `out`, or fails and leaves it as it was. `variables` is a JSON object. Any number of threads may
 * render one template at once. */
bool jinja_render(const JinjaTemplate *template, const json_t *variables, Text *out, Error *err);
void jinja_free(JinjaTemplate *template); /* accepts NULL */
