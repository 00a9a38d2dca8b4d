"""examples/robot_client.py with the real openpi-client, and a robot that only counts its steps."""

import contextlib
import itertools
import os
import subprocess
import threading
import time
import unittest
from pathlib import Path

import numpy as np
from openpi_client import msgpack_numpy
from robot_client import Settings, drive
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"


class CountingRobot:
    """Its joints and its picture show how many actions it has had. Then Ctrl-C comes."""

    def __init__(self, steps=20, joints=2, motors=2):
        self.observation_features = {f"j{i}": float for i in range(joints)} | {"front": (4, 6, 3)}
        self.action_features = {f"m{i}": float for i in range(motors)}
        self.steps, self.actions, self.times = steps, [], []
        self.is_connected = False

    def __enter__(self):
        self.is_connected = True

    def __exit__(self, *_):
        self.is_connected = False

    def get_observation(self):
        step = len(self.actions)
        if step == self.steps:
            raise KeyboardInterrupt
        picture = np.full((4, 6, 3), step, np.uint8)
        return dict.fromkeys(self.observation_features, step) | {"front": picture}

    def send_action(self, action):
        assert self.is_connected
        self.actions.append(action["m0"])
        self.times.append(time.monotonic())


def step_of(request):
    return int(request["observation.state"].flat[-1])


def count_on(request, rows=8):
    """Each row is the number of the step that it is meant for."""
    return np.tile(step_of(request) + np.arange(rows)[:, None], 2)


class RobotClient(unittest.TestCase):
    def run_robot(self, robot, answer, policy=None, error=KeyboardInterrupt, **settings):
        """Returns the requests. `answer` gives actions, an error's text, or None for silence."""
        requests = []

        def converse(socket):
            socket.send(msgpack_numpy.packb({"sinew": policy} if policy else {}))
            with contextlib.suppress(ConnectionClosed):
                for message in socket:
                    requests.append(msgpack_numpy.unpackb(message))
                    reply = answer(requests[-1])
                    if isinstance(reply, np.ndarray):
                        reply = msgpack_numpy.packb({"actions": reply})
                    if reply is not None:
                        socket.send(reply)

        with serve(converse, "127.0.0.1", 0) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            url = f"ws://127.0.0.1:{server.socket.getsockname()[1]}"
            with self.assertRaises((error, KeyboardInterrupt)) as ending:
                drive(robot, Settings(**{"url": url, "fps": 200, "timeout_s": 20} | settings))
        self.assertIsInstance(ending.exception, error)
        self.assertFalse(robot.is_connected)
        return requests

    def test_it_moves_on_while_the_next_chunk_is_computed_and_skips_the_rows_gone_by(self):
        robot = CountingRobot()

        def late(request):
            step = step_of(request)
            while step > 0 and robot.is_connected and len(robot.actions) < step + 3:
                time.sleep(0.001)
            return count_on(request)

        requests = self.run_robot(robot, late, task="count")
        self.assertEqual(robot.actions, list(range(20)))
        self.assertGreaterEqual(robot.times[-1] - robot.times[0], 18 / 200)
        self.assertEqual(step_of(requests[1]), 4)
        for request in requests:
            keys = {"prompt", "observation.state", "observation.images.front"}
            self.assertEqual(set(request), keys)

    def test_without_a_task_the_instruction_is_left_to_the_server(self):
        requests = self.run_robot(CountingRobot(steps=1), count_on)
        self.assertNotIn("prompt", requests[0])

    def test_real_time_chunking_is_told_how_much_of_the_last_chunk_is_used(self):
        def slow(request):
            time.sleep(0.011)
            return count_on(request)

        robot = CountingRobot()
        requests = self.run_robot(robot, slow, {"chunks_in_real_time": True, "n_action_steps": 3})
        self.assertEqual(robot.actions, list(range(20)))
        self.assertNotIn("executed_steps", requests[0])
        self.assertEqual(requests[1]["executed_steps"], 3)
        for earlier, request in itertools.pairwise(requests):
            self.assertEqual(request["executed_steps"], step_of(request) - step_of(earlier))
            self.assertGreaterEqual(request["inference_delay"], 3)

    def test_a_history_holds_the_latest_steps_and_keys_can_be_renamed(self):
        renaming = {"observation.images.front": "image"}
        requests = self.run_robot(
            CountingRobot(), count_on, {"history_steps": 2}, rename_map=renaming
        )
        for request in requests:
            steps = [max(step_of(request) - 1, 0), step_of(request)]
            self.assertEqual(request["image"][:, 0, 0, 0].tolist(), steps)

    def test_an_ensemble_and_a_single_action_are_asked_for_at_every_step(self):
        for policy, rows in (({"ensemble_coefficient": 0.0}, 8), (None, 1)):
            robot = CountingRobot(steps=5)
            requests = self.run_robot(robot, lambda r, rows=rows: count_on(r, rows), policy)
            self.assertEqual([step_of(request) for request in requests], list(range(5)))
            self.assertEqual(robot.actions, list(range(5)))

    def test_the_robot_gets_nothing_from_a_server_that_fails(self):
        faults = [
            (np.full((8, 2), np.nan), ValueError),
            (np.zeros((8, 3)), ValueError),
            (np.zeros((0, 2)), ValueError),
            ("Traceback", RuntimeError),
            (None, TimeoutError),
        ]
        for fault, error in faults:
            with self.subTest(error=error):
                robot = CountingRobot()
                self.run_robot(
                    robot,
                    lambda request, fault=fault: fault if step_of(request) else count_on(request),
                    error=error,
                    timeout_s=0.1 if fault is None else 20,
                )
                self.assertEqual(robot.actions, list(range(len(robot.actions))))
                self.assertIn(len(robot.actions), range(4, 9))

    def test_it_drives_with_sinews_own_server(self):
        command = [os.environ["SINEW"], "serve", "--port=0", "--threads=1", "--policy.device=cpu"]
        command += [f"--policy.path={FIXTURES}/pi05/checkpoint"]
        command += [f"--policy.tokenizer={FIXTURES}/tokenizers/gemma"]
        robot = CountingRobot(steps=12, joints=7, motors=5)
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                url = server.stdout.readline().strip()
                with self.assertRaises(KeyboardInterrupt):
                    drive(robot, Settings(url=url, task="count", fps=100, timeout_s=20))
            finally:
                server.terminate()
        self.assertEqual(len(set(robot.actions)), 12)
