"""The runner's own logic, with a stand-in package manager. `./run test` runs these."""

import contextlib
import dataclasses
import os
import sys
import tempfile
import unittest
from pathlib import Path
from unittest import mock

import cards
import environments
import layers
import tidy
import vendors
from workspace import RunError

FAKE_MANAGER = """
import os, pathlib, sys
prefix = pathlib.Path(sys.argv[sys.argv.index("--prefix") + 1])
(prefix / "bin").mkdir(parents=True)
(prefix / "bin/cmake").write_text(sys.argv[-1])
sys.exit("INTERRUPT" in os.environ)
"""


class InFolder(unittest.TestCase):
    def setUp(self):
        self.stack = contextlib.ExitStack()
        self.addCleanup(self.stack.close)
        self.folder = Path(self.stack.enter_context(tempfile.TemporaryDirectory()))

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path


class ChoosingPyTorch(InFolder):
    def setUp(self):
        super().setUp()
        self.stack.enter_context(mock.patch("vendors.CHOICE", self.folder / "build/torch.json"))
        self.say = self.stack.enter_context(mock.patch("vendors.say"))
        self.stack.enter_context(mock.patch.dict(os.environ, {"SINEW_CUDA": "1", "PATH": ""}))
        self.site = str(self.folder / "site")
        self.add("site/torch", "libtorch_cpu.so")

    def add(self, folder, library):
        self.write(f"{folder}/include/header.h", "")
        self.write(f"{folder}/lib/{library}", "")

    def test_its_files_tell_its_kind(self):
        vendors.choose(self.site, None)
        self.assertEqual(vendors.chosen().kind(), "CPU")
        self.add("site/torch", "libtorch_cuda.so")
        self.assertRaisesRegex(RunError, "nvcc", vendors.chosen().settings)
        nvcc = self.write("site/nvidia/cu13/bin/nvcc", "")
        self.assertEqual(vendors.chosen().settings()["CMAKE_CUDA_COMPILER"], nvcc)
        self.add("site/torch", "libtorch_hip.so")
        self.assertEqual(vendors.chosen().settings()["SINEW_WITH_ROCM"], "ON")
        self.assertNotIn("SINEW_WITH_CUDA", vendors.chosen().settings())

    def test_ascend_needs_the_library_from_source(self):
        self.add("site/torch_npu", "libtorch_npu.so")
        vendors.choose(f"{self.site}/torch", None)
        self.assertIn("--torch_npu", self.say.call_args_list[0][0][0])
        self.add("source/libtorch_npu", "libtorch_npu.so")
        vendors.choose(self.site, str(self.folder / "source"))
        settings = vendors.chosen().settings()
        self.assertEqual(settings["SINEW_TORCH_NPU"], self.folder / "source/libtorch_npu")

    def test_a_choice_lasts_until_another_succeeds(self):
        vendors.choose(self.site, None)
        self.assertRaisesRegex(RunError, "libtorch_cpu.so", vendors.choose, "/absent", None)
        self.assertEqual(vendors.chosen().folder, self.folder / "site/torch")
        (self.folder / "site/torch/lib/libtorch_cpu.so").unlink()
        self.assertRaisesRegex(RunError, "--torch=pinned", vendors.chosen)
        vendors.choose("pinned", None)
        self.assertIsNone(vendors.chosen())

    def test_its_environment_has_no_second_libtorch_and_follows_the_processor(self):
        packages = " ".join(environments.packages_of(environments.VENDOR, "aarch64")[0])
        self.assertIn("_linux-aarch64=", packages)
        self.assertNotRegex(packages, "libtorch|onednn|linux-64")


