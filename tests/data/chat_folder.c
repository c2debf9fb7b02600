#include "tests/data/chat_folder.h"

Path write_quoted(const char *name, const char *contents) {
    char *copy = string_copy(contents);
    for (char *quote = copy; (quote = strchr(quote, '`'));)
        *quote = '"';
    Path path = test_write(name, copy);
    free(copy);
    return path;
}

Chat *try_open_chat(ChatSettings settings, Error *err) {
    const char *const names[] = {"tokenizer.json", "tokenizer_config.json"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (!file_exists(test_path(names[i]).text))
            REQUIRE_OK(file_copy(path_join(test_fixture("tiny-chat").text, names[i]).text,
                                 test_path(names[i]).text, err),
                       *err);
    return chat_open(test_path(".").text, settings, err);
}

Chat *open_chat(const char *template) {
    Error err;
    Chat *chat = try_open_chat((ChatSettings){template}, &err);
    REQUIRE_OK(chat, err);
    return chat;
}

void show_sequence(const Chat *chat, const Sequence *sequence, Text *out) {
    const Tokenizer *tokenizer = chat_tokenizer(chat);
    bool inside = false;
    int32_t targets = 0;
    for (int32_t i = 0; i < sequence->length; i++) {
        if (sequence->is_target[i] != inside)
            text_append(out, str_of(inside ? "]" : "["));
        inside = sequence->is_target[i];
        targets += inside;
        if (tokenizer_is_special(tokenizer, sequence->ids[i]))
            text_append(out, tokenizer_spelling(tokenizer, sequence->ids[i]));
        tokenizer_decode(tokenizer, &sequence->ids[i], 1, out);
    }
    text_append(out, str_of(inside ? "]" : ""));
    CU_ASSERT_EQUAL(targets, sequence->targets);
}
