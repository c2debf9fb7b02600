/* BPE as a `tokenizer.json` describes it. Any number of threads may use one tokenizer at once. */
#pragma once
#include "base/text.h"
#include "data/sequence.h"

typedef struct Tokenizer Tokenizer;

/* `path` is the tokenizer.json. A component that we do not implement is refused by name. */
Tokenizer *tokenizer_load(const char *path, Error *err);
void tokenizer_free(Tokenizer *tokenizer); /* accepts NULL */

int32_t tokenizer_size(const Tokenizer *tokenizer);               /* the largest id plus one */
int32_t tokenizer_find(const Tokenizer *tokenizer, Str spelling); /* -1 if no token is spelled so */
/* As tokenizer.json spells it, such as "<|im_end|>". */
Str tokenizer_spelling(const Tokenizer *tokenizer, int32_t id);
/* Whether it is one of the file's added tokens, special or not, and not a product of BPE. */
bool tokenizer_is_added(const Tokenizer *tokenizer, int32_t id);

/* Appends the ids that `tokenizers` gives with add_special_tokens=False. `text` is UTF-8. */
void tokenizer_encode(const Tokenizer *tokenizer, Str text, TokenList *ids);
/* Appends the text of the ids, without special tokens. It may end inside a character. */
void tokenizer_decode(const Tokenizer *tokenizer, const int32_t *ids, int64_t count, Text *out);
