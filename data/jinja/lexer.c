#include "data/jinja/lexer.h"

#include <ctype.h>
#include <utf8proc.h>

#include "data/jinja/characters.h"

typedef struct {
    Run *run;
    const char *start;
    Str rest; /* terminated, so looking one byte past a match is safe */
    Lexeme **tail;
} Lexer;

/* Jinja reads every line ending as \n, and drops the last one. */
static Str normalise_lines(Run *run, Str source) {
    char *copy = RUN_NEW(run, char, source.size + 1);
    size_t size = 0;
    for (size_t i = 0; i < source.size; i++)
        if (source.data[i] != '\n' || i == 0 || source.data[i - 1] != '\r')
            copy[size++] = source.data[i] == '\r' ? '\n' : source.data[i];
    if (size && copy[size - 1] == '\n')
        copy[--size] = '\0';
    return (Str){copy, size};
}

static Lexeme *add(Lexer *lexer, LexemeKind kind, Str text) {
    Lexeme *lexeme = RUN_NEW(lexer->run, Lexeme, 1);
    *lexeme = (Lexeme){kind, lexer->run->line, text};
    *lexer->tail = lexeme;
    lexer->tail = &lexeme->next;
    return lexeme;
}

static Str advance(Lexer *lexer, size_t size) {
    Str passed = str_before(lexer->rest, size);
    for (size_t i = 0; i < size; i++)
        lexer->run->line += passed.data[i] == '\n';
    lexer->rest = str_from(lexer->rest, size);
    return passed;
}

static bool skip(Lexer *lexer, const char *prefix) {
    bool found = str_starts_with(lexer->rest, str_of(prefix));
    if (found)
        advance(lexer, strlen(prefix));
    return found;
}

static void skip_space(Lexer *lexer) {
    advance(lexer, lexer->rest.size - characters_strip(lexer->rest, SIDE_LEFT, NULL).size);
}

/* Takes the `size` bytes before a tag. A minus in the tag strips them; otherwise lstrip_blocks removes the
 * tag's indentation. */
static void lex_text(Lexer *lexer, size_t size) {
    Str text = str_before(lexer->rest, size), tag = str_from(lexer->rest, size);
    if (tag.size && tag.data[2] == '-') {
        text = characters_strip(text, SIDE_RIGHT, NULL);
    } else if (tag.size && tag.data[1] != '{' && tag.data[2] != '+') {
        const char *newline = memrchr(text.data, '\n', text.size);
        size_t last_line = newline ? (size_t)(newline + 1 - text.data) : 0;
        bool starts_line = newline || text.data == lexer->start || text.data[-1] == '\n';
        if (starts_line && !characters_strip(str_from(text, last_line), SIDE_LEFT, NULL).size)
            text.size = last_line;
    }
    if (text.size)
        add(lexer, LEXEME_TEXT, text);
    advance(lexer, size);
}

/* Takes `closer` with its sign, and the white space that the sign or trim_blocks removes after it. */
static bool skip_closer(Lexer *lexer, const char *closer) {
    bool is_block = closer[0] != '}';
    char sign = lexer->rest.data[0];
    size_t sign_size = sign == '-' || (sign == '+' && is_block);
    if (!str_starts_with(str_from(lexer->rest, sign_size), str_of(closer)))
        return false;
    advance(lexer, sign_size + strlen(closer));
    if (sign == '-')
        skip_space(lexer);
    else if (sign != '+' && is_block)
        skip(lexer, "\n");
    return true;
}

static int32_t lex_digits(Lexer *lexer, int base, size_t fewest, size_t most) {
    char digits[9] = {0};
    size_t count = strspn(lexer->rest.data, base == 8 ? "01234567" : "0123456789abcdefABCDEF");
    count = count < most ? count : most;
    memcpy(digits, advance(lexer, count).data, count);
    long code = strtol(digits, NULL, base);
    if (count < fewest || code > 0x10ffff || !utf8proc_codepoint_valid((int32_t)code))
        run_fail(lexer->run, "an escape in a string is not a character");
    return (int32_t)code;
}

/* What follows a backslash. As in Python, an unknown escape keeps the backslash. */
static void lex_escape(Lexer *lexer) {
    static const char letters[] = "ntrabfv\\'\"", meanings[] = "\n\t\r\a\b\f\v\\'\"";
    char next = lexer->rest.data[0];
    const char *letter = next ? strchr(letters, next) : NULL;
    if (letter) {
        advance(lexer, 1);
        character_write(lexer->run, meanings[letter - letters]);
    } else if (next == 'x' || next == 'u' || next == 'U') {
        size_t count = next == 'x' ? 2 : next == 'u' ? 4 : 8;
        advance(lexer, 1);
        character_write(lexer->run, lex_digits(lexer, 16, count, count));
    } else if (next >= '0' && next <= '7') {
        character_write(lexer->run, lex_digits(lexer, 8, 1, 3));
    } else if (next == 'N') {
        run_fail(lexer->run, "the escape \\N is not supported");
    } else if (!skip(lexer, "\n")) {
        character_write(lexer->run, '\\');
    }
}

static void lex_string(Lexer *lexer) {
    Lexeme *lexeme = add(lexer, LEXEME_STRING, str_of(""));
    const char quote[] = {advance(lexer, 1).data[0], '\0'};
    size_t start = lexer->run->out->size;
    while (!skip(lexer, quote)) {
        if (!lexer->rest.size) {
            lexer->run->line = lexeme->line;
            run_fail(lexer->run, "a string is never closed");
        }
        if (skip(lexer, "\\"))
            lex_escape(lexer);
        else
            run_write(lexer->run, advance(lexer, 1));
    }
    lexeme->text = run_take(lexer->run, start);
}

