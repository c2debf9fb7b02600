#include "base/http.h"

#include <ctype.h>
#define CURL_DISABLE_DEPRECATION /* the successor of CURLOPT_PROTOCOLS is too new for Ubuntu 22.04 */
#include <curl/curl.h>

#include "base/library.h"

enum { MAX_REDIRECTS = 10, MAX_HEADERS = 1000, CONNECT_SECONDS = 15, STALL_SECONDS = 120 };

static struct {
    __typeof__(curl_easy_init) *init;
    __typeof__(curl_easy_setopt) *set;
    __typeof__(curl_easy_perform) *perform;
    __typeof__(curl_easy_getinfo) *get;
    __typeof__(curl_easy_strerror) *explain;
    __typeof__(curl_easy_cleanup) *cleanup;
} curl;

static bool load_curl(Error *err) {
    const LibrarySymbol symbols[] = {
        {"curl_easy_init", &curl.init},        {"curl_easy_setopt", &curl.set},
        {"curl_easy_perform", &curl.perform},  {"curl_easy_getinfo", &curl.get},
        {"curl_easy_strerror", &curl.explain}, {"curl_easy_cleanup", &curl.cleanup},
    };
    return curl.cleanup ||
           library_load((const char *[]){"libcurl.so.4", NULL}, symbols, COUNT_OF(symbols), err) ||
           error_context(err, "downloads need libcurl (the package libcurl4)");
}

typedef struct {
    const HttpRequest *request;
    HttpResponse *response;
    Error *err;
    bool answered, abandoned; /* why a callback ended the transfer */
} Transfer;

static Str trimmed(const char *start, const char *end) {
    while (start < end && isspace((unsigned char)*start))
        start++;
    while (start < end && isspace((unsigned char)end[-1]))
        end--;
    return (Str){start, (size_t)(end - start)};
}

static size_t take_header(char *line, size_t one, size_t size, void *context) {
    (void)one;
    Transfer *transfer = context;
    json_t *headers = transfer->response->headers;
    const char *colon = memchr(line, ':', size), *stop = transfer->request->stop_at_header;
    if (colon && json_object_size(headers) < MAX_HEADERS) {
        char *name = string_format("%.*s", (int)(colon - line), line);
        for (char *c = name; *c; c++)
            *c = (char)tolower((unsigned char)*c);
        json_object_set_new(headers, name, json_from_bytes(trimmed(colon + 1, line + size)));
        free(name);
    }
    transfer->answered = stop && trimmed(line, line + size).size == 0 && json_object_get(headers, stop);
    return transfer->answered ? 0 : size;
}

static size_t take_body(char *bytes, size_t one, size_t size, void *context) {
    (void)one;
    Transfer *transfer = context;
    const HttpRequest *request = transfer->request;
    transfer->abandoned = !request->on_body(request->context, (Str){bytes, size}, transfer->err);
    return transfer->abandoned ? 0 : size;
}

/* The library reads the proxy variables by itself, but not these. */
static void trust_certificates(CURL *handle) {
    const char *const bundles[] = {"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"}; /* last wins */
    for (size_t i = 0; i < COUNT_OF(bundles); i++) {
        const char *bundle = getenv(bundles[i]);
        if (bundle && *bundle)
            curl.set(handle, CURLOPT_CAINFO, bundle);
    }
    const char *folder = getenv("SSL_CERT_DIR");
    if (folder && *folder)
        curl.set(handle, CURLOPT_CAPATH, folder);
}

static void configure(CURL *handle, Transfer *transfer) {
    const HttpRequest *request = transfer->request;
    curl.set(handle, CURLOPT_URL, request->url);
    curl.set(handle, CURLOPT_USERAGENT, "align/" ALIGN_VERSION);
    curl.set(handle, CURLOPT_PROTOCOLS, (long)(CURLPROTO_HTTP | CURLPROTO_HTTPS));
    curl.set(handle, CURLOPT_FOLLOWLOCATION, 1L);
    curl.set(handle, CURLOPT_MAXREDIRS, (long)MAX_REDIRECTS);
    curl.set(handle, CURLOPT_FAILONERROR, 1L);
    curl.set(handle, CURLOPT_NOSIGNAL, 1L);
    curl.set(handle, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl.set(handle, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl.set(handle, CURLOPT_LOW_SPEED_TIME, (long)STALL_SECONDS);
    curl.set(handle, CURLOPT_NOBODY, (long)!request->on_body);
    curl.set(handle, CURLOPT_RESUME_FROM_LARGE, (curl_off_t)request->offset);
    curl.set(handle, CURLOPT_HEADERFUNCTION, take_header);
    curl.set(handle, CURLOPT_HEADERDATA, transfer);
    curl.set(handle, CURLOPT_WRITEFUNCTION, take_body);
    curl.set(handle, CURLOPT_WRITEDATA, transfer);
    if (request->token) { /* libcurl keeps credentials from any other host, port or scheme */
        curl.set(handle, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
        curl.set(handle, CURLOPT_XOAUTH2_BEARER, request->token);
    }
    trust_certificates(handle);
}

bool http_request(HttpRequest request, HttpResponse *response, Error *err) {
    *response = (HttpResponse){.headers = json_object()};
    if (!load_curl(err))
        return false;
    CURL *handle = curl.init();
    if (!handle)
        return error_set(err, "libcurl could not start");
    Transfer transfer = {.request = &request, .response = response, .err = err};
    char reason[CURL_ERROR_SIZE] = "";
    configure(handle, &transfer);
    curl.set(handle, CURLOPT_ERRORBUFFER, reason);
    CURLcode code = curl.perform(handle);
    curl.get(handle, CURLINFO_RESPONSE_CODE, &response->status);
    curl.cleanup(handle);

    response->offset_refused = code == CURLE_RANGE_ERROR;
    if (response->status >= 400)
        return error_set(err, "the server answered with status %ld", response->status);
    if (transfer.abandoned)
        return false;
    return code == CURLE_OK || transfer.answered ||
           error_set(err, "%s", *reason ? reason : curl.explain(code));
}

const char *http_header(const HttpResponse *response, const char *name) {
    return json_str(json_object_get(response->headers, name)).data;
}

void http_response_free(HttpResponse *response) {
    json_decref(response->headers);
    response->headers = NULL;
}
