/* Small model folders, and readable sequences, for the tests of chats and datasets. */
#pragma once
#include "data/chat.h"
#include "tests/support/test.h"

/* Like test_write, but ` stands for a double quote. */
Path write_quoted(const char *name, const char *contents);
/* Opens the test's folder, first copying in those of tiny-chat's files that it lacks. NULL as chat_open gives
 * it. */
Chat *try_open_chat(ChatSettings settings, Error *err);
Chat *open_chat(const char *template);
/* Appends the text with <special> tokens spelled, and each run of targets in [brackets]. */
void show_sequence(const Chat *chat, const Sequence *sequence, Text *out);
