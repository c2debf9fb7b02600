/* Large or optional shared libraries are loaded on first use, so that the binary starts without them. */
#pragma once
#include <stddef.h>

#include "base/error.h"

typedef struct {
    const char *name;
    void *slot; /* the address of the function pointer to fill */
} LibrarySymbol;

/* Opens the first of `sonames` (ended by NULL) that loads, for good, and fills every slot. */
bool library_load(const char *const *sonames, const LibrarySymbol *symbols, size_t count, Error *err);
