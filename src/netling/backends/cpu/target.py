"""What the compiler needs to know about a processor."""

import os
from functools import cache
from typing import NamedTuple

from llvmlite import binding

from netling.errors import InputError, choose

L1_CACHE = 8192  # float32 values that stay in a core's first-level cache
L2_CACHE = 2**16  # and those that one array can count on in the second
IS_LLVM_15 = binding.llvm_version_info[0] == 15  # in llvmlite 0.44, which Colab's numba needs


class CpuTarget(NamedTuple):
    triple: str
    processor: str
    features: str

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def lanes(self) -> int:
        """How many float32 values one vector register holds."""
        return _lanes(self.features)

    @property
    def registers(self) -> int:
        return 32 if self.lanes == 16 or self.is_arm else 16

    def lanes_for(self, length: int) -> int:
        """The narrowest vector that suits rows of this length."""
        return min(self.lanes, 1 << (length - 1).bit_length())


@cache
def _lanes(features: str) -> int:
    present = features.split(",")
    return 16 if "+avx512vl" in present else 8 if "+avx2" in present else 4


def target_for(triple: str, processor: str, features: str) -> CpuTarget:
    """What to tell LLVM about a CPU. Its models of some CPUs have gaps that abort the process.

    ARM code needs only what every such CPU has, so there only two well-tried models are used.
    """
    target = CpuTarget(triple, processor, features)
    if target.is_arm:
        return CpuTarget(triple, "apple-m1" if "apple" in triple else "generic", "+neon")
    if target.is_x86 and not features:  # a virtual machine may pass for a 32-bit CPU
        return CpuTarget(triple, "x86-64", "")
    return target


def host() -> CpuTarget:
    """This machine, held back to the instructions that `NETLING_VECTORS` names, if it is set."""
    return _host(os.environ.get("NETLING_VECTORS", ""))


@cache
def _host(limit: str) -> CpuTarget:
    try:
        features = binding.get_host_cpu_features().flatten()
    except RuntimeError:  # some systems do not tell
        features = ""
    target = target_for(binding.get_process_triple(), binding.get_host_cpu_name(), features)
    if not limit:
        return target
    levels = {"avx2": ("x86-64-v3", "+avx2"), "sse4": ("x86-64-v2", "+sse4.2")}
    processor, feature = choose("NETLING_VECTORS value", limit, levels)
    if feature not in features.split(","):
        raise InputError(f"NETLING_VECTORS asks for {limit}, which this CPU lacks. Unset it.")
    # The levels leave out prefetching for a write, which nearly all such CPUs have.
    kept = [each for each in features.split(",") if each in (feature, "+prfchw")]
    return CpuTarget(target.triple, processor, ",".join(kept))
