"""LLVM ends the process on a CPU that it has a faulty model of, so these compile in another."""

import re
import subprocess
import sys

import pytest

from netling.backends.cpu.target import target_for

LIST = """
import sys
from netling.backends.cpu import native, target
native.machine(target.CpuTarget(sys.argv[1], "help", ""))
"""
COMPILE = """
import ast, sys
import numpy as np, netling as nl
from netling.backends.cpu import native, program
from netling.backends.cpu.schedule.scheduler import schedule_graph
from netling.backends.cpu.target import CpuTarget

graphs, original = [], program.program_for
program.program_for = lambda *given: graphs.append(given[0]) or original(*given)
nl.jit(lambda x: nl.tanh(x @ x).sum())(np.ones((5, 5), np.float32))
for target in map(CpuTarget._make, ast.literal_eval(sys.stdin.read())):
    print(target, flush=True)
    kernels = [call.kernel for call in schedule_graph(graphs[0], target, [1])[0]]
    names = {each: f"f{number}" for number, each in enumerate(["runner", *kernels])}
    assert native.machine_code(dict.fromkeys(names, False), names, target)
"""


def python(*arguments, given=""):
    command = [sys.executable, "-c", *arguments]
    return subprocess.run(command, input=given, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("triples", "example"),
    [
        (["aarch64-pc-windows-msvc", "arm64-apple-darwin"], "oryon-1"),
        (["x86_64-unknown-linux-gnu"], "i686"),
    ],
)
def test_no_name_of_a_cpu_aborts_the_compiler(triples, example):
    names = re.findall(r"^ +(\S+) +- Select the", python(LIST, triples[0]).stderr, re.MULTILINE)
    assert len(names) > 50
    targets = {
        tuple(target_for(triple, name, ""))
        for triple in triples
        for name in [*names, example, "made next year"]
    }
    done = python(COMPILE, given=repr(sorted(targets)))
    assert (done.returncode, done.stderr) == (0, ""), done.stdout.splitlines()[-1]
