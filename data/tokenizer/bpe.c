#include "data/tokenizer/bpe.h"

#include "base/random.h"
#include "data/tokenizer/component.h"
#include "data/tokenizer/table.h"
#include "data/tokenizer/word_cache.h"

#define SPACE_MARK "▁"

enum { DIRECT_CHARACTERS = 0x144 }; /* covers the byte-level alphabet */

typedef struct {
    int32_t left, right;
    int32_t rank; /* from 1; 0 marks a free slot */
    int32_t merged;
} Merge;

typedef struct {
    uint32_t offset, size; /* within the vocabulary's keys */
} Spelling;

struct Bpe {
    TokenTable vocabulary;
    LIST(Spelling) spellings;
    Merge *merges;
    size_t merge_capacity;
    int32_t character_ids[DIRECT_CHARACTERS], byte_ids[256], unknown_id; /* -1 where there is none */
    bool fuse_unknown, ignore_merges;
    bool cut_at_marks; /* no merge reaches across the start of a run of SPACE_MARK */
    WordCache *cache;
};

struct BpeSymbol {
    int32_t id, previous, next; /* id is -1 once merged away; the links are -1 at the ends */
};

int32_t bpe_size(const Bpe *bpe) {
    return (int32_t)bpe->spellings.count;
}

int32_t bpe_find(const Bpe *bpe, Str spelling) {
    return token_table_get(&bpe->vocabulary, spelling);
}

Str bpe_spelling(const Bpe *bpe, int32_t id) {
    if (id < 0 || id >= bpe->spellings.count)
        return str_of("");
    return (Str){bpe->vocabulary.keys.data + bpe->spellings.items[id].offset, bpe->spellings.items[id].size};
}

static Merge *merge_slot(const Bpe *bpe, int32_t left, int32_t right) {
    for (size_t i = random_bits((uint64_t)left, (uint64_t)right);; i++) {
        Merge *merge = &bpe->merges[i & (bpe->merge_capacity - 1)];
        if (!merge->rank || (merge->left == left && merge->right == right))
            return merge;
    }
}

/* Where the next run of marks starts after something else, or the end. */
static size_t next_mark_run(Str word, size_t from) {
    Str mark = str_of(SPACE_MARK);
    while (str_starts_with(str_range(word, from, word.size), mark))
        from += mark.size;
    const char *found = memmem(word.data + from, word.size - from, mark.data, mark.size);
    return found ? (size_t)(found - word.data) : word.size;
}

static bool read_vocabulary(Bpe *bpe, json_t *vocabulary, Error *err) {
    if (!json_object_size(vocabulary))
        return error_set(err, "the model has no \"vocab\" object");
    const char *key;
    size_t size;
    json_t *value;
    json_object_keylen_foreach (vocabulary, key, size, value) {
        json_int_t id = json_integer_value(value);
        if (!json_is_integer(value) || id < 0 || id >= BPE_MAX_ID)
            return error_set(err, "the token \"%s\" needs an id from 0 to %d", key, BPE_MAX_ID - 1);
        while (bpe->spellings.count <= id)
            LIST_PUSH(&bpe->spellings, (Spelling){0});
        uint32_t offset = token_table_put(&bpe->vocabulary, (Str){key, size}, (int32_t)id);
        bpe->spellings.items[id] = (Spelling){offset, (uint32_t)size};
    }
    return true;
}

/* A merge is written "a b" or ["a", "b"]. */
static bool read_merge(Bpe *bpe, const json_t *entry, int32_t rank, Text *joined) {
    Str left = json_str(json_array_get(entry, 0)), right = json_str(json_array_get(entry, 1));
    Str both = json_str(entry);
    const char *space = memchr(both.data, ' ', both.size);
    if (space) {
        left = str_range(both, 0, (size_t)(space - both.data));
        right = str_range(both, left.size + 1, both.size);
    }
    text_clear(joined);
    text_append(joined, left);
    text_append(joined, right);
    Merge merge = {bpe_find(bpe, left), bpe_find(bpe, right), rank, bpe_find(bpe, text_str(joined))};
    if (merge.left < 0 || merge.right < 0 || merge.merged < 0)
        return false;
    *merge_slot(bpe, merge.left, merge.right) = merge;
    bpe->cut_at_marks = bpe->cut_at_marks && next_mark_run(text_str(joined), 0) == joined->size;
    return true;
}

