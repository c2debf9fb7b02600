#include "data/tokenizer/table.h"

#include <xxhash.h>

static TableSlot *slot_for(const TokenTable *table, Str key, uint32_t hash) {
    for (size_t i = hash;; i++) {
        TableSlot *slot = &table->slots[i & (table->capacity - 1)];
        if (!slot->size ||
            (slot->hash == hash && str_equal((Str){table->keys.data + slot->offset, slot->size}, key)))
            return slot;
    }
}

static void grow(TokenTable *table) {
    TableSlot *old = table->slots;
    size_t old_capacity = table->capacity;
    table->capacity = old_capacity ? 2 * old_capacity : 64;
    table->slots = NEW(TableSlot, table->capacity);
    for (size_t i = 0; i < old_capacity; i++)
        if (old[i].size)
            *slot_for(table, (Str){table->keys.data + old[i].offset, old[i].size}, old[i].hash) = old[i];
    free(old);
}

uint32_t token_table_put(TokenTable *table, Str key, int32_t id) {
    if (2 * ++table->count > table->capacity)
        grow(table);
    TableSlot slot = {(uint32_t)table->keys.size, (uint32_t)key.size, id,
                      (uint32_t)XXH3_64bits(key.data, key.size)};
    text_append(&table->keys, key);
    *slot_for(table, key, slot.hash) = slot;
    return slot.offset;
}

int32_t token_table_get(const TokenTable *table, Str key) {
    if (!table->count)
        return -1;
    const TableSlot *slot = slot_for(table, key, (uint32_t)XXH3_64bits(key.data, key.size));
    return slot->size ? slot->id : -1;
}

void token_table_free(TokenTable *table) {
    free(table->slots);
    text_free(&table->keys);
}
