#include "compiler/targets/nvidia_cluster.h"

#include "compiler/targets/nvidia_calls.h"

void nv_cluster_arrive(mx_ir *ir) {
    run(ir, "llvm.nvvm.fence.mbarrier_init.release.cluster", 0, NULL);
    run(ir, "llvm.nvvm.barrier.cluster.arrive.relaxed", 0, NULL);
}

void nv_cluster_wait(mx_ir *ir) {
    run(ir, "llvm.nvvm.barrier.cluster.wait", 0, NULL);
}

value nv_mapa(value shared, value rank) {
    return ir_call(shared.ir, "llvm.nvvm.mapa.shared.cluster", IR_CLUSTER, ARGUMENTS(shared, rank));
}

void nv_mbarrier_arrive_remote(value barrier) {
    run(barrier.ir, "llvm.nvvm.mbarrier.arrive.scope.cta.space.cluster",
        ARGUMENTS(barrier, ir_literal(1)));
}

void nv_st_async(value to, const value values[4], value barrier) {
    value address = reinterpret(to, IR_I32);
    ir_assembly(to.ir,
                "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 "
                "[$0], {$1, $2, $3, $4}, [$5];",
                "r,f,f,f,f,r,~{memory}", no_results,
                ARGUMENTS(address, values[0], values[1], values[2], values[3],
                          reinterpret(barrier, IR_I32)));
}

void nv_await_st_async(value barrier) {
    mx_ir *ir = barrier.ir;
    const char *try_wait = "llvm.nvvm.mbarrier.try.wait.parity.scope.cluster.space.cta";
    WHILE (ir, negate(ir_call(ir, try_wait, IR_BOOL, ARGUMENTS(barrier, ir_literal(0))))) {
    }
    hold_memory_accesses(ir);
}
