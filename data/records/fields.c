#include "data/records/fields.h"

#include <ctype.h>
#include <strings.h>

static bool is_empty(const json_t *value) {
    return json_is_null(value) || (json_is_string(value) && !json_string_length(value)) ||
           (json_is_array(value) && !json_array_size(value));
}

Field field_find(const json_t *object, const char *const *names) {
    Field found = {0};
    for (; *names; names++) {
        json_t *value = json_object_get(object, *names);
        if (value && !is_empty(value))
            return (Field){*names, value};
        if (value && !found.key)
            found.key = *names;
    }
    return found;
}

Str field_trimmed(Str text) {
    while (text.size && isspace((uint8_t)text.data[0]))
        text = (Str){text.data + 1, text.size - 1};
    while (text.size && isspace((uint8_t)text.data[text.size - 1]))
        text.size--;
    return text;
}

static bool is_normal(const char *key) {
    for (const char *letter = key; *letter; letter++)
        if (isupper((uint8_t)*letter))
            return false;
    return field_trimmed(str_of(key)).size == strlen(key);
}

json_t *fields_normalised(json_t *object) {
    const char *key;
    json_t *value;
    bool all_normal = true;
    json_object_foreach (object, key, value)
        all_normal &= is_normal(key);
    if (all_normal)
        return json_incref(object);
    json_t *normal = json_object();
    Text lower = {0};
    json_object_foreach (object, key, value) {
        text_clear(&lower);
        text_append(&lower, field_trimmed(str_of(key)));
        for (size_t i = 0; i < lower.size; i++)
            lower.data[i] = (char)tolower((uint8_t)lower.data[i]);
        /* Of two spellings, one that holds something wins, and then the one in lower case. */
        const json_t *rival = json_object_get(normal, lower.data);
        if (!rival || is_empty(rival) || (is_normal(key) && !is_empty(value)))
            json_object_set(normal, lower.data, value);
    }
    text_free(&lower);
    return normal;
}

bool field_is_named(Str text, const char *const *names) {
    text = field_trimmed(text);
    for (; *names; names++)
        if (strlen(*names) == text.size && strncasecmp(*names, text.data, text.size) == 0)
            return true;
    return false;
}

const char *field_type_name(const json_t *value) {
    return json_is_object(value)    ? "an object"
           : json_is_array(value)   ? "a list"
           : json_is_string(value)  ? "a string"
           : json_is_number(value)  ? "a number"
           : json_is_boolean(value) ? "a boolean"
                                    : "null";
}
