"""What Python says about the C library, held against the headers and the library itself."""

import ctypes
import dataclasses
import re
import subprocess
from pathlib import Path

import mxjit
import pytest
from mxjit import _c, errors, problem

HEADERS = Path(__file__).parents[2] / "runtime" / "include"


def member(struct, field):
    """How C spells a field that Python has flattened."""
    if field in ("packed", "layout") and struct != "mxjit_repack_args":
        return "weights.data" if field == "packed" else "weights.layout"
    if struct == "mxjit_bmm_args":
        return field.replace("group", "batch")
    holder = {"mxjit_moe_args": "w13.", "mxjit_grouped_args": "terms."}.get(struct)
    if holder and field.endswith(("global_scale", "bias")):
        return field.replace("w2_", "w2.") if field.startswith("w2_") else holder + field
    return field


def test_structs_and_constants_are_those_of_the_headers(tmp_path):
    claims = []
    for struct in _c.Struct.__subclasses__():
        name = struct.__name__
        claims.append(f"sizeof({name}) >= {ctypes.sizeof(struct)}")
        for field, _ in struct._fields_:
            ours, theirs = getattr(struct, field), member(name, field)
            claims.append(f"offsetof({name}, {theirs}) == {ours.offset}")
            claims.append(f"sizeof((({name} *)0)->{theirs}) == {ours.size}")
    for name, (word, bit) in problem._FLAGS.items():
        claims.append(
            f"MXJIT_{'PROBLEM' if word == 'flags' else 'QUANTIZE'}_{name.upper()} == {1 << bit}"
        )
    renamed = {"compile": "COMPILE_FAILED", "device": "DEVICE_FAILED"}
    for status, kind in errors.BY_STATUS.items():
        name = re.sub("(?<=.)(?=[A-Z])", "_", kind.__name__.removesuffix("Error"))
        claims.append(f"MXJIT_{renamed.get(name.lower(), name.upper())} == {status}")
    assert len(claims) > 400
    lines = [f"#include <{header.name}>" for header in HEADERS.glob("*.h")]
    lines += [f'_Static_assert({claim}, "");' for claim in claims]
    command = ["cc", "-fsyntax-only", f"-I{HEADERS}", "-xc", "-"]
    subprocess.run(command, input="\n".join(lines), text=True, check=True)


def test_choices_have_the_names_that_manifests_use(tmp_path):
    moe = mxjit.Problem(op="moe", weights="mxfp4", acts="mxfp4", n=32, k=32, groups=2, top_k=1)
    bases = {
        **dict.fromkeys(("global_scale", "scale_rule", "gate"), moe),
        "rounding": mxjit.Problem(op="quantize", x="f32", acts="mxfp4"),
    }
    for field, base in bases.items():
        for name in problem._CHOICES[field]:
            manifest = tmp_path / f"{field}_{name}.lua"
            asked = dataclasses.replace(base, **{field: name})
            with pytest.raises(mxjit.NoKernelError):
                mxjit.Device("sim", jit=False, cache=False, manifest=manifest).plan(asked)
            named = re.findall(rf'\b{field} = "(\w+)"', manifest.read_text())
            assert named == ([] if asked.resolved() == base.resolved() else [name])
