/* The JSON values of a file, one at a time, whether they lie one after another or in an array. */
#pragma once
#include "base/json.h"

typedef struct {
    FILE *file;
    const char *path;
    Text buffer;
    size_t at;            /* in the buffer: the first byte not yet taken */
    int64_t line, column; /* of that byte, from 1 */
    bool starts_line;     /* only white space lies between the start of the line and it */
    bool in_array;
} Stream;

typedef struct {
    json_t *value; /* yours to release */
    int64_t line;  /* where the value starts */
    /* Where a broken one goes wrong. */
    int64_t error_line, error_column;
} StreamItem;

typedef enum {
    STREAM_VALUE,
    STREAM_BROKEN, /* err has the reason; the values after it can still be read */
    STREAM_LOST,   /* the same, but they cannot */
    STREAM_END,
} StreamResult;

/* Reads `contents` if it is set, else the file. Fails on a file that is plainly in some other format. */
bool stream_open(Stream *stream, const char *path, Str contents, Error *err);
StreamResult stream_next(Stream *stream, StreamItem *item, Error *err);
void stream_close(Stream *stream); /* after a failure to open too */
