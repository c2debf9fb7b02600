/* Fetches one large file: with a progress bar, resumed where it stopped, verified, and whole or not at all.
 */
#pragma once
#include "base/file.h"

typedef struct {
    const char *url;
    const char *token; /* may be NULL; see base/http.h */
    const char *label;
    int64_t size;
    const char *sha256; /* in lower-case hex; NULL if only the size is known */
} Download;

/* Until it is whole the file is PATH.incomplete, which a later call continues. The caller keeps other writers
 * away. */
bool download_file(Download download, const char *path, Error *err);
