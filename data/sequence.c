#include "data/sequence.h"

json_t *token_list_to_json(const TokenList *list) {
    json_t *ids = json_array();
    for (int64_t i = 0; i < list->count; i++)
        json_array_append_new(ids, json_integer(list->items[i]));
    return ids;
}

void token_list_set_as_eos(json_t *config, const TokenList *stop_tokens) {
    json_object_set_new(config, "eos_token_id",
                        stop_tokens->count == 1 ? json_integer(stop_tokens->items[0])
                                                : token_list_to_json(stop_tokens));
}
