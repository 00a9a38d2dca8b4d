"""Installing and packaging, on made-up files. The conformance tests do both for real."""

import os
import re
import subprocess
from pathlib import Path
from unittest import mock

import bundling
import environments
import installing
import packaging_conda
import test_runner
from workspace import ROOT, RunError


class MovingIn(test_runner.InFolder):
    def setUp(self):
        super().setUp()
        self.prefix = self.folder / "my prefix"
        self.others = {"bin/python", "lib/libz.so.1", "share/zsh/site-functions/_git"}
        for name in self.others:
            self.write(self.prefix / name, "theirs")

    def install(self, release, *names):
        for name in ("bin/sinew", "lib/sinew/lib/libz.so.1", *names):
            self.write(f"{release}/{name}", release)
        installing.move_in(self.folder / release, self.prefix)

    def files(self):
        found = (path for path in self.prefix.rglob("*") if path.is_file())
        return {str(path.relative_to(self.prefix)) for path in found}

    def test_an_upgrade_leaves_nothing_of_the_earlier_release(self):
        self.install("old", "lib/libsinew.so.1.0", "share/sinew/old.md")
        self.install("new", "lib/libsinew.so.1.1")
        self.assertEqual((self.prefix / "bin/sinew").read_text(), "new")
        ours = {"bin/sinew", "lib/libsinew.so.1.1", "lib/sinew/lib/libz.so.1"}
        self.assertEqual(self.files(), self.others | ours | {"lib/sinew/uninstall"})

    def test_uninstalling_leaves_what_others_installed(self):
        self.install("new", "share/zsh/site-functions/_sinew")
        subprocess.run(["./uninstall"], cwd=self.prefix / "lib/sinew", check=True)
        self.assertEqual(self.files(), self.others)

    def test_uninstalling_stays_in_a_prefix_whose_lib_is_a_link(self):
        theirs = self.write("disk/bin/sinew", "theirs")
        (self.prefix / "lib").rename(self.folder / "disk/lib")
        (self.prefix / "lib").symlink_to(self.folder / "disk/lib")
        self.install("new")
        subprocess.run(["./uninstall"], cwd=self.prefix / "lib/sinew", check=True)
        self.assertTrue(theirs.exists())
        self.assertFalse((self.prefix / "bin/sinew").exists())

    def test_a_file_that_it_did_not_install_stays(self):
        mine = self.write(self.prefix / "share/sinew/notes", "mine")
        with self.assertRaisesRegex(RunError, "share/sinew exists"):
            self.install("new", "share/sinew/LICENSE")
        self.assertEqual(self.files(), {*self.others, "share/sinew/notes"})
        self.assertEqual(mine.read_text(), "mine")

    def test_a_bad_prefix_is_refused_before_the_build(self):
        self.stack.enter_context(mock.patch("installing.say"))
        build = self.stack.enter_context(mock.patch("building.build"))
        for arguments in ([], ["--prefix"], ["--prefix="], ["here"], ["--prefix=a", "b"]):
            self.assertEqual(installing.install(arguments), 2)
        self.write(self.prefix / "bin/sinew", "conda's")
        for name, reason in (("a:b", "Linkers"), ("bin/python", "Cannot write"), ("", "exists")):
            with self.assertRaisesRegex(RunError, reason):
                installing.install(["--prefix", str(self.prefix / name)])
        build.assert_not_called()


class Bundling(test_runner.InFolder):
    def test_paths_change_in_place(self):
        before = b"x\0/env/a:/env/b" + bytes(10) + b"y"
        after = bundling.with_path_replaced(before, Path("/env"), Path("/opt/new"))
        self.assertEqual(after, b"x\0/opt/new/a:/opt/new/b\0\0y")
        with self.assertRaisesRegex(RunError, "shorter"):
            bundling.with_path_replaced(before, Path("/env"), Path("/opt/news"))

    def test_a_wheel_keeps_its_layout_and_a_vendors_folder_its_place(self):
        wheels = "lib/python3.12/site-packages"
        kept = [f"{wheels}/nvidia/cudnn/lib/libcudnn_ops.so.9", f"{wheels}/torch/lib/libc10.so"]
        for name in (*kept, f"{wheels}/torch/lib/libtorch_python.so", "lib/libomp.so", "bin/cmake"):
            self.write(f"env/{name}", "")
        env, tree = self.folder / "env", self.folder / "tree"
        (env / "lib/libgomp.so.1").symlink_to("libomp.so")
        loaded = f"a => {env}/bin/../lib/libomp.so (0x1)\nb => /vendor/lib/libhip.so (0x2)\n"
        path = f"{env}/bin/../lib:{env}/{wheels}/torch/lib:/vendor/lib:\n"
        run = self.stack.enter_context(
            mock.patch("bundling.output_of", side_effect=[loaded, path, ""])
        )
        bundle = bundling.Bundle(env, tree / "own", Path("/opt/own"), Path("patchelf"))
        self.assertEqual(bundle.take_in([tree / "bin/sinew"]), {Path("/vendor/lib/libhip.so")})
        copied = {str(file.relative_to(tree / "own")) for file in tree.rglob("*") if file.is_file()}
        self.assertEqual(copied, {*kept, "lib/libomp.so", "lib/libgomp.so.1"})
        self.assertEqual(os.readlink(tree / "own/lib/libgomp.so.1"), "libomp.so")
        wanted = f"$ORIGIN/../own/lib:$ORIGIN/../own/{wheels}/torch/lib:/vendor/lib"
        self.assertIn(wanted, run.call_args[0])


class TheRecipe(test_runner.InFolder):
    def setUp(self):
        self.text = packaging_conda.RECIPE.read_text().replace("${{ target_platform }}", "linux-64")

    def test_has_the_pins_of_the_environment(self):
        host = self.text.partition("  host:\n")[2].partition("  run:\n")[0]
        pins = [re.sub(r" (\S+)\.\*", r"=\1", pin) for pin in re.findall(r"- (\S+ \d.*)", host)]
        wanted = environments.read_packages(environments.MAIN.file)[0]
        wanted = [pin for pin in wanted if not pin.startswith("gtest=")]
        self.assertEqual([pin.replace(" ", "=") for pin in pins], wanted)
        runtime = re.findall(r"libstdcxx-devel_linux-64 (\S+)\.\*", host)
        self.assertEqual(re.findall(r"libstdcxx >=(\S+)", self.text), runtime)

    def test_has_the_projects_version(self):
        version = re.findall(r"project\(sinew VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())
        self.assertEqual(re.findall(r"^  version: (\S+)", self.text, re.MULTILINE), version)
