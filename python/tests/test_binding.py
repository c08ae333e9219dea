"""What Python says about the C library, held against the headers and the library itself."""

import collections
import ctypes
import dataclasses
import re
import subprocess
import typing
from pathlib import Path

import mxjit
from mxjit import _c, errors, problem

ROOT = Path(__file__).parents[2]
HEADERS = ROOT / "runtime" / "include"


def test_structs_and_constants_are_those_of_the_headers(tmp_path):
    claims = []
    for struct in (*_c.Struct.__subclasses__(), _c.Operand):
        name = "mxjit_operand" if struct is _c.Operand else struct.__name__
        claims.append(f"sizeof({name}) >= {ctypes.sizeof(struct)}")
        for field, _ in struct._fields_:
            ours = getattr(struct, field)
            claims.append(f"offsetof({name}, {field}) == {ours.offset}")
            claims.append(f"sizeof((({name} *)0)->{field}) == {ours.size}")
    packed = {"launch_args": _c.LAUNCH_ARGS, "field": _c.FIELD, "operand": _c.OPERAND[2]}
    claims += [f"sizeof(mxjit_{name}) == {format.size}" for name, format in packed.items()]
    claims += [f"MXJIT_ROLE_{r} == {getattr(_c, r)}" for r in ("MATRIX", "TERM", "INPUT", "OUTPUT")]
    claims.append(f"MXJIT_MAX_OPERANDS == {_c.MAX_OPERANDS}")
    renamed = {"compile": "COMPILE_FAILED", "device": "DEVICE_FAILED"}
    for status, kind in errors.BY_STATUS.items():
        name = re.sub("(?<=.)(?=[A-Z])", "_", kind.__name__.removesuffix("Error"))
        claims.append(f"MXJIT_{renamed.get(name.lower(), name.upper())} == {status}")
    assert len(claims) > 250
    lines = [f"#include <{header.name}>" for header in HEADERS.glob("*.h")]
    lines += [f'_Static_assert({claim}, "");' for claim in claims]
    command = ["cc", "-fsyntax-only", f"-I{HEADERS}", "-xc", "-"]
    subprocess.run(command, input="\n".join(lines), text=True, check=True)


def test_a_problem_has_the_librarys_fields():
    ours = {field.name for field in dataclasses.fields(mxjit.Problem)}
    assert ours == {"op", "fp8_above", *(name for name, *_ in _c.fields())}
    assert typing.get_args(problem.Op) == tuple(_c.choices("op"))


def test_the_lua_annotations_have_the_librarys_fields_and_choices():
    text = (ROOT / "schedules/annotations/mxjit.lua").read_text()
    for alias, meaning in re.findall(r"@alias (\S+) (.*)", text):
        text = text.replace(alias, meaning)
    classes = re.findall(r"@class mxjit.(?:Statement|Cast)\n(.*?)\n\n", text, re.DOTALL)
    annotated = collections.defaultdict(set)
    for name, meaning in re.findall(r"@field (\w+)\?? (.*)", "\n".join(classes)):
        annotated[name].update(re.findall(r'"(\w+)"', meaning))
    assert annotated.keys() == {"schedule", *(name for name, *_ in _c.fields())}
    for name in ("weights", "x", "acts", "global_scale", "scale_rule", "gate", "rounding"):
        assert annotated[name] == _c.choices(name).keys(), name