class Installing(InFolder):
    def setUp(self):
        super().setUp()
        self.write("bin/micromamba", f"#!{sys.executable}{FAKE_MANAGER}").chmod(0o755)
        variables = {"PATH": str(self.folder / "bin"), "XDG_CACHE_HOME": str(self.folder / "cache")}
        self.stack.enter_context(mock.patch.dict(os.environ, variables))
        self.stack.enter_context(mock.patch("workspace.sys.stderr", sys.__stderr__))
        self.stack.enter_context(mock.patch("environments.say"))
        self.move_to("build")
        self.pin("cmake=4")

    def move_to(self, name):
        self.stack.enter_context(mock.patch("environments.BUILD", self.folder / name))

    def pin(self, spec):
        self.write("pins.yml", f"channels:\n  - conda-forge\ndependencies:\n  # Why\n  - {spec}\n")

    def ensure(self):
        file = self.folder / "pins.yml"
        return environments.ensure(
            dataclasses.replace(environments.MAIN, file=file, variable="CHOSEN", disk_gb=0)
        )

    def test_installs_once_and_again_when_a_pin_changes(self):
        marker = self.ensure() / "marker"
        marker.touch()
        self.ensure()
        self.assertTrue(marker.exists())
        self.pin("cmake=5")
        self.assertEqual((self.ensure() / "bin/cmake").read_text(), "cmake=5")
        self.assertFalse(marker.exists())

    def test_repairs_an_interrupted_install(self):
        with mock.patch.dict(os.environ, INTERRUPT="1"), self.assertRaisesRegex(RunError, "again"):
            self.ensure()
        leftover = self.write("build/env/leftover", "")
        self.ensure()
        self.assertFalse(leftover.exists())

    def test_installs_again_after_a_move(self):
        (self.ensure() / "marker").touch()
        (self.folder / "build").rename(self.folder / "moved")
        self.move_to("moved")
        self.assertFalse((self.ensure() / "marker").exists())

    def test_replaces_a_link_whose_target_is_gone(self):
        (self.folder / "build").mkdir()
        (self.folder / "build/env").symlink_to(self.folder / "gone")
        self.assertFalse(self.ensure().is_symlink())

    def test_avoids_a_path_with_spaces(self):
        self.move_to("my robots/build")
        self.assertIn(self.folder / "cache", self.ensure().parents)

    def test_leaves_alone_what_it_did_not_install(self):
        own = self.write("build/env/bin/cmake", "mine")
        self.ensure()
        self.assertEqual(own.read_text(), "mine")
        os.environ["CHOSEN"] = str(self.folder)
        with self.assertRaisesRegex(RunError, "Correct CHOSEN"):
            self.ensure()

    def test_says_what_to_add_where_nothing_can_install(self):
        (self.folder / "bin/micromamba").unlink()
        for name in ("MAMBA_EXE", "CONDA_EXE"):
            os.environ.pop(name, None)
        self.stack.enter_context(mock.patch("importlib.util.find_spec", return_value=None))
        self.stack.enter_context(mock.patch("pathlib.Path.glob", return_value=[]))
        with self.assertRaisesRegex(RunError, "neither pip nor ensurepip"):
            self.ensure()

    def test_every_package_is_pinned(self):
        for environment in (environments.MAIN, environments.LINT, environments.PEER):
            conda, pip = environments.read_packages(environment.file)
            self.assertTrue(conda)
            self.assertEqual(bool(pip), environment is environments.PEER)
            for spec in conda + pip:
                self.assertRegex(spec, r"=\d")


class ChoosingForTheHost(InFolder):
    def choose(self, listed, **variables):
        if listed is not None:
            self.write("nvidia-smi", f"#!/bin/sh\nprintf '{listed}'\n").chmod(0o755)
        with mock.patch.dict(os.environ, {"PATH": str(self.folder), **variables}, clear=True):
            return cards.build_environment()

    def test_takes_cuda_only_for_a_card_that_it_supports(self):
        say = self.stack.enter_context(mock.patch("cards.say"))
        self.assertIs(self.choose(None), environments.MAIN)
        self.assertIs(self.choose("No devices were found"), environments.MAIN)
        self.assertIs(self.choose("580.1, 6.1\\n580.1, 9.0\\n"), environments.CUDA)
        say.assert_not_called()
        for listed in ("535.2.01, 9.0", "580.1, 7.0"):
            self.assertIs(self.choose(listed), environments.MAIN)
        self.assertEqual(say.call_count, 2)

    def test_variables_decide(self):
        self.assertIs(self.choose(None, SINEW_CUDA="1"), environments.CUDA)
        self.assertIs(self.choose("580.1, 9.0", SINEW_CUDA="0"), environments.MAIN)
        self.assertIs(self.choose("580.1, 9.0", SINEW_ENV="mine"), environments.MAIN)
        with self.assertRaisesRegex(RunError, "0 or 1"):
            self.choose(None, SINEW_CUDA="yes")

    def test_cudas_packages_replace_the_cpus(self):
        conda, pip = environments.packages_of(environments.CUDA)
        names = [spec.partition("=")[0] for spec in conda]
        self.assertEqual(len(names), len(set(names)))
        self.assertIn("ffmpeg", names)
        self.assertNotIn("libtorch", names)
        for spec in conda + pip:
            self.assertRegex(spec, r"=\d")


class Linting(InFolder):
    def test_finds_includes_against_the_layer_order(self):
        table = (
            "| Layer | Folders | Holds |\n|---|---|---|\n"
            "| Domain | `data`, `envs` | Not `cli` |\n"
            "| Ground | `base`, then `batch` | |\n\n| `x` |"
        )
        self.write("docs/architecture.md", table)
        good = [
            self.write("src/data/b.h", '#include "base/a.h"\n#include "data/c.h"\n#include <map>'),
            self.write("src/batch/later_in_its_row.h", '#include "base/a.h"\n'),
        ]
        bad = [
            self.write("src/base/up.h", '#include "data/b.h"\n'),
            self.write("src/base/earlier_in_its_row.h", '#include "batch/b.h"\n'),
            self.write("src/envs/sideways.h", '#include "data/b.h"\n'),
            self.write("src/base/around.h", '#include "base/../data/b.h"\n'),
            self.write("src/base/disguised.h", "#include <data/b.h>\n"),
            self.write("src/cli/unlisted.h", ""),
        ]
        found = [line.partition(":")[0] for line in layers.violations(self.folder, good + bad)]
        self.assertEqual(found, [str(file.relative_to(self.folder)) for file in bad])

    def test_an_indirect_header_invalidates_a_cached_verdict(self):
        source = self.write("a.cpp", '#include "b.h"\n')
        self.write("b.h", '#include "c.h"\n')
        self.write("c.h", "")
        before = tidy.fingerprint(self.folder, [], [source])
        self.assertEqual(tidy.fingerprint(self.folder, [], [source]), before)
        self.write("c.h", "int changed;\n")
        self.assertNotEqual(tidy.fingerprint(self.folder, [], [source]), before)
