"""Formats and products in fp64, written from the specifications and sharing nothing with mxjit."""

import numpy as np

ELEMENTS = {  # bits of exponent and of mantissa
    "mxfp4": (2, 1),
    "nvfp4": (2, 1),
    "mxfp6_e2m3": (2, 3),
    "mxfp6_e3m2": (3, 2),
    "mxfp8_e4m3": (4, 3),
    "mxfp8_e5m2": (5, 2),
}


def f64(array):
    return np.asarray(array.detach().cpu().double() if hasattr(array, "detach") else array, "f8")


def minifloat(code, e, m):
    exponent, fraction = code >> m & (1 << e) - 1, (code & (1 << m) - 1) / (1 << m)
    magnitude = (fraction + (exponent > 0)) * 2.0 ** (np.maximum(exponent, 1) - (1 << e - 1) + 1)
    return np.where(code >> e + m, -magnitude, magnitude)


def decode(format, codes, scales, global_scale=None):
    e, m = ELEMENTS[format]
    bits = np.unpackbits(f64(codes).astype("u1"), axis=-1, bitorder="little")
    code = bits.reshape(*bits.shape[:-1], -1, 1 + e + m) @ (1 << np.arange(1 + e + m))
    scales = f64(scales).astype(int)
    scale = minifloat(scales, 4, 3) if format == "nvfp4" else 2.0 ** (scales - 127)
    values = minifloat(code, e, m) * scale.repeat(code.shape[-1] // scale.shape[-1], -1)
    return values if global_scale is None else values * f64(global_scale).reshape(-1)[0]


def values_of(q):
    return decode(q.format, q.codes, q.scales, q.global_scale)


def moe(x, w13, w2, ids, weights):
    gate, up = np.split(np.einsum("tk,tjnk->tjn", f64(x), w13[f64(ids).astype(int)]), 2, -1)
    h = gate / (1 + np.exp(-gate)) * up
    return np.einsum("tj,tjn,tjkn->tk", f64(weights), h, w2[f64(ids).astype(int)])


def assert_close(got, expected, rounding=2**-8, of_largest=1e-5):
    """Each element, within its own rounding and a share of the largest. NaN never passes."""
    expected = f64(expected)
    assert tuple(got.shape) == expected.shape
    slack = of_largest * np.abs(expected).max(initial=0)
    np.testing.assert_allclose(f64(got), expected, rounding, slack, equal_nan=False)
