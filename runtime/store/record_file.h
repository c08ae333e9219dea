/* The file of tuning records, as a JSON document. docs/tuning.md describes the format.
 *
 * Nothing here looks inside a record beyond its key, so whatever else a file holds is kept. */
#ifndef MX_RUNTIME_STORE_RECORD_FILE_H
#define MX_RUNTIME_STORE_RECORD_FILE_H

#include <jansson.h>

#include "mxjit.h"

/* The whole document, for json_decref. A missing or empty file gives one without records. */
mxjit_status mx_record_file_read(const char *path, json_t **document);

/* Adds an array of records to what the file holds by now, each in place of one with the same key.
 * Writers take turns, and readers never wait. `document` gets what was written. */
mxjit_status mx_record_file_add(const char *path, const json_t *records, json_t **document);

static inline json_t *mx_record_list(const json_t *document) {
    return json_object_get(document, "records");
}

#endif
