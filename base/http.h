/* HTTP through libcurl, which is loaded on first use. Redirects are followed, and the usual variables for
 * proxies and certificate bundles apply. */
#pragma once
#include "base/json.h"

typedef struct {
    const char *url;
    const char *token; /* NULL, or a bearer token for the host of `url`: never for one that it redirects to */
    int64_t offset;    /* the first byte wanted */
    /* Takes the body in pieces, and returns false to give up. Without it, only the headers are asked for. */
    bool (*on_body)(void *context, Str bytes, Error *err);
    void *context;
    const char *stop_at_header; /* optional, in lower case: a redirect that has this header is the answer */
} HttpRequest;

typedef struct {
    long status;         /* 0 if no server answered */
    json_t *headers;     /* of every hop, by lower-case name; the last one counts */
    bool offset_refused; /* the server can only send the whole body */
} HttpResponse;

/* A status of 400 or more is a failure, and its body is not passed on. Free the response either way. */
bool http_request(HttpRequest request, HttpResponse *response, Error *err);
/* Empty if absent. */
const char *http_header(const HttpResponse *response, const char *name);
void http_response_free(HttpResponse *response);
