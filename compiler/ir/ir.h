/* The IR builder: values, operators, memory and structured control flow.
 *
 * A value is known at one of three times, and one set of operators serves all three:
 *   - a literal is a C integer, known while compiling;
 *   - a host value is known at launch, and operators on it extend the launch recipe;
 *   - a device value lives in a register, and operators on it emit instructions.
 * Device integers are unsigned, and the narrower operand widens. Adding to a pointer counts bytes.
 *
 * C leaves the order of arguments open, and the code must not depend on which compiler built us.
 * So the operator macros evaluate their operands from left to right and may nest freely, while a
 * function call takes at most one argument that emits anything. */
#ifndef MX_COMPILER_IR_H
#define MX_COMPILER_IR_H

#include <stdbool.h>
#include <stdint.h>

#include "runtime/program/recipe.h"

typedef struct mx_ir mx_ir;

typedef enum {
    IR_LITERAL,
    IR_HOST,
    IR_BOOL,
    IR_I8,
    IR_I16,
    IR_I32,
    IR_I64,
    IR_F16,
    IR_BF16,
    IR_F32,
    IR_F16X2,
    IR_BF16X2,
    IR_F32X2,
    IR_F32X4, /* these three are only for instructions: no operator takes them */
    IR_F32X32,
    IR_F16X32,
    IR_GENERIC, /* pointers, by address space */
    IR_GLOBAL,
    IR_SHARED,
    IR_CLUSTER,
} ir_type;

typedef struct {
    ir_type type;
    mx_ir *ir;                    /* NULL in a literal */
    struct LLVMOpaqueValue *node; /* of a device value */
    int64_t number;               /* a literal's value, or a host value's node */
} value;

static inline value ir_literal(int64_t number) {
    return (value){.type = IR_LITERAL, .number = number};
}

static inline value ir_same(value v) {
    return v;
}

/* A device constant. A float is given by an integer that it equals. */
value ir_constant(mx_ir *ir, ir_type type, int64_t number);
value ir_float(mx_ir *ir, float number);

/* ---- Operators ------------------------------------------------------------------------------ */

typedef enum {
    IR_ADD,
    IR_SUB,
    IR_MUL,
    IR_DIV,
    IR_REM,
    IR_CEIL_DIV,
    IR_MIN,
    IR_MAX,
    IR_SHL,
    IR_SHR,
    IR_ROTL,
    IR_AND,
    IR_OR,
    IR_XOR,
    IR_EQ,
    IR_NE,
    IR_LT,
    IR_LE,
} ir_operator;

value ir_apply(ir_operator op, value a, value b);
value ir_pick(value condition, value a, value b);
value ir_fma(value a, value b, value c);

#define IR_PASTE_(a, b) a##b
#define IR_PASTE(a, b) IR_PASTE_(a, b)
#define IR_FRESH IR_PASTE(ir_temporary_, __COUNTER__)

// NOLINTBEGIN(bugprone-macro-parentheses): some arguments are declared, not evaluated
#define IR_VALUE_(x, t)                                                                            \
    ({                                                                                             \
        __auto_type t = (x);                                                                       \
        _Generic(t, value: ir_same, default: ir_literal)(t);                                       \
    })
#define IR_APPLY_(op, a, b, t)                                                                     \
    ({                                                                                             \
        value t = VALUE(a);                                                                        \
        ir_apply(op, t, VALUE(b));                                                                 \
    })
#define IR_APPLY3_(function, a, b, c, t, u)                                                        \
    ({                                                                                             \
        value t = VALUE(a);                                                                        \
        value u = VALUE(b);                                                                        \
        function(t, u, VALUE(c));                                                                  \
    })

// NOLINTEND(bugprone-macro-parentheses)

/* A value as it is, or a C integer as a literal. */
#define VALUE(x) IR_VALUE_(x, IR_FRESH)

