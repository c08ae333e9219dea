"""From a layer's scheme and the user's options to a problem.

The problems are those that `mxjit.Checkpoint` gives the same layers, so that packs and tuning
records made from a model's folder serve them.
"""

import dataclasses

from mxjit import Problem, UnsupportedError

from .options import Options

FP8_ROWS = 256
"""The FP8 path starts where a matrix of weights meets more rows of x than this."""


@dataclasses.dataclass(frozen=True)
class Scheme:
    """A layer's formats, and the parameters that vLLM loads them into.

    A MoE layer has each name twice, after "w13_" and after "w2_".
    """

    weights: str
    acts: str | None
    """What the checkpoint rounds x to: a format, OTHER_ACTS, or None."""
    scale_rule: str = "even"
    codes: str = "weight"
    global_scale: str = "weight_scale_2"
    x_global_scale: str = "input_scale"
    divides: bool = False
    """Whether the global scales are divisors."""


OTHER_ACTS = "a format with scales by token or by tensor"


@dataclasses.dataclass(frozen=True)
class Activation:
    """vLLM's name for it, and its numbers. None is unset."""

    name: str
    limit: float | None = None
    alpha: float | None = None
    beta: float | None = None
    situ_gate: float | None = None
    situ_up: float | None = None

    def gate(self) -> str:
        if self.name.endswith("_no_mul"):
            return "none"
        return "interleaved" if self.name == "swigluoai" else "first"

    def expression(self) -> str:
        """Refuses numbers that only some of vLLM's kernels heed, as their meaning is in doubt."""
        limit, alpha, beta = self.limit, self.alpha, self.beta
        is_plain = alpha in (None, 1) and beta in (None, 0)
        match self.name.removesuffix("_no_mul"):
            case "silu" | "gelu" | "gelu_tanh" as function if is_plain and limit is None:
                return function
            case "relu2" if is_plain and limit is None and self.gate() == "none":
                return "relu2"
            case "silu" if is_plain and limit and self.gate() != "none":
                return f"swiglu_clamp({limit})"
            case "swiglustep" if is_plain and limit != 0:
                return f"swiglustep({limit or 7})"
            case "swigluoai" if alpha in (None, 1.702) and beta in (None, 1) and limit in (None, 7):
                return "swigluoai"
            case "swigluoai_uninterleave" if limit and alpha and beta == 1:
                return f"swigluoai({alpha}, {limit})"
            case "situ" if is_plain and limit is None and (g := self.situ_gate):
                if self.situ_up and self.situ_up > 0:
                    return f"situ({g}, {self.situ_up})"
                return f"{g} * tanh(gate / {g}) * sigmoid(gate) * up"
        raise UnsupportedError(f"mxjit does not know this activation: {self}")


def with_numerics(problem: Problem, scheme: Scheme, options: Options, experts: int) -> Problem:
    """Adds to a weight-only problem what becomes of x. `experts` counts those of all ranks."""
    problem = dataclasses.replace(problem, batch_invariant=options.batch_invariant)
    if options.round_x and scheme.acts:
        if scheme.acts == OTHER_ACTS:
            raise UnsupportedError(f"the checkpoint rounds x to {OTHER_ACTS}")
        rule = "even" if scheme.acts == "nvfp4" else scheme.scale_rule
        return dataclasses.replace(problem, acts=scheme.acts, scale_rule=rule)
    if options.fp8 == "on" and problem.x == "bf16" and not options.batch_invariant:
        rows = FP8_ROWS * experts // problem.top_k if problem.op == "moe" else FP8_ROWS
        return dataclasses.replace(problem, fp8_above=max(rows, FP8_ROWS))
    return problem


def with_activation(problem: Problem, activation: str) -> Problem:
    """From the product of a gate and up side by side, to the one that ends in their activation."""
    global_scale = problem.global_scale and "half"
    return dataclasses.replace(
        problem, n=problem.n // 2, activation=activation, global_scale=global_scale
    )


def describe(problem: Problem) -> str:
    """For the log. It leaves out the sizes, so that layers of one kind share a line."""
    x = f"x rounded to {problem.acts}" if problem.acts else f"x in {problem.x}"
    fp8 = f" up to {problem.fp8_above} tokens and FP8 above" if problem.fp8_above else ""
    invariant = ", batch-invariant" if problem.batch_invariant else ""
    is_fused = problem.op == "gemm" and problem.activation
    fused = f", and an MLP's gate, up and {problem.activation} fused" if is_fused else ""
    return f"{problem.weights} weights, {x}{fp8}{invariant}{fused}"
