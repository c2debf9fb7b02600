#include "data/jinja.h"
#include "data/jinja/syntax.h"

struct JinjaTemplate {
    Pool pool;
    const Node *statements;
};

typedef struct {
    Str source;
    const Node *statements;
} Compilation;

typedef struct {
    const Node *statements;
    const json_t *variables;
} Rendering;

static void compile(Run *run, void *context) {
    Compilation *job = context;
    job->statements = jinja_parse(run, jinja_lex(run, job->source));
}

JinjaTemplate *jinja_compile(Str source, Error *err) {
    Text scratch = {0};
    Run run = {.out = &scratch, .line = 1, .err = err};
    Compilation job = {source};
    bool ok = run_guarded(&run, compile, &job);
    text_free(&scratch);
    if (!ok) {
        pool_free(&run.pool);
        return NULL;
    }
    return memory_copy(&(JinjaTemplate){run.pool, job.statements}, 1, sizeof(JinjaTemplate));
}

static void render(Run *run, void *context) {
    const Rendering *job = context;
    Value variables = value_from_json(run, job->variables);
    INVARIANT(variables.kind == VALUE_DICT);
    jinja_execute(run, job->statements, variables.dict);
}

bool jinja_render(const JinjaTemplate *template, const json_t *variables, Text *out, Error *err) {
    Run run = {.out = out, .line = 1, .err = err};
    bool ok = run_guarded(&run, render, &(Rendering){template->statements, variables});
    pool_free(&run.pool);
    return ok;
}

void jinja_free(JinjaTemplate *template) {
    if (template)
        pool_free(&template->pool);
    free(template);
}