#define add(a, b) IR_APPLY_(IR_ADD, a, b, IR_FRESH)
#define sub(a, b) IR_APPLY_(IR_SUB, a, b, IR_FRESH)
#define mul(a, b) IR_APPLY_(IR_MUL, a, b, IR_FRESH)
#define quot(a, b) IR_APPLY_(IR_DIV, a, b, IR_FRESH)
#define rem(a, b) IR_APPLY_(IR_REM, a, b, IR_FRESH)
#define ceil_div(a, b) IR_APPLY_(IR_CEIL_DIV, a, b, IR_FRESH)
#define least(a, b) IR_APPLY_(IR_MIN, a, b, IR_FRESH)
#define most(a, b) IR_APPLY_(IR_MAX, a, b, IR_FRESH)
#define shl(a, b) IR_APPLY_(IR_SHL, a, b, IR_FRESH)
#define shr(a, b) IR_APPLY_(IR_SHR, a, b, IR_FRESH)
#define rotl(a, b) IR_APPLY_(IR_ROTL, a, b, IR_FRESH)
#define rotr(a, bits) rotl(a, (32 - (bits)) % 32)
#define band(a, b) IR_APPLY_(IR_AND, a, b, IR_FRESH)
#define bor(a, b) IR_APPLY_(IR_OR, a, b, IR_FRESH)
#define bxor(a, b) IR_APPLY_(IR_XOR, a, b, IR_FRESH)
#define eq(a, b) IR_APPLY_(IR_EQ, a, b, IR_FRESH)
#define ne(a, b) IR_APPLY_(IR_NE, a, b, IR_FRESH)
#define lt(a, b) IR_APPLY_(IR_LT, a, b, IR_FRESH)
#define le(a, b) IR_APPLY_(IR_LE, a, b, IR_FRESH)
#define negate(condition) bxor(condition, 1)
#define clamp(x, low, high) least(most(x, low), high)
#define pick(condition, a, b) IR_APPLY3_(ir_pick, condition, a, b, IR_FRESH, IR_FRESH)
#define fmadd(a, b, c) IR_APPLY3_(ir_fma, a, b, c, IR_FRESH, IR_FRESH)

/* Of a float. */
value absolute(value v);

/* The same number in another type; floats round to nearest even. */
value convert(value v, ir_type type);

/* The same bits in another type. */
value reinterpret(value v, ir_type type);

/* Pairs of 16-bit floats: two f32 rounded into one, and one half of a pair in both halves. */
value pair_from_floats(value low, value high, ir_type pair);
value pair_splat(value pair, int half);

/* A vector of values of one type, for an instruction or for reinterpret; and one of its
 * elements. */
value vector_of(int count, const value elements[]);
value vector_element(value vector, ir_type type, int index);

/* ---- Memory --------------------------------------------------------------------------------- */

/* Accesses are aligned to their whole size, which is a power of two. */
value load(value address, ir_type type);
void store(value address, value v);
void load_many(value address, ir_type type, int count, value values[]);
void store_many(value address, int count, const value values[]);

/* Atomics reach all who can see the address, the block or the whole device, and order nothing. */
value load_atomic(value address, ir_type type);
value load_acquire(value address, ir_type type); /* but this one orders what follows it */
void store_atomic(value address, value v);
value exchange_atomic(value address, value v); /* returns what was there */
void swap_if_equal(value address, value expected, value desired);
/* IR_ADD, IR_MIN, IR_MAX or IR_OR. Returns what was there. Floats can only be added, and
 * may lose their subnormals. */
value update_atomic(ir_operator op, value address, value operand);

/* The start of the block's shared memory, aligned to 1024 bytes. */
value shared_memory(mx_ir *ir);

/* Mutable device values. They end up in registers, and no template writes a phi. */
typedef struct {
    value slot;
    ir_type type;
} variable;

variable declare(value initial);
value get(variable v);
void set(variable v, value to);

/* ---- Control flow --------------------------------------------------------------------------- */

