/* The ids of short words already seen. Threads share it without locks, because an entry is written only once.
 */
#pragma once
#include "base/text.h"
#include "data/sequence.h"

typedef struct WordCache WordCache;

WordCache *word_cache_create(void); /* release with free() */
/* Appends the word's ids if they are known. */
bool word_cache_get(const WordCache *cache, Str word, TokenList *ids);
/* Keeps them if there is room. Common words tend to come first, so nothing is evicted. */
void word_cache_put(WordCache *cache, Str word, const int32_t *ids, int64_t count);
