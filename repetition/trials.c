#include "repetition/trials.h"

#include <utf8proc.h>

#include "base/random.h"

static json_t *first_field(const json_t *fields, const char *const *keys) {
    for (; *keys; keys++)
        if (json_object_get(fields, *keys) && !json_is_null(json_object_get(fields, *keys)))
            return json_object_get(fields, *keys);
    return NULL;
}

#define FIELD(fields, ...) first_field(fields, (const char *const[]){__VA_ARGS__, NULL})

static const char *guess_language(Str text) {
    int64_t han = 0, latin = 0, other = 0;
    for (size_t at = 0; at < text.size;) {
        int32_t code;
        at += (size_t)max_i64(
            1, utf8proc_iterate((const uint8_t *)text.data + at, (utf8proc_ssize_t)(text.size - at), &code));
        utf8proc_category_t category = utf8proc_category(code);
        if (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LO)
            (*(code >= 0x4e00 && code <= 0x9fff ? &han : code < 0x250 ? &latin : &other))++;
    }
    /* A Chinese character says about as much as a word, and Chinese prompts quote much code and English. */
    return other > han && other > latin / 2 ? "other" : 10 * han > latin ? "zh" : "en";
}

static Trial trial_start(const Record *record, json_t *prompt, Str sample_of_language) {
    json_t *id = FIELD(record->fields, "id"), *language = FIELD(record->fields, "lang", "language");
    return (Trial){.id = id ? json_incref(id) : json_integer(record->line),
                   .prompt = json_incref(prompt),
                   .category = record->category,
                   .language = json_is_string(language) ? json_incref(language)
                                                        : json_string(guess_language(sample_of_language))};
}

static bool add_prompt(const Record *record, void *trials, Error *err) {
    if (record->drop_reason)
        return error_set(err, "%s:%lld: %s", record->file, (long long)record->line, record->drop_reason);
    json_t *prompt =
        json_object_get(json_array_get(record->messages, json_array_size(record->messages) - 1), "content");
    Trial trial = trial_start(record, prompt, json_str(prompt));
    trial.messages = json_incref(record->messages);
    trial.tools = json_incref(record->tools);
    LIST_PUSH((Trials *)trials, trial);
    return true;
}

bool trials_read_prompts(Trials *trials, RecordSource source, Error *err) {
    source.kind = RECORD_PROMPT;
    return records_read(source, add_prompt, trials, err);
}

static bool parse_stop(const json_t *reason, Stop *stop) {
    static const struct {
        const char *name;
        Stop stop;
    } names[] = {
        {"eos", STOPPED_ITSELF},       {"stop", STOPPED_ITSELF},          {"end_turn", STOPPED_ITSELF},
        {"eos_token", STOPPED_ITSELF}, {"stop_sequence", STOPPED_ITSELF}, {"tool_calls", STOPPED_ITSELF},
        {"length", STOPPED_AT_CAP},    {"max_tokens", STOPPED_AT_CAP},    {"", STOPPED_UNKNOWN}};
    for (size_t i = 0; i < COUNT_OF(names) && (!reason || json_is_string(reason)); i++)
        if (strcasecmp(json_str(reason).data, names[i].name) == 0) {
            *stop = names[i].stop;
            return true;
        }
    return false;
}

static bool add_generation(const Record *record, void *trials, Error *err) {
    json_t *output =
        FIELD(record->fields, "output", "completion", "response", "generation", "text", "answer");
    json_t *prompt = FIELD(record->fields, "prompt", "instruction", "question");
    Stop stop;
    if (!json_is_string(output))
        return error_set(err,
                         "%s:%lld: expected the model's text as a string in \"output\" (or completion, "
                         "response, generation, text or answer)",
                         record->file, (long long)record->line);
    if (!parse_stop(FIELD(record->fields, "finish_reason", "stop_reason"), &stop))
        return error_set(err,
                         "%s:%lld: finish_reason must be \"stop\", \"eos\" or \"length\", or be left out",
                         record->file, (long long)record->line);
    Trial trial = trial_start(record, prompt, json_str(json_is_string(prompt) ? prompt : output));
    trial.output = json_incref(output);
    trial.stop = stop;
    trial.tokens = (int64_t)json_number_value(FIELD(record->fields, "tokens"));
    if (!category_parse(json_str(FIELD(record->fields, "category")), &trial.category)) {
        json_t *messages =
            json_pack("[{ss so}]", "role", "user", "content", json_from_bytes(json_str(prompt)));
        trial.category = category_guess(messages);
        json_decref(messages);
    }
    LIST_PUSH((Trials *)trials, trial);
    return true;
}

