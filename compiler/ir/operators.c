/* Operators and conversions. */
#include <string.h>

#include "compiler/ir/module.h"
#include "runtime/base/arithmetic.h"

static bool is_integer(ir_type type) {
    return type >= IR_BOOL && type <= IR_I64;
}

static bool is_float(ir_type type) {
    return type >= IR_F16 && type <= IR_F32X2;
}

static bool is_pointer(ir_type type) {
    return type >= IR_GENERIC;
}

static bool is_literal(value v, int64_t number) {
    return v.type == IR_LITERAL && v.number == number;
}

value ir_constant(mx_ir *ir, ir_type type, int64_t number) {
    LLVMTypeRef llvm_type = ir_llvm_type(ir, type);
    if (is_float(type))
        return ir_wrap(ir, type, LLVMConstReal(llvm_type, (double)number));
    uint64_t mask = UINT64_MAX >> (64 - LLVMGetIntTypeWidth(llvm_type));
    return ir_wrap(ir, type, LLVMConstInt(llvm_type, (uint64_t)number & mask, false));
}

value ir_float(mx_ir *ir, float number) {
    return ir_wrap(ir, IR_F32, LLVMConstReal(ir_llvm_type(ir, IR_F32), number));
}

value ir_on_device(mx_ir *ir, value v, ir_type type) {
    if (v.type == IR_HOST)
        ir_fail(ir, "a host value is used on the device without parameter()");
    return v.node ? v : ir_constant(ir, type, v.number);
}

/* Brings two operands to one device type. */
static void unify(mx_ir *ir, value *a, value *b) {
    const value *wider = a->type > b->type ? a : b;
    ir_type type = IR_I32;
    if (wider->node)
        type = wider->type;
    *a = convert(ir_on_device(ir, *a, type), type);
    *b = convert(ir_on_device(ir, *b, type), type);
}

static int64_t fold(ir_operator op, int64_t a, int64_t b) {
    switch (op) {
    case IR_ADD: return a + b;
    case IR_SUB: return a - b;
    case IR_MUL: return a * b;
    case IR_DIV: return a / b;
    case IR_REM: return a % b;
    case IR_CEIL_DIV: return mx_ceil_div(a, b);
    case IR_MIN: return mx_min(a, b);
    case IR_MAX: return mx_max(a, b);
    case IR_SHL: return a << b;
    case IR_SHR: return a >> b;
    case IR_ROTL: return (uint32_t)((uint64_t)a << b | (uint64_t)a >> (32 - b));
    case IR_AND: return a & b;
    case IR_OR: return a | b;
    case IR_XOR: return a ^ b;
    case IR_EQ: return a == b;
    case IR_NE: return a != b;
    case IR_LT: return a < b;
    default: return a <= b;
    }
}

static value call_overloaded(const char *name, int count, const value arguments[]) {
    mx_ir *ir = arguments[0].ir;
    LLVMTypeRef type = LLVMTypeOf(arguments[0].node);
    LLVMValueRef function = LLVMGetIntrinsicDeclaration(
        ir->module, LLVMLookupIntrinsicID(name, strlen(name)), &type, 1);
    LLVMValueRef nodes[3];
    for (int i = 0; i < count; i++)
        nodes[i] = arguments[i].node;
    return ir_wrap(ir, arguments[0].type,
                   LLVMBuildCall2(ir->builder, LLVMGlobalGetValueType(function), function, nodes,
                                  (unsigned)count, ""));
}

static value offset_pointer(mx_ir *ir, value pointer, value bytes) {
    ir_type width = pointer.type >= IR_SHARED ? IR_I32 : IR_I64;
    LLVMValueRef offset = convert(ir_on_device(ir, bytes, width), width).node;
    return ir_wrap(
        ir, pointer.type,
        LLVMBuildGEP2(ir->builder, ir_llvm_type(ir, IR_I8), pointer.node, &offset, 1, ""));
}

static value apply_on_device(mx_ir *ir, ir_operator op, value a, value b) {
    static const LLVMOpcode integer_opcodes[] = {
        [IR_ADD] = LLVMAdd,  [IR_SUB] = LLVMSub, [IR_MUL] = LLVMMul,  [IR_DIV] = LLVMUDiv,
        [IR_REM] = LLVMURem, [IR_SHL] = LLVMShl, [IR_SHR] = LLVMLShr, [IR_AND] = LLVMAnd,
        [IR_OR] = LLVMOr,    [IR_XOR] = LLVMXor};
    static const LLVMOpcode float_opcodes[MX_COUNT(integer_opcodes)] = {
        [IR_ADD] = LLVMFAdd, [IR_SUB] = LLVMFSub, [IR_MUL] = LLVMFMul, [IR_DIV] = LLVMFDiv};
    static const LLVMIntPredicate predicates[] = {
        [IR_EQ] = LLVMIntEQ, [IR_NE] = LLVMIntNE, [IR_LT] = LLVMIntULT, [IR_LE] = LLVMIntULE};

    if (is_pointer(a.type) && op == IR_ADD)
        return offset_pointer(ir, a, b);
    unify(ir, &a, &b);
    if (op >= IR_EQ)
        return ir_wrap(ir, IR_BOOL, LLVMBuildICmp(ir->builder, predicates[op], a.node, b.node, ""));
    if ((op == IR_MIN || op == IR_MAX) && is_float(a.type)) /* these keep a NaN */
        return call_overloaded(op == IR_MIN ? "llvm.minimum" : "llvm.maximum", 2, (value[]){a, b});
    if (op == IR_MIN || op == IR_MAX)
        return call_overloaded(op == IR_MIN ? "llvm.umin" : "llvm.umax", 2, (value[]){a, b});
    if (op == IR_ROTL)
        return call_overloaded("llvm.fshl", 3, (value[]){a, a, b});
    LLVMOpcode opcode = is_float(a.type) ? float_opcodes[op] : integer_opcodes[op];
    return ir_wrap(ir, a.type, LLVMBuildBinOp(ir->builder, opcode, a.node, b.node, ""));
}