static bool read_merges(Bpe *bpe, const json_t *merges, Error *err) {
    size_t count = json_array_size(merges), read = 0;
    for (bpe->merge_capacity = 2; bpe->merge_capacity < 2 * count;)
        bpe->merge_capacity *= 2;
    bpe->merges = NEW(Merge, bpe->merge_capacity);
    bpe->cut_at_marks = !bpe->ignore_merges && bpe_find(bpe, str_of(SPACE_MARK)) >= 0;
    Text joined = {0};
    while (read < count && read_merge(bpe, json_array_get(merges, read), (int32_t)read + 1, &joined))
        read++;
    text_free(&joined);
    return read == count ||
           error_set(err, "merge %zu is not two tokens of the vocabulary that join to a third", read + 1);
}

static void find_base_tokens(Bpe *bpe, const json_t *model) {
    char spelling[8];
    for (int32_t code = 0; code < DIRECT_CHARACTERS; code++)
        bpe->character_ids[code] =
            bpe_find(bpe, (Str){spelling, (size_t)utf8proc_encode_char(code, (uint8_t *)spelling)});
    bool byte_fallback = component_flag(model, "byte_fallback", false);
    for (int byte = 0; byte < 256; byte++) {
        snprintf(spelling, sizeof spelling, "<0x%02X>", byte);
        bpe->byte_ids[byte] = byte_fallback ? bpe_find(bpe, str_of(spelling)) : -1;
    }
    bpe->unknown_id = bpe_find(bpe, json_str(json_object_get(model, "unk_token")));
}

static bool check_supported(const json_t *model, Error *err) {
    /* Early files give no type. */
    if (json_object_get(model, "type") ? !component_is(model, "BPE") : !json_object_get(model, "merges"))
        return error_set(err, "the model \"%s\" is not supported; only BPE is",
                         json_str(json_object_get(model, "type")).data);
    const char *const options[] = {"dropout", "continuing_subword_prefix", "end_of_word_suffix"};
    for (size_t i = 0; i < COUNT_OF(options); i++) {
        const json_t *value = json_object_get(model, options[i]);
        if (json_str(value).size || json_number_value(value) != 0)
            return error_set(err, "the BPE option \"%s\" is not supported", options[i]);
    }
    return true;
}

Bpe *bpe_read(const json_t *model, Error *err) {
    Bpe *bpe = NEW(Bpe, 1);
    bpe->fuse_unknown = component_flag(model, "fuse_unk", false);
    bpe->ignore_merges = component_flag(model, "ignore_merges", false);
    if (!check_supported(model, err) || !read_vocabulary(bpe, json_object_get(model, "vocab"), err) ||
        !read_merges(bpe, json_object_get(model, "merges"), err)) {
        bpe_free(bpe);
        return NULL;
    }
    find_base_tokens(bpe, model);
    bpe->cache = word_cache_create();
    return bpe;
}

void bpe_free(Bpe *bpe) {
    if (!bpe)
        return;
    token_table_free(&bpe->vocabulary);
    free(bpe->spellings.items);
    free(bpe->merges);
    free(bpe->cache);
    free(bpe);
}

static void add_symbol(BpeScratch *scratch, int32_t id) {
    int32_t index = (int32_t)scratch->symbols.count;
    LIST_PUSH(&scratch->symbols, (BpeSymbol){id, index - 1, -1});
    if (index)
        scratch->symbols.items[index - 1].next = index;
}

static bool add_bytes(const Bpe *bpe, BpeScratch *scratch, Str character) {
    for (size_t i = 0; i < character.size; i++)
        if (bpe->byte_ids[(uint8_t)character.data[i]] < 0)
            return false;
    for (size_t i = 0; i < character.size; i++)
        add_symbol(scratch, bpe->byte_ids[(uint8_t)character.data[i]]);
    return true;
}

