/* A launch recipe: how to turn a call's arguments into a grid and kernel parameters.
 *
 * The compiler writes it and the runtime follows it, so the runtime knows nothing of tiles or
 * loops, and a stored kernel outlives the compiler that made it. The numbers in these enums are
 * stored: append, and never renumber. */
#ifndef MX_RUNTIME_PROGRAM_RECIPE_H
#define MX_RUNTIME_PROGRAM_RECIPE_H

#include <stdbool.h>
#include <stdint.h>

/* What a call supplies. Pointers are integers here, and strides count bytes. */
typedef enum {
    MX_IN_M = 0,
    MX_IN_X = 1,
    MX_IN_X_STRIDE = 2,
    MX_IN_Y = 3,
    MX_IN_Y_STRIDE = 4,
    MX_IN_PACKED = 5,
    MX_IN_GLOBAL_SCALE = 6,
    MX_IN_BIAS = 7,
    MX_IN_WORKSPACE = 8,
    MX_IN_CONSTANT_WEIGHTS = 9, /* 0 or 1 */
    MX_IN_COMPUTE_UNITS = 10,
    MX_IN_CODES = 11,
    MX_IN_CODES_STRIDE = 12,
    MX_IN_SCALES = 13,
    MX_IN_SCALES_STRIDE = 14,
    MX_IN_X_SCALES = 15,
    MX_IN_X_SCALES_STRIDE = 16,
    MX_IN_X_GLOBAL_SCALE = 17,
    MX_IN_X_GROUP_STRIDE = 18,
    MX_IN_Y_GROUP_STRIDE = 19,
    MX_IN_CODES_GROUP_STRIDE = 20,
    MX_IN_SCALES_GROUP_STRIDE = 21,
    MX_IN_Y_SCALE = 22,
    MX_IN_COUNTS = 23,
    MX_IN_TOPK_IDS = 24,
    MX_IN_TOPK_WEIGHTS = 25,
    MX_IN_EXPERT_MAP = 26,
    MX_IN_EXPERT_MAP_COUNT = 27,
    MX_IN_W2_CODES = 28,
    MX_IN_W2_SCALES = 29,
    MX_IN_W2_GLOBAL_SCALE = 30,
    MX_IN_W2_BIAS = 31,
    MX_IN_W2_X_GLOBAL_SCALE = 32,
    /* No call supplies these: ops bind them. */
    MX_IN_TILE_LIST = 33,
    MX_IN_TILE_TOKENS = 34,
    MX_IN_W2_TILE_LIST = 35,
    MX_IN_W2_TILE_TOKENS = 36,
    MX_IN_SORTED_PAIRS = 37, /* for each sorted row, its index into the top-k ids */
    MX_IN_PAIR_ROWS = 38,    /* and back, or -1 */
    /* Calls supply these again. */
    MX_IN_X_LAYOUT = 39, /* an mxjit_layout */
    MX_IN_X_SCALES_LAYOUT = 40,
    MX_IN_CODES_LAYOUT = 41,
    MX_IN_SCALES_LAYOUT = 42,
    MX_IN_COLUMN_CODES = 43,
    MX_IN_COLUMN_CODES_STRIDE = 44,
    MX_IN_COLUMN_CODES_LAYOUT = 45,
    MX_IN_COLUMN_SCALES = 46,
    MX_IN_COLUMN_SCALES_STRIDE = 47,
    MX_IN_COLUMN_SCALES_LAYOUT = 48,
    MX_IN_COLUMNS = 49,   /* of a matrix that is quantized or dequantized; M counts its rows */
    MX_IN_SPAN_ROWS = 50, /* the same extents, widened to reach all padding of the results */
    MX_IN_SPAN_COLUMNS = 51,
    MX_IN_SEED = 52,
    MX_IN_HADAMARD_SIGNS = 53,
    MX_IN_TOKEN_FACTORS = 54,
    MX_IN_X_SCALES_BLOCK_STRIDE = 55,
    MX_IN_X_SCALES_GROUP_STRIDE = 56,
    MX_IN_TOPK_IDS_ARE_WIDE = 57, /* 1 if they have 64 bits, and 0 if 32 */
    MX_IN_SEGMENT_ENDS = 58,
    MX_IN_ROW_INDICES = 59,
    MX_IN_X_ROWS = 60, /* those that the indices may name */
    MX_IN_ROW_WEIGHTS = 61,
    MX_IN_GRADIENT = 62,
    MX_IN_GRADIENT_STRIDE = 63,
    MX_IN_ROW_WEIGHT_GRADIENTS = 64,
    MX_INPUT_COUNT,
} mx_input;

/* Signed 64-bit arithmetic that wraps. Division rounds down, and by zero it gives zero. */
typedef enum {
    MX_NODE_CONSTANT = 0, /* `literal` */
    MX_NODE_INPUT = 1,    /* the input numbered `literal` */
    MX_NODE_ADD = 2,
    MX_NODE_SUB = 3,
    MX_NODE_MUL = 4,
    MX_NODE_DIV = 5,
    MX_NODE_MIN = 6,
    MX_NODE_MAX = 7,
    MX_NODE_LESS = 8, /* 0 or 1 */
    MX_NODE_OP_COUNT,
} mx_node_op;

/* The index of a node. A node refers only to earlier ones. */
typedef uint8_t mx_node;

typedef struct {
    uint8_t op; /* mx_node_op */
    mx_node left;
    mx_node right;
    int64_t literal;
} mx_node_rule;

enum {
    MX_MAX_NODES = 128,
    MX_MAX_PARAMETERS = 32,
    MX_MAX_TENSOR_MAPS = 3,
    MX_MAX_TENSOR_RANK = 3,
    MX_TENSOR_MAP_BYTES = 128,
};

/* A tensor for TMA, innermost dimension first. Elements outside it read as zero. */
typedef struct {
    uint8_t rank;
    uint8_t element_bytes;
    /* 0, or 4 or 6: elements have only so many bits, and a copy pads every 16 to 16 bytes. */
    uint8_t stored_bits;
    uint8_t swizzle_bytes; /* 0, 32, 64 or 128 */
    mx_node address;
    mx_node extent[MX_MAX_TENSOR_RANK];
    mx_node stride[MX_MAX_TENSOR_RANK]; /* in bytes; stride[0] is unused */
    mx_node box[MX_MAX_TENSOR_RANK];
} mx_tensor_map_rule;

/* The kernel takes its tensor maps first, by value, and then 8 bytes for each parameter. */
typedef struct {
    int node_count;
    mx_node_rule nodes[MX_MAX_NODES];
    int tensor_map_count;
    mx_tensor_map_rule tensor_maps[MX_MAX_TENSOR_MAPS];
    int parameter_count;
    mx_node parameters[MX_MAX_PARAMETERS];
    mx_node blocks;
    mx_node workspace_bytes; /* reads only M and the compute units, and never falls as M rises */
    int threads;
    int shared_bytes;
    bool overlaps; /* PDL: it may start early, and lets the next start only after its own wait */
} mx_recipe;

/* Fills values[0 .. node_count). */
void mx_recipe_evaluate(const mx_recipe *recipe, const int64_t inputs[MX_INPUT_COUNT],
                        int64_t values[MX_MAX_NODES]);

#endif
