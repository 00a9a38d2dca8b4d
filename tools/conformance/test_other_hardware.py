"""The code for Ascend, ROCm and Arm against their real headers. No such hardware is involved."""

import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).resolve().parents[2]
ENV = Path(os.environ.get("SINEW_ENV", ROOT / "build/env"))
TORCH = Path(torch.__file__).parent
COMPILER = [ENV / "bin/clang++", "-std=c++20", "-Wall", "-Wextra", "-Werror", f"-I{ROOT}/src"]
# The environment has a LibTorch of its own, whose headers must not come first.
COMPILER += ["-Wno-missing-field-initializers", "--no-default-config", f"-idirafter{ENV}/include"]
# The release that goes with the peer's PyTorch.
TORCH_NPU = "2.11.0"

ARM_SOURCES = [
    *(f"kernels/simd/{name}.cpp" for name in ("loops", "int8", "mlp_loops", "picture_loops")),
    "envs/hover/simd.cpp",
    "render/cpu/kernels_portable.cpp",
    "render/cpu/no_avx2.cpp",
    "formats/jpeg_pixels.cpp",
]

# Prints its instruction set, and then a GELU, a norm and a product, each of 7 rows of 37 values.
ARM_PROGRAM = """
#include <cmath>
#include <cstdio>
#include <vector>
#include "kernels/simd/loops.h"
int main() {
  const auto& loops = *sinew::kernels::simd::loops();
  const long rows = 7, width = 37, panel = loops.panel_width;
  std::vector<float> x(4096), y(rows * width), panels(4096 * 4);
  for (int i = 0; i < 4096; ++i) x[i] = 3 * std::sin(i);
  const auto print = [&] { for (const float value : y) std::printf("%.9g ", value); };
  std::puts(loops.name);
  loops.gelu({rows, width}, {x.data(), width}, {y.data(), width});
  print();
  loops.norm({{rows, width}, {x.data(), width}, x.data(), 0, 1e-6F, true}, nullptr,
             {y.data(), width});
  print();
  for (long k = 0; k < width; ++k) {
    for (long j = 0; j < width; ++j) {
      panels[(j / panel * width + k) * panel + j % panel] = x[k * width + j];
    }
  }
  loops.multiply({.extent = {rows, width}, .depth = width, .a = {x.data(), width, 1},
                  .b = {panels.data(), panel}, .b_panel_stride = width * panel,
                  .c = {y.data(), width}});
  print();
}
"""


def output_of(*command, cwd=None):
    result = subprocess.run(command, capture_output=True, text=True, check=False, cwd=cwd)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def symbols_of(file, *flags):
    return {
        line.split()[-1].partition("@")[0] for line in output_of("nm", *flags, file).splitlines()
    }


def compile_against_torch(source, target, *includes):
    folders = [TORCH / "include", TORCH / "include/torch/csrc/api/include", *includes]
    flags = [f"-isystem{folder}" for folder in folders]
    flags += [f"--sysroot={ENV}/x86_64-conda-linux-gnu/sysroot"]
    flags += ["-DUSE_ROCM", "-D__HIP_PLATFORM_AMD__"] if "rocm" in source else []
    output_of(*COMPILER, *flags, "-c", ROOT / "src" / source, "-o", target)
    return symbols_of(target, "--undefined-only")


@pytest.fixture(scope="module")
def torch_npu():
    assert torch.__version__.startswith(TORCH_NPU)
    folder = ROOT / f"build/cache/torch-npu-{TORCH_NPU}"
    install = [Path(sys.executable).with_name("uv"), "pip", "install", f"--python={sys.executable}"]
    output_of(*install, "--no-deps", f"--target={folder}", f"torch-npu=={TORCH_NPU}")
    return folder / "torch_npu"


def test_the_ascend_plugin_compiles_and_calls_only_what_libtorch_npu_exports(torch_npu, tmp_path):
    needed = compile_against_torch(
        "device/ascend/plugin.cpp",
        tmp_path / "plugin.o",
        torch_npu / "include",
        torch_npu / "include/third_party/acl/inc",
        torch_npu / "include/third_party/hccl/inc",
        TORCH / "include/torch/csrc/distributed",
    )
    of_vendor = {name for name in needed if re.search("npu|CANN", name)}
    exported = symbols_of(torch_npu / "lib/libtorch_npu.so", "--dynamic", "--defined-only")
    assert any("ProcessGroupHCCL" in name for name in of_vendor)
    # Only the library that is built from source has these two.
    assert of_vendor - exported == {"_ZN9torch_npu8init_npuEa", "_ZN9torch_npu12finalize_npuEv"}


