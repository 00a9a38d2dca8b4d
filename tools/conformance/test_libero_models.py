"""LIBERO's compiled models and starts against those of LeRobot's wrapper, in all 130 tasks."""

import contextlib
import functools
import json
import os
import subprocess
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from simulators import prepare

ASSETS = prepare()

import mujoco  # noqa: E402
from lerobot.envs import libero as wrapper  # noqa: E402
from libero.libero.envs.env_wrapper import ControlEnv  # noqa: E402
from libero.libero.envs.objects import get_object_dict  # noqa: E402
from robosuite.utils.binding_utils import MjSim  # noqa: E402

SUITES = {"libero_spatial": 10, "libero_object": 10, "libero_goal": 10, "libero_10": 10}
SUITES["libero_90"] = 90
SEEDS = [1000, 7, 2**32 - 1]
CHANGED_BY_RESET = ["body_pos", "body_quat", "site_rgba"]

# Meshes that nothing collides with have no polygons and no tree in Sinew, so these tables are
# compared body by body and mesh by mesh. The paths differ in their beginning.
COMPARED_IN_PARTS = ("nbuffer", "nbvh", "bvh_", "mesh_bvh", "nmeshpoly", "mesh_poly")
COMPARED_IN_PARTS += ("npaths", "paths", "mesh_pathadr", "tex_pathadr")
# A hash of the text that was compiled.
NOT_COMPARED = ("_", "signature")


class Probe:
    """Runs tests/envs/libero_probe.cpp, which goes through the tasks in order."""

    def __init__(self, folder, *suites):
        program = Path(os.environ["SINEW"]).with_name("libero_probe")
        command = [program, ASSETS, folder, ",".join(map(str, SEEDS)), *suites]
        self.process = subprocess.Popen(command, stdin=-1, stdout=-1, text=True)
        self.model_file = folder / "model.mjb"
        self.row = None
        self.compared_with = None

    def go_to(self, suite, task_id):
        while self.row is None or (self.row["suite"], self.row["id"]) != (suite, task_id):
            if self.row is not None:
                print(file=self.process.stdin, flush=True)
            self.row = json.loads(self.process.stdout.readline())
            if self.row["new_model"]:
                self.compared_with = None

    def close(self):
        self.process.kill()
        self.process.communicate()
        self.model_file.unlink(missing_ok=True)


@functools.lru_cache(maxsize=1)
def compile_once(xml):
    model = mujoco.MjModel.from_xml_string(xml)
    return model, {name: getattr(model, name).copy() for name in CHANGED_BY_RESET}


def new_simulation(xml):
    """robosuite compiles the same text at every reset, which takes seconds."""
    model, arrays = compile_once(xml)
    for name, array in arrays.items():
        getattr(model, name)[:] = array
    return MjSim(model)


@pytest.fixture(autouse=True)
def quick_peer():
    blind = functools.partial(ControlEnv, use_camera_obs=False, has_offscreen_renderer=False)
    with (
        mock.patch.object(MjSim, "from_xml_string", new_simulation),
        mock.patch.object(wrapper, "OffScreenRenderEnv", blind),
    ):
        yield


@pytest.fixture(scope="module")
def benchmark_probe(tmp_path_factory):
    with contextlib.closing(Probe(tmp_path_factory.mktemp("models"), *SUITES)) as probe:
        yield probe


def assert_same(ours, theirs, name):
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    assert ours.shape == theirs.shape, name
    if not np.array_equal(ours, theirs):
        assert theirs.dtype.kind == "f", name
        tolerance = 1e-6 if theirs.dtype == np.float32 else 1e-8
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance, err_msg=name)


def compare_fields(ours, theirs, skipped=()):
    """Returns how many were compared."""
    count = 0
    for name in dir(theirs):
        if name.startswith(NOT_COMPARED + skipped) or callable(value := getattr(theirs, name)):
            continue
        if isinstance(value, np.ndarray | int | float):
            assert_same(getattr(ours, name), value, name)
        elif isinstance(value, bytes):
            assert getattr(ours, name) == value, name
        else:
            count += compare_fields(getattr(ours, name), value)
        count += 1
    return count


def tree(model, first, count):
    names = ("bvh_aabb", "bvh_child", "bvh_depth", "bvh_nodeid")
    return [getattr(model, name)[first : first + count] for name in names]


def collision_tables(model):
    tables = tree(model, 0, (model.body_bvhadr + model.body_bvhnum).max())
    collides = (model.geom_contype | model.geom_conaffinity) != 0
    for mesh in np.unique(model.geom_dataid[collides & (model.geom_dataid >= 0)]):
        polygons = model.mesh_polyadr[mesh] + np.arange(model.mesh_polynum[mesh])
        vertices = model.mesh_vertadr[mesh] + np.arange(model.mesh_vertnum[mesh])
        tables += tree(model, model.mesh_bvhadr[mesh], model.mesh_bvhnum[mesh])
        tables.append(model.mesh_polynormal[polygons])
        for name, rows in (("mesh_polyvert", polygons), ("mesh_polymap", vertices)):
            first, counts = (
                getattr(model, f"{name}adr")[rows[0]],
                getattr(model, f"{name}num")[rows],
            )
            tables += [counts, getattr(model, name)[first : first + counts.sum()]]
    return tables


def files(model):
    starts = np.r_[model.mesh_pathadr, model.tex_pathadr]
    return [
        i >= 0 and model.paths[i:].partition(b"\0")[0].rpartition(b"/assets/")[2] for i in starts
    ]


