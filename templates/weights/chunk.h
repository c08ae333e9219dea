/* One lane's share of a chunk of packed weights (compiler/planning/packing.h): finding and moving
 * it. */
#ifndef MX_TEMPLATES_WEIGHTS_CHUNK_H
#define MX_TEMPLATES_WEIGHTS_CHUNK_H

#include "templates/common/context.h"

typedef struct {
    value codes[MX_MAX_CODE_WORDS];
    value scales[MX_MAX_SCALE_WORDS];
} chunk;

enum { MAX_CHUNK_PARTS = 3 };

/* Where the lane's share lies in a strip's first chunk: its pieces of codes, then its scales. */
typedef struct {
    value parts[MAX_CHUNK_PARTS];
    value all_scales; /* where those of the strip's first row lie */
} strip_address;

/* `panels` is in global or in shared memory, with `panel_chunks` chunks to a panel. */
strip_address strip_locate(const context *c, value panels, int panel_chunks, value strip);

/* `offset` is a whole number of chunks, in bytes. */
chunk chunk_load(const context *c, const strip_address *strip, value offset);
/* Only the scales, of the lanes whose first row is `row`. */
chunk chunk_load_scales(const context *c, const strip_address *strip, value offset, value row);
void chunk_store(const context *c, const strip_address *strip, value offset, const chunk *packed);

/* The lane's scale bytes, by mx_scale_slot. */
value chunk_scale_byte(const context *c, const chunk *packed, int slot);
void chunk_set_scale_bytes(const context *c, const value bytes[], chunk *packed);

#endif
