#include "templates/common/scaled_matrix.h"

#include "runtime/base/arithmetic.h"
#include "runtime/problem/layouts.h"

static value offset_in_tile(const mx_digit digits[2], value index) {
    return add(mul(rem(index, digits[0].radix), digits[0].step),
               mul(rem(quot(index, digits[0].radix), digits[1].radix), digits[1].step));
}

static value offset_in(const mx_layout *layout, value stride, value row, value byte) {
    int tile_rows = mx_tile_extent(layout->row);
    value tiles_above = mul(convert(band(row, -tile_rows), IR_I64), stride);
    value tiles_before = mul(band(byte, -mx_tile_extent(layout->column)), tile_rows);
    return add(tiles_above, add(tiles_before, add(offset_in_tile(layout->row, row),
                                                  offset_in_tile(layout->column, byte))));
}

static value exists_in(const mx_layout *layout, const byte_matrix *matrix, value row, value byte) {
    return band(lt(band(row, -layout->row_multiple), matrix->rows),
                lt(band(byte, -layout->column_multiple), matrix->row_bytes));
}

typedef struct {
    value address;
    value exists; /* in the matrix or in its padding */
} place;

/* In every layout of codes, the 16 bytes from a multiple of 16 on follow one another. */
static place locate(const byte_matrix *matrix, value row, value byte) {
    const mx_layout *linear = &mx_layouts[MXJIT_LAYOUT_LINEAR];
    variable offset = declare(offset_in(linear, matrix->stride, row, byte));
    variable exists = declare(exists_in(linear, matrix, row, byte));
    IF (ne(matrix->layout, MXJIT_LAYOUT_LINEAR)) {
        for (const mx_layout *tiled = linear + 1; tiled < mx_layouts + MX_LAYOUT_COUNT; tiled++) {
            IF (tiled->for_codes == matrix->holds_codes ? eq(matrix->layout, tiled - mx_layouts)
                                                        : VALUE(false)) {
                set(offset, offset_in(tiled, matrix->stride, row, byte));
                set(exists, exists_in(tiled, matrix, row, byte));
            }
        }
    }
    value address = add(matrix->data, get(offset));
    return (place){address, get(exists)};
}

scaled_matrix scaled_matrix_open(const context *c, const mx_part_inputs inputs[MX_PARTS],
                                 const mx_format *format, int block, int alignment, value rows,
                                 value columns) {
    int block_bytes = mx_block_bytes(format, block);
    scaled_matrix matrix = {.block_words = block_bytes / 4, .alignment = alignment};
    for (int i = 0; i < MX_PARTS; i++) {
        byte_matrix *part = &matrix.parts[i];
        part->holds_codes = i == MX_CODES;
        part->data = argument(c, inputs[i].data, IR_GLOBAL);
        part->stride = argument(c, inputs[i].stride, IR_I64);
        part->layout = argument(c, inputs[i].layout, IR_I32);
        part->rows = rows;
        part->row_bytes = mul(ceil_div(columns, block), part->holds_codes ? block_bytes : 1);
    }
    return matrix;
}

/* The most words of a block that are sure to be neighbours in every layout. */
static int run_words(const scaled_matrix *matrix) {
    int words = matrix->block_words | 4;
    return words & -words;
}

static place locate_word(const scaled_matrix *matrix, value row, value block, int word) {
    return locate(&matrix->parts[MX_CODES], row,
                  mul(add(mul(block, matrix->block_words), word), 4));
}

void scaled_matrix_load_codes(const scaled_matrix *matrix, value row, value block, value words[]) {
    for (int i = 0; i < matrix->block_words; i += run_words(matrix))
        load_words(locate_word(matrix, row, block, i).address, matrix->alignment, run_words(matrix),
                   words + i);
}

value scaled_matrix_load_scale(const scaled_matrix *matrix, value row, value block) {
    return convert(load(locate(&matrix->parts[MX_SCALES], row, block).address, IR_I8), IR_I32);
}

void scaled_matrix_store(const scaled_matrix *matrix, value row, value block, value scale,
                         const value words[]) {
    for (int i = 0; i < matrix->block_words; i += run_words(matrix)) {
        place run = locate_word(matrix, row, block, i);
        IF (run.exists)
            store_words(run.address, matrix->alignment, run_words(matrix), words + i);
    }
    place byte = locate(&matrix->parts[MX_SCALES], row, block);
    IF (byte.exists)
        store(byte.address, convert(scale, IR_I8));
}

static ir_type part_of_word(int bytes) {
    return bytes == 1 ? IR_I8 : IR_I16;
}

void load_words(value address, int alignment, int count, value words[]) {
    int width = (int)mx_min(alignment, 4 * count);
    for (int byte = 0; byte < 4 * count; byte += width) {
        value *word = &words[byte / 4];
        if (width >= 4) {
            load_many(add(address, byte), IR_I32, width / 4, word);
            continue;
        }
        value part = convert(load(add(address, byte), part_of_word(width)), IR_I32);
        *word = byte % 4 ? bor(*word, shl(part, 8 * (byte % 4))) : part;
    }
}

void store_words(value address, int alignment, int count, const value words[]) {
    int width = (int)mx_min(alignment, 4 * count);
    for (int byte = 0; byte < 4 * count; byte += width) {
        value to = add(address, byte);
        if (width >= 4)
            store_many(to, width / 4, &words[byte / 4]);
        else
            store(to, convert(shr(words[byte / 4], 8 * (byte % 4)), part_of_word(width)));
    }
}