def compare_models(probe, env):
    theirs = env.sim.model._model
    if probe.compared_with is theirs:
        return
    ours = mujoco.MjModel.from_binary_path(str(probe.model_file))
    as_compiled = compile_once(env.model.get_xml())[1]
    theirs.body_pos[:], theirs.body_quat[:] = as_compiled["body_pos"], as_compiled["body_quat"]
    assert compare_fields(ours, theirs, COMPARED_IN_PARTS) > 500
    for a, b in zip(collision_tables(ours), collision_tables(theirs), strict=True):
        assert_same(a, b, "collision tables")
    assert files(ours) == files(theirs)
    probe.compared_with = theirs


def compare_names(row, env):
    """What the predicates look at."""
    model = env.sim.model
    goal = [f"({' '.join(fact)})" for fact in env.parsed_problem["goal_state"]]
    assert [fact.lower() for fact in row["goal"]] == goal
    assert row["entities"].keys() == env.object_states_dict.keys()
    for name, ours in row["entities"].items():
        theirs = env.get_object(name)
        addresses = [model.get_joint_qpos_addr(joint) for joint in theirs.joints or []]
        assert ours["joint_qpos"] == [a for a in addresses if not isinstance(a, tuple)], name
        assert ours["owner"] == getattr(theirs, "parent_name", None), name
        geoms = map(model.geom_name2id, getattr(theirs, "contact_geoms", []))
        assert ours["geoms"] == sorted(geoms), name


def compare_start(ours, sim, tolerance):
    for name in ("time", "qpos", "qvel"):
        np.testing.assert_allclose(ours[name], getattr(sim.data, name), rtol=0, atol=tolerance)
    for name in ("body_pos", "body_quat"):
        np.testing.assert_allclose(ours[name], getattr(sim.model, name).flat, rtol=0, atol=1e-12)


def forget_later_episodes(env):
    """Sinew's starts are those of a first episode, which LeRobot begins after building the scene
    twice. Each build adds samplers that take draws."""
    facts = env.parsed_problem["initial_state"]
    count = sum(fact[0] in ("open", "close", "turnon", "turnoff") for fact in facts)
    env.object_property_initializers[:] = env.object_property_initializers[:count] * 2


@pytest.mark.parametrize(
    ("suite", "task_id"), [(s, i) for s, n in SUITES.items() for i in range(n)]
)
def test_benchmark_task(benchmark_probe, suite, task_id):
    benchmark_probe.go_to(suite, task_id)
    row = benchmark_probe.row
    peer = wrapper.LiberoEnv(wrapper._get_suite(suite), task_id, suite, num_steps_wait=0)
    peer.camera_name = []
    assert row["instruction"] == peer.task_description
    peer._ensure_env()
    env, load_state = peer._env.env, peer._env.set_init_state

    colours = np.empty_like(env.sim.model.site_rgba)

    for episode, seed in enumerate(SEEDS):

        def check_and_load(state, expected=row["sampled"][episode]):
            # LIBERO multiplies rotations in float32.
            compare_start(expected, env.sim, tolerance=1e-6)
            colours[:] = env.sim.model.site_rgba
            return load_state(state)

        if episode > 0:
            forget_later_episodes(env)
        with mock.patch.object(peer._env, "set_init_state", side_effect=check_and_load) as load:
            peer.reset(seed=seed)
        load.assert_called_once()
        compare_start(row["stored"][episode], env.sim, tolerance=0)
    compare_names(row, env)
    # Loading a state lights the burner of a stove that is on, which is no part of the model.
    env.sim.model.site_rgba[:] = colours
    compare_models(benchmark_probe, env)


def write_own_task(file, objects, fixtures):
    names = [*objects, *fixtures]
    corners = [(0.5 * (i % 3) - 0.3, 0.5 * (i // 3) - 0.7) for i in range(len(names))]
    regions = [
        f"({name}_spot (:target coffee_table) (:ranges (({x} {y} {x + 0.15} {y + 0.15}))))"
        for name, (x, y) in zip(names, corners, strict=True)
    ]
    file.write_text(f"""(define (problem LIBERO_Coffee_Table_Manipulation) (:domain robosuite)
      (:language Lift it) (:regions {" ".join(regions)})
      (:fixtures coffee_table - coffee_table {" ".join(f"{n}_1 - {n}" for n in fixtures)})
      (:objects {" ".join(f"{n}_1 - {n}" for n in objects)})
      (:init {" ".join(f"(On {n}_1 coffee_table_{n}_spot)" for n in names)}
        (Open short_cabinet_1) (Close short_fridge_1))
      (:goal (Up {objects[0]}_1)))""")


def test_an_own_task_with_the_arena_and_categories_that_no_suite_uses(tmp_path):
    used = " ".join(file.read_text() for file in ASSETS.glob("libero/bddl_files/*/*.bddl")).split()
    # LIBERO registers these, but has no files for them.
    unusable = {"cherries", "corn", "mayo", "target_zone"}
    unused = sorted(get_object_dict().keys() - set(used) - unusable)
    fixtures = [
        "basin_faucet",
        "faucet",
        "short_cabinet",
        "short_fridge",
        "slide_cabinet",
        "window",
    ]
    task = tmp_path / "own.bddl"
    write_own_task(task, [name for name in unused if name not in fixtures], fixtures)

    peer = wrapper.OffScreenRenderEnv(str(task))
    with contextlib.closing(Probe(tmp_path, task)) as probe:
        probe.go_to("own", 0)
        assert probe.row["instruction"] == peer.language_instruction
        for ours, seed in zip(probe.row["sampled"], SEEDS, strict=True):
            forget_later_episodes(peer.env)
            peer.seed(seed)
            peer.reset()
            compare_start(ours, peer.sim, tolerance=1e-6)
        compare_names(probe.row, peer.env)
        compare_models(probe, peer.env)