@pytest.mark.parametrize(
    ("operator", "tensors", "keywords"),
    [
        ("npu_fusion_attention", "query key value", "head_num input_layout scale atten_mask"),
        ("npu_grouped_matmul.List", "x weight", "split_item group_type"),
    ],
)
def test_ascends_operators_take_the_arguments_that_sinew_gives(
    torch_npu, operator, tensors, keywords
):
    library = (torch_npu / "lib/libtorch_npu.so").read_bytes()
    found = re.search(b"\0(?:npu::)?(" + operator.encode() + rb"\(Tensor[^\0]*->[^\0]*)", library)
    arguments = torch._C.parse_schema(found[1].decode()).arguments
    names = [argument.name for argument in arguments]
    assert names[: len(tensors.split())] == tensors.split()
    given = {*tensors.split(), *keywords.split()}
    assert {each.name for each in arguments if not each.has_default_value()} <= given <= set(names)
    source = (ROOT / "src/kernels/ascend.cpp").read_text()
    assert all(f'"{keyword}"' in source for keyword in keywords.split())


def test_the_rocm_driver_compiles_against_hip(tmp_path):
    """Triton's wheel carries AMD's headers. The file uses none of LibTorch's that ROCm alters."""
    triton = Path(importlib.util.find_spec("triton").origin).parent
    needed = compile_against_torch(
        "device/rocm.cpp", tmp_path / "rocm.o", triton / "backends/amd/include"
    )
    assert "hipGetDeviceCount" in needed
    assert not [name for name in needed if re.search("c10(4cuda|3hip)", name)]


@pytest.fixture(scope="module")
def cross():
    script = "import environments; print(environments.ensure(environments.CROSS))"
    return Path(output_of(sys.executable, "-B", "-c", script, cwd=ROOT / "tools/runner").strip())


def compile_for_arm(cross, *arguments):
    triple = "aarch64-conda-linux-gnu"
    flags = [f"--target={triple}", f"--sysroot={cross}/{triple}/sysroot"]
    flags += [f"--gcc-install-dir={next(cross.glob(f'lib/gcc/{triple}/*'))}", "-fno-math-errno"]
    output_of(*COMPILER, *flags, *arguments)


@pytest.mark.parametrize("source", ARM_SOURCES)
def test_the_vector_code_compiles_for_arm(cross, source, tmp_path):
    compile_for_arm(cross, "-O1", "-c", ROOT / "src" / source, "-o", tmp_path / "arm.o")
    machine = int.from_bytes((tmp_path / "arm.o").read_bytes()[18:20], "little")
    assert machine == 183, "not AArch64"


def test_the_loops_give_pytorchs_numbers_on_an_emulated_arm(cross, tmp_path):
    (tmp_path / "main.cpp").write_text(ARM_PROGRAM)
    sources = [tmp_path / "main.cpp", ROOT / "src/kernels/simd/loops.cpp"]
    # With one instruction set, Highway needs no library of its own.
    flags = ["-O2", "-DHWY_COMPILE_ONLY_STATIC", "-static", f"--ld-path={ENV}/bin/mold"]
    compile_for_arm(cross, *flags, *sources, "-o", tmp_path / "loops")
    name, *numbers = output_of(cross / "bin/qemu-execve-aarch64", tmp_path / "loops").split()
    assert name.startswith("NEON")

    values = 3 * torch.arange(37 * 37, dtype=torch.float64).sin().view(37, 37)
    x = values[:7]
    norm = torch.nn.functional.layer_norm(x, [37], values[0], eps=1e-6)
    expected = torch.stack([torch.nn.functional.gelu(x), norm, x @ values])
    actual = torch.tensor([float(number) for number in numbers], dtype=torch.float64)
    torch.testing.assert_close(actual.view(3, 7, 37), expected, rtol=1e-5, atol=2e-5)