/* With no token for a character and no unknown token it is left out, as `tokenizers` leaves it out. */
static void add_characters(const Bpe *bpe, BpeScratch *scratch, Str word) {
    bool after_unknown = false;
    for (size_t start = 0, end = 0; start < word.size; start = end) {
        int32_t code = character_next(word, &end);
        Str character = str_range(word, start, end);
        int32_t id = code < DIRECT_CHARACTERS ? bpe->character_ids[code] : bpe_find(bpe, character);
        bool unknown = id < 0 && !add_bytes(bpe, scratch, character);
        if (unknown && !(after_unknown && bpe->fuse_unknown))
            id = bpe->unknown_id;
        if (id >= 0)
            add_symbol(scratch, id);
        after_unknown = unknown;
    }
}

/* The merge of the symbol at `index` with the next one, or NULL. */
static const Merge *merge_at(const Bpe *bpe, const BpeSymbol *symbols, int32_t index) {
    if (index < 0 || symbols[index].id < 0 || symbols[index].next < 0)
        return NULL;
    const Merge *merge = merge_slot(bpe, symbols[index].id, symbols[symbols[index].next].id);
    return merge->rank ? merge : NULL;
}

/* The queue is a binary heap of (rank, index), so the best merge comes first and ties go left to right. */
static void enqueue(const Bpe *bpe, BpeScratch *scratch, int32_t index) {
    const Merge *merge = merge_at(bpe, scratch->symbols.items, index);
    if (!merge)
        return;
    uint64_t entry = (uint64_t)merge->rank << 32 | (uint32_t)index;
    LIST_PUSH(&scratch->queue, entry);
    uint64_t *heap = scratch->queue.items;
    int64_t at = scratch->queue.count - 1;
    for (; at && heap[(at - 1) / 2] > entry; at = (at - 1) / 2)
        heap[at] = heap[(at - 1) / 2];
    heap[at] = entry;
}

static uint64_t dequeue(BpeScratch *scratch) {
    uint64_t *heap = scratch->queue.items;
    int64_t count = --scratch->queue.count, at = 0;
    uint64_t best = heap[0], last = heap[count];
    for (int64_t child = 1; child < count; at = child, child = 2 * at + 1) {
        child += child + 1 < count && heap[child + 1] < heap[child];
        if (heap[child] >= last)
            break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return best;
}

static void merge_word(const Bpe *bpe, BpeScratch *scratch, Str word, TokenList *ids) {
    scratch->symbols.count = 0;
    add_characters(bpe, scratch, word);
    BpeSymbol *symbols = scratch->symbols.items;
    for (int32_t i = 0; i < scratch->symbols.count; i++)
        enqueue(bpe, scratch, i);
    while (scratch->queue.count) {
        uint64_t entry = dequeue(scratch);
        int32_t index = (int32_t)(uint32_t)entry;
        const Merge *merge = merge_at(bpe, symbols, index);
        if (!merge || merge->rank != (int32_t)(entry >> 32))
            continue; /* one of the two has merged since */
        BpeSymbol *left = &symbols[index], *right = &symbols[left->next];
        left->id = merge->merged;
        left->next = right->next;
        right->id = -1;
        if (left->next >= 0)
            symbols[left->next].previous = index;
        enqueue(bpe, scratch, left->previous);
        enqueue(bpe, scratch, index);
    }
    for (int64_t i = 0; i < scratch->symbols.count; i++)
        if (symbols[i].id >= 0)
            LIST_PUSH(ids, symbols[i].id);
}

void bpe_encode(const Bpe *bpe, BpeScratch *scratch, Str word, TokenList *ids) {
    int32_t whole = bpe->ignore_merges ? bpe_find(bpe, word) : -1;
    if (whole >= 0) {
        LIST_PUSH(ids, whole);
        return;
    }
    /* SentencePiece models treat a whole text as one word. Its parts are short enough to cache. */
    for (size_t start = 0, end; start < word.size; start = end) {
        end = bpe->cut_at_marks ? next_mark_run(word, start) : word.size;
        Str part = str_range(word, start, end);
        if (word_cache_get(bpe->cache, part, ids))
            continue;
        int64_t before = ids->count;
        merge_word(bpe, scratch, part, ids);
        if (ids->count > before)
            word_cache_put(bpe->cache, part, ids->items + before, ids->count - before);
    }
}