/* A plain C `if` or `for` runs while compiling, so it selects or unrolls. These run on the device:
 *
 *     IF (lt(row, n)) { ... }       FOR (ir, i, 0, n, 1) { ... }       WHILE (ir, more) { ... }
 *
 * IF on a literal just keeps or drops its body. Never leave a body by `break` or `return`. */
typedef struct {
    mx_ir *ir;
    bool open;
    bool fresh;
    struct LLVMOpaqueBasicBlock *head; /* of a loop */
    struct LLVMOpaqueBasicBlock *exit;
    variable counter;
    value step;
} ir_scope;

ir_scope ir_if(value condition);
void ir_else(ir_scope *scope);
ir_scope ir_loop(mx_ir *ir);
bool ir_while(ir_scope *scope, value condition);
ir_scope ir_for(mx_ir *ir, value begin, value end, value step);
void ir_end(ir_scope *scope);

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are declared, not evaluated
#define IR_IF_(condition, s) for (ir_scope s = ir_if(VALUE(condition)); s.open; ir_end(&s))
#define IR_WHILE_(ir, condition, s)                                                                \
    for (ir_scope s = ir_loop(ir); s.open && ir_while(&s, condition); ir_end(&s))
#define IR_FOR_(ir, i, begin, end, step, s, from, to)                                              \
    for (ir_scope s = ({                                                                           \
             value from = VALUE(begin);                                                            \
             value to = VALUE(end);                                                                \
             ir_for(ir, from, to, VALUE(step));                                                    \
         });                                                                                       \
         s.open; ir_end(&s))                                                                       \
        for (value i = get(s.counter); s.fresh; s.fresh = false)
// NOLINTEND(bugprone-macro-parentheses)

#define IF(condition) IR_IF_(condition, IR_FRESH)
#define WHILE(ir, condition) IR_WHILE_(ir, condition, IR_FRESH)
#define FOR(ir, i, begin, end, step) IR_FOR_(ir, i, begin, end, step, IR_FRESH, IR_FRESH, IR_FRESH)

/* ---- Instructions --------------------------------------------------------------------------- */

/* `count` results of one type; {0} for none. */
typedef struct {
    ir_type type;
    int count;
    value *values;
} ir_results;

void ir_intrinsic(mx_ir *ir, const char *name, ir_results results, int count,
                  const value arguments[]);

/* An intrinsic with one result. */
value ir_call(mx_ir *ir, const char *name, ir_type type, int count, const value arguments[]);

/* One instruction that LLVM lacks. It stays in order with other instructions and memory. */
void ir_assembly(mx_ir *ir, const char *text, const char *constraints, ir_results results,
                 int count, const value arguments[]);

/* No load or store moves past this. LLVM takes some waits for touching no memory, and would move
 * loads above them; it also sinks loads to their uses. */
void hold_memory_accesses(mx_ir *ir);

/* ---- The launch ----------------------------------------------------------------------------- */

/* What the call supplies, or the op has bound in its place: a host value or a literal. */
value launch_input(mx_ir *ir, mx_input input);

/* Passes a host value to the device, as an integer or a global pointer. */
value parameter(value host, ir_type type);

/* A tensor for TMA; see mx_tensor_map_rule. The values are literals or host values. */
typedef struct {
    int rank;
    int element_bytes;
    int stored_bits;
    int swizzle_bytes;
    value address;
    value extent[MX_MAX_TENSOR_RANK];
    value stride[MX_MAX_TENSOR_RANK];
    value box[MX_MAX_TENSOR_RANK];
} ir_tensor;

/* A generic pointer to the tensor's map. */
value tensor_parameter(mx_ir *ir, const ir_tensor *tensor);

typedef struct {
    value blocks;
    value workspace_bytes;
    int threads;
    int shared_bytes;
    int occupancy; /* blocks that must fit on a compute unit, which bounds the registers */
    int accumulator_registers; /* a thread's AGPRs, on CDNA */
    int cluster_blocks; /* so many neighbours run together; the binary says so, not the recipe */
    bool overlaps;
} ir_launch;

void set_launch(mx_ir *ir, const ir_launch *launch);

#endif
