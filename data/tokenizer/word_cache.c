#include "data/tokenizer/word_cache.h"

#include <stdatomic.h>
#include <xxhash.h>

enum { ENTRIES = 1 << 16, PROBES = 4 };
enum { FREE, WRITING, READY };

typedef struct { /* 64 bytes */
    atomic_uchar state;
    uint8_t size, count;
    char word[29];
    int32_t ids[8];
} Entry;

struct WordCache {
    Entry entries[ENTRIES];
};

WordCache *word_cache_create(void) {
    return NEW(WordCache, 1);
}

bool word_cache_get(const WordCache *cache, Str word, TokenList *ids) {
    if (word.size > sizeof cache->entries->word)
        return false;
    uint64_t hash = XXH3_64bits(word.data, word.size);
    for (uint64_t i = 0; i < PROBES; i++) {
        const Entry *entry = &cache->entries[(hash + i) % ENTRIES];
        if (atomic_load_explicit(&entry->state, memory_order_acquire) != READY)
            return false;
        if (str_equal((Str){entry->word, entry->size}, word)) {
            LIST_RESERVE(ids, ids->count + entry->count);
            for (int k = 0; k < entry->count; k++)
                ids->items[ids->count++] = entry->ids[k];
            return true;
        }
    }
    return false;
}

void word_cache_put(WordCache *cache, Str word, const int32_t *ids, int64_t count) {
    if (word.size > sizeof cache->entries->word || count > (int64_t)COUNT_OF(cache->entries->ids))
        return;
    uint64_t hash = XXH3_64bits(word.data, word.size);
    for (uint64_t i = 0; i < PROBES; i++) {
        Entry *entry = &cache->entries[(hash + i) % ENTRIES];
        unsigned char state = atomic_load_explicit(&entry->state, memory_order_relaxed);
        if (state != FREE || !atomic_compare_exchange_strong(&entry->state, &state, WRITING))
            continue;
        entry->size = (uint8_t)word.size;
        entry->count = (uint8_t)count;
        memcpy(entry->word, word.data, word.size);
        memcpy(entry->ids, ids, (size_t)count * sizeof *ids);
        atomic_store_explicit(&entry->state, READY, memory_order_release);
        return;
    }
}
