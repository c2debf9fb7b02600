/* Looking into users' objects, whose keys may be capitalised, padded or set to null. */
#pragma once
#include "base/json.h"

/* Several names for one thing, best first. */
#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

typedef struct {
    const char *key; /* NULL if the object has none of the names */
    json_t *value;   /* NULL if it has none, or only null or empty ones */
} Field;

Field field_find(const json_t *object, const char *const *names);
/* A new reference to the object with its keys trimmed and in lower case. */
json_t *fields_normalised(json_t *object);
/* Whether `text` is one of the names, whatever its case and padding. */
bool field_is_named(Str text, const char *const *names);
/* Without ASCII white space at either end. */
Str field_trimmed(Str text);
/* "a list", "an object" and so on. */
const char *field_type_name(const json_t *value);