bool trials_read_generations(Trials *trials, const char *path, Error *err) {
    return records_read((RecordSource){.name = path, .kind = RECORD_GENERATION}, add_generation, trials, err);
}

/* By language and category, and at random within each. */
static int compare_strata(const void *a, const void *b, void *trials) {
    int64_t i = *(const int64_t *)a, j = *(const int64_t *)b;
    const Trial *first = (const Trial *)trials + i, *second = (const Trial *)trials + j;
    int order = strcmp(json_str(first->language).data, json_str(second->language).data);
    order = order ? order : (int)first->category - (int)second->category;
    uint64_t first_lot = random_bits(0, (uint64_t)i), second_lot = random_bits(0, (uint64_t)j);
    return order ? order : (first_lot > second_lot) - (first_lot < second_lot);
}

void trials_keep_sample(Trials *trials, int64_t count) {
    int64_t total = trials->count;
    if (count >= total)
        return;
    int64_t *order = NEW(int64_t, total);
    bool *kept = NEW(bool, total);
    for (int64_t i = 0; i < total; i++)
        order[i] = i;
    qsort_r(order, (size_t)total, sizeof *order, compare_strata, trials->items);
    for (int64_t i = 0; i < count; i++)
        kept[order[(2 * i + 1) * total / (2 * count)]] = true;
    trials->count = 0;
    for (int64_t i = 0; i < total; i++)
        if (kept[i])
            trials->items[trials->count++] = trials->items[i];
        else
            trial_free(&trials->items[i]);
    free(kept);
    free(order);
}

void trial_judge(Trial *trial) {
    trial->loop = trial->stop == STOPPED_ITSELF
                      ? (Loop){LOOP_NONE}
                      : loop_detect(json_str(trial->output),
                                    trial->stop == STOPPED_AT_CAP ? ENDED_AT_CAP : ENDED_UNKNOWN);
    trial->verdict = trial->loop.kind != LOOP_NONE   ? VERDICT_LOOPED
                     : trial->stop == STOPPED_AT_CAP ? VERDICT_TRUNCATED
                                                     : VERDICT_FINISHED;
}

void trial_free(Trial *trial) {
    json_t *owned[] = {trial->id,       trial->prompt, trial->language,
                       trial->messages, trial->tools,  trial->output};
    for (size_t i = 0; i < COUNT_OF(owned); i++)
        json_decref(owned[i]);
}

void trials_free(Trials *trials) {
    for (int64_t i = 0; i < trials->count; i++)
        trial_free(&trials->items[i]);
    free(trials->items);
    *trials = (Trials){0};
}

const char *verdict_name(Verdict verdict) {
    static const char *const names[] = {"finished", "looped", "truncated"};
    return names[verdict];
}

json_t *trial_to_json(const Trial *trial) {
    static const char *const reasons[] = {"eos", "length", NULL}, *const kinds[] = {NULL, "exact", "counting",
                                                                                    "drifting"};
    json_t *loop = trial->loop.kind == LOOP_NONE
                       ? NULL
                       : json_pack("{ss sI sI}", "kind", kinds[trial->loop.kind], "onset",
                                   (json_int_t)trial->loop.onset, "period", (json_int_t)trial->loop.period);
    return json_pack("{sO sO? sO ss ss? so* sO ss sI}", "id", trial->id, "prompt", trial->prompt, "output",
                     trial->output, "verdict", verdict_name(trial->verdict), "finish_reason",
                     reasons[trial->stop], "loop", loop, "lang", trial->language, "category",
                     category_name(trial->category), "tokens", (json_int_t)trial->tokens);
}