static bool is_right_identity(ir_operator op, value b) {
    if (op == IR_MUL || op == IR_DIV || op == IR_CEIL_DIV)
        return is_literal(b, 1);
    bool keeps_zero = op == IR_ADD || op == IR_SUB || op == IR_SHL || op == IR_SHR ||
                      op == IR_ROTL || op == IR_OR || op == IR_XOR;
    return keeps_zero && is_literal(b, 0);
}

value ir_apply(ir_operator op, value a, value b) {
    mx_ir *ir = a.ir ? a.ir : b.ir;
    if (!ir)
        return ir_literal(fold(op, a.number, b.number));
    if (is_right_identity(op, b))
        return a;
    if (op == IR_CEIL_DIV) {
        a = add(a, sub(b, 1));
        op = IR_DIV;
    }
    return a.node || b.node ? apply_on_device(ir, op, a, b) : ir_apply_on_host(ir, op, a, b);
}

value ir_pick(value condition, value a, value b) {
    if (condition.type == IR_LITERAL)
        return condition.number ? a : b;
    if (condition.type == IR_HOST)
        return add(b, mul(condition, sub(a, b)));
    mx_ir *ir = condition.ir;
    unify(ir, &a, &b);
    return ir_wrap(ir, a.type, LLVMBuildSelect(ir->builder, condition.node, a.node, b.node, ""));
}

value ir_fma(value a, value b, value c) {
    return call_overloaded("llvm.fma", 3, (value[]){a, b, c});
}

value absolute(value v) {
    return call_overloaded("llvm.fabs", 1, &v);
}

value convert(value v, ir_type type) {
    if (v.type == type || !v.ir)
        return v;
    LLVMBuilderRef builder = v.ir->builder;
    LLVMTypeRef to = ir_llvm_type(v.ir, type);
    LLVMValueRef node = ir_on_device(v.ir, v, type).node;
    if (is_integer(v.type) && is_integer(type))
        node = LLVMBuildIntCast2(builder, node, to, false, "");
    else if (is_integer(v.type))
        node = LLVMBuildUIToFP(builder, node, to, "");
    else
        node = LLVMBuildFPCast(builder, node, to, "");
    return ir_wrap(v.ir, type, node);
}

value reinterpret(value v, ir_type type) {
    LLVMOpcode opcode = LLVMBitCast;
    if (is_pointer(v.type) != is_pointer(type))
        opcode = is_pointer(type) ? LLVMIntToPtr : LLVMPtrToInt;
    return ir_wrap(v.ir, type,
                   LLVMBuildCast(v.ir->builder, opcode, v.node, ir_llvm_type(v.ir, type), ""));
}

value vector_of(int count, const value elements[]) {
    mx_ir *ir = elements[0].ir;
    ir_type type = elements[0].type;
    LLVMValueRef vector = LLVMGetPoison(LLVMVectorType(ir_llvm_type(ir, type), (unsigned)count));
    for (int i = 0; i < count; i++) {
        LLVMValueRef index = ir_constant(ir, IR_I32, i).node;
        vector = LLVMBuildInsertElement(ir->builder, vector, elements[i].node, index, "");
    }
    return ir_wrap(ir, type, vector);
}

value vector_element(value vector, ir_type type, int index) {
    mx_ir *ir = vector.ir;
    LLVMValueRef place = ir_constant(ir, IR_I32, index).node;
    return ir_wrap(ir, type, LLVMBuildExtractElement(ir->builder, vector.node, place, ""));
}

value pair_from_floats(value low, value high, ir_type pair) {
    mx_ir *ir = low.ir;
    LLVMValueRef both = vector_of(2, (value[]){low, high}).node;
    return ir_wrap(ir, pair, LLVMBuildFPTrunc(ir->builder, both, ir_llvm_type(ir, pair), ""));
}

value pair_splat(value pair, int half) {
    mx_ir *ir = pair.ir;
    LLVMValueRef index = ir_constant(ir, IR_I32, half).node;
    LLVMValueRef mask = LLVMConstVector((LLVMValueRef[]){index, index}, 2);
    return ir_wrap(ir, pair.type,
                   LLVMBuildShuffleVector(ir->builder, pair.node, pair.node, mask, ""));
}