static void lex_number(Lexer *lexer) {
    static const char digits[] = "0123456789";
    const char *text = lexer->rest.data;
    size_t whole = strspn(text, digits), size = whole;
    if (text[-1] != '.') { /* a.0.1 is two indices */
        if (text[size] == '.' && isdigit((uint8_t)text[size + 1]))
            size += 1 + strspn(text + size + 1, digits);
        if (tolower((uint8_t)text[size]) == 'e') {
            size_t exponent = size + 1 + (text[size + 1] == '+' || text[size + 1] == '-');
            if (isdigit((uint8_t)text[exponent]))
                size = exponent + strspn(text + exponent, digits);
        }
    }
    add(lexer, size == whole ? LEXEME_INTEGER : LEXEME_FLOAT, advance(lexer, size));
}

static void lex_word(Lexer *lexer) {
    size_t size = 0;
    while (isalnum((uint8_t)lexer->rest.data[size]) || lexer->rest.data[size] == '_')
        size++;
    add(lexer, LEXEME_WORD, advance(lexer, size));
}

static void lex_symbol(Lexer *lexer) {
    static const char *const symbols[] = {"==", "!=", "<=", ">=", "//", "**", "+", "-", "*",
                                          "/",  "%",  "~",  "<",  ">",  "=",  ".", ":", "|",
                                          ",",  "(",  ")",  "[",  "]",  "{",  "}"};
    for (size_t i = 0; i < COUNT_OF(symbols); i++)
        if (skip(lexer, symbols[i])) {
            add(lexer, LEXEME_SYMBOL, str_of(symbols[i]));
            return;
        }
    run_fail(lexer->run, "unexpected character '%s'", run_quote(lexer->run, character_first(lexer->rest)));
}

static void lex_code(Lexer *lexer, LexemeKind opener, const char *closer) {
    int opened_at = add(lexer, opener, str_of(""))->line;
    int braces = 0; /* the }} that ends two dicts does not end the tag */
    for (skip_space(lexer);; skip_space(lexer)) {
        int line = lexer->run->line;
        if (braces <= 0 && skip_closer(lexer, closer)) {
            add(lexer, LEXEME_CLOSE, str_of(closer))->line = line;
            return;
        }
        if (!lexer->rest.size) {
            lexer->run->line = opened_at;
            run_fail(lexer->run, "a tag is never closed with %s", closer);
        }
        uint8_t next = (uint8_t)lexer->rest.data[0];
        braces += (next == '{') - (next == '}');
        if (next == '"' || next == '\'')
            lex_string(lexer);
        else if (isdigit(next))
            lex_number(lexer);
        else if (isalpha(next) || next == '_')
            lex_word(lexer);
        else
            lex_symbol(lexer);
    }
}

static void skip_opener(Lexer *lexer) {
    advance(lexer, 2);
    if (!skip(lexer, "-"))
        skip(lexer, "+");
}

static void lex_comment(Lexer *lexer) {
    if (characters_find(lexer->rest, str_of("#}")) < 0)
        run_fail(lexer->run, "a comment is never closed");
    while (!skip_closer(lexer, "#}"))
        advance(lexer, 1);
}

/* If `text` starts a tag that holds only `word`: where its closer, with any sign, starts. Otherwise 0. */
static size_t closer_after(Str text, const char *word) {
    if (!str_starts_with(text, str_of("{%")))
        return 0;
    Str inside =
        characters_strip(str_from(text, 2 + (text.data[2] == '-' || text.data[2] == '+')), SIDE_LEFT, NULL);
    if (!str_starts_with(inside, str_of(word)))
        return 0;
    inside = characters_strip(str_from(inside, strlen(word)), SIDE_LEFT, NULL);
    Str closer = str_from(inside, inside.data[0] == '-' || inside.data[0] == '+');
    return str_starts_with(closer, str_of("%}")) ? text.size - inside.size : 0;
}

static void lex_raw(Lexer *lexer) {
    advance(lexer, closer_after(lexer->rest, "raw"));
    if (!skip(lexer, "%}")) /* trim_blocks does not apply here */
        skip_closer(lexer, "%}");
    size_t size = 0;
    for (; !closer_after(str_from(lexer->rest, size), "endraw"); size++)
        if (size == lexer->rest.size)
            run_fail(lexer->run, "expected endraw");
    lex_text(lexer, size);
    advance(lexer, closer_after(lexer->rest, "endraw"));
    skip_closer(lexer, "%}");
}

static size_t text_size(Str rest) {
    for (size_t i = 0; i < rest.size; i++)
        if (rest.data[i] == '{' && rest.data[i + 1] && strchr("{%#", rest.data[i + 1]))
            return i;
    return rest.size;
}

static void lex_tag(Lexer *lexer) {
    if (closer_after(lexer->rest, "raw")) {
        lex_raw(lexer);
        return;
    }
    char kind = lexer->rest.data[1];
    skip_opener(lexer);
    if (kind == '#')
        lex_comment(lexer);
    else if (kind == '%')
        lex_code(lexer, LEXEME_TAG_OPEN, "%}");
    else
        lex_code(lexer, LEXEME_PRINT_OPEN, "}}");
}

const Lexeme *jinja_lex(Run *run, Str source) {
    Lexeme *first = NULL;
    Str text = normalise_lines(run, source);
    Lexer lexer = {run, text.data, text, &first};
    for (lex_text(&lexer, text_size(lexer.rest)); lexer.rest.size; lex_text(&lexer, text_size(lexer.rest)))
        lex_tag(&lexer);
    Lexeme *end = add(&lexer, LEXEME_END, str_of("the end of the template"));
    end->next = end;
    return first;
}
