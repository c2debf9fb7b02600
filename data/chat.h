/* How one model turns conversations into ids: its tokenizer, its chat template and the tokens that end an
 * answer. SFT, DPO and generation all come through here, so they see the same prompt ids. Safe for any number
 * of threads. */
#pragma once
#include "base/json.h"
#include "data/tokenizer.h"

typedef struct Chat Chat;

typedef struct {
    /* NULL or "auto": the folder's own, else DeepSeek's plain format. "deepseek"; "none" for raw text; or a
     * file. */
    const char *template;
    bool parse_special; /* let text that spells a special token become that token */
} ChatSettings;

/* Reads the tokenizer and the config files of a model folder. config.json need not exist. */
Chat *chat_open(const char *folder, ChatSettings settings, Error *err);
void chat_close(Chat *chat); /* accepts NULL */

const Tokenizer *chat_tokenizer(const Chat *chat);
/* For people: "the model's own", "deepseek", "none" or the file. */
const char *chat_template_name(const Chat *chat);
/* The token that ends an assistant's turn, and the tokenizer's end-of-text token. They may be the same. */
int32_t chat_end_token(const Chat *chat);
int32_t chat_eos_token(const Chat *chat);
/* The end token first, then every other id that one of the folder's three config files calls an end. */
const TokenList *chat_stop_tokens(const Chat *chat);
/* The added tokens that the template itself writes in a system, user and assistant exchange. */
const TokenList *chat_template_tokens(const Chat *chat);

/* Appends the ids of `messages` (see records.h) and of the prompt for the assistant's turn. `tools` may be
 * NULL. */
bool chat_encode_prompt(const Chat *chat, const json_t *messages, const json_t *tools, TokenList *ids,
                        Error *err);

/* Writes the tokenizer's files, with this template and end token, and generation_config.json with the stop
 * tokens. */
bool chat_save(const Chat *chat, const char *folder, Error *err);
