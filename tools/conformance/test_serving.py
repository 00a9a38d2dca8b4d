"""`sinew serve`, as openpi's and OpenVLA's real clients see it.

SINEW_SOAK_S is the length of the test of many clients: 20 seconds, unless it is set.
"""

import contextlib
import json
import os
import shutil
import socket
import statistics
import subprocess
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import json_numpy
import numpy as np
import psutil
import pytest
import requests
from openpi_client import msgpack_numpy
from openpi_client.action_chunk_broker import ActionChunkBroker
from openpi_client.websocket_client_policy import WebsocketClientPolicy
from prometheus_client.parser import text_string_to_metric_families
from safetensors.numpy import load_file, save_file
from websockets.exceptions import InvalidStatus
from websockets.frames import Frame, Opcode
from websockets.sync.client import connect

SINEW = os.environ["SINEW"]
ECHO_SERVER = Path(SINEW).with_name("echo_server")
LOOPBACK = "127.0.0.1"
TASK = "pick up the red cube"
SCENE, WRIST, STATE = "observation.images.scene", "observation.images.wrist", "observation.state"
LIBERO_KEYS = {
    SCENE: "observation/image",
    WRIST: "observation/wrist_image",
    STATE: "observation/state",
}
EXACT = ("--precision=fp32", "--threads=1")

# openpi-client's own way of connecting.
pytestmark = pytest.mark.filterwarnings("ignore:connect.. must be used as a context manager")


def sinew(*words):
    subprocess.run([SINEW, *map(str, words), *EXACT], check=True)


@contextlib.contextmanager
def serving(*command, **variables):
    """The server's port and process, which must then stop cleanly on SIGTERM."""
    with subprocess.Popen(
        [*map(str, command), "--port=0", *EXACT],
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | variables,
    ) as process:
        try:
            yield int(process.stdout.readline().rpartition(":")[2]), process
        finally:
            process.terminate()
        assert process.wait(10) == 0


def served(policy, *flags, **variables):
    return serving(SINEW, "serve", f"--policy.path={policy}", *flags, **variables)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """From a policy's type to a tiny checkpoint of it."""
    folder = tmp_path_factory.mktemp("serving")
    data = f"--dataset.root={folder / 'data'}"
    subprocess.run(
        [SINEW, "record", "--env.type=tabletop", data, "--dataset.num_episodes=2"], check=True
    )

    def checkpoint(kind, *flags):
        if kind == "mlp":
            return Path(__file__).parents[2] / "tests/fixtures/rsl_rl/genesis"
        run = folder / "".join([kind, *flags])
        if not run.exists():
            new = f"--policy.type={kind}", "--policy.size=tiny", "--batch_size=2", "--steps=2"
            sinew("train", data, *new, *flags, f"--output_dir={run}")
        return run / "checkpoints/last/pretrained_model"

    return checkpoint


def frames(seed, count=1, state_size=4):
    random = np.random.default_rng(seed)
    return {
        SCENE: random.integers(256, size=(count, 48, 64, 3), dtype=np.uint8),
        WRIST: random.integers(256, size=(count, 48, 64, 3), dtype=np.uint8),
        STATE: 0.1 * random.standard_normal((count, state_size), np.float32),
    }


def frame(seed, state_size=4):
    return {name: value[0] for name, value in frames(seed, 1, state_size).items()}


def as_libero(observation, **more):
    return {LIBERO_KEYS[name]: value for name, value in observation.items()} | {
        "observation/state": observation[STATE].astype(np.float64),
        "prompt": TASK,
        **more,
    }


@pytest.fixture
def predict(tmp_path):
    def run(policy, observation, *flags):
        tensors = {name: np.ascontiguousarray(value[None]) for name, value in observation.items()}
        save_file(tensors, tmp_path / "in", {"task": json.dumps([TASK])})
        files = f"--input={tmp_path / 'in'}", f"--output={tmp_path / 'out'}"
        sinew("predict", f"--policy.path={policy}", *files, *flags)
        return load_file(tmp_path / "out")["action"][0]

    return run


def post(port, request):
    return requests.post(
        f"http://{LOOPBACK}:{port}/act",
        data=json_numpy.dumps(request),
        headers={"Content-Type": "application/json"},
    )


def act(port, request):
    return json_numpy.loads(post(port, request).text)


def metrics_of(port):
    text = requests.get(f"http://{LOOPBACK}:{port}/metrics").text
    return {
        (sample.name, *sorted(sample.labels.values())): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


@pytest.mark.parametrize(
    "choice",
    ["act", "diffusion", "smolvla", "pi05", "openvla", "openvla --policy.variant=oft", "mlp"],
)
def test_both_clients_get_what_predict_gives(trained, predict, choice):
    kind, *flags = choice.split()
    policy = trained(kind, *flags)
    with served(policy) as (port, _):
        client = WebsocketClientPolicy(LOOPBACK, port)
        spec = client.get_server_metadata()["sinew"]
        assert spec["policy_type"] == kind
        observation = frames(1, spec["history_steps"]) if spec["history_steps"] else frame(1)
        if kind == "mlp":
            observation = {STATE: frame(1, spec["inputs"][0]["shape"][0])[STATE]}
        expected = predict(policy, observation, "--seed=7")
        assert expected.shape == (spec["chunk_size"], *spec["action"]["shape"])

        for request in (as_libero(observation), observation | {"task": TASK}):
            np.testing.assert_array_equal(
                client.infer(request | {"seed": np.int64(7)})["actions"], expected, strict=True
            )
        names = {SCENE: "full_image", WRIST: "wrist_image", STATE: "state"}
        request = {names[name]: value for name, value in observation.items()}
        request |= {"instruction": TASK, "seed": 7, "unnorm_key": spec["unnorm_key"] or None}
        wanted = (expected[0] if len(expected) == 1 else expected).astype(np.float64)
        np.testing.assert_array_equal(act(port, request), wanted, strict=True)
        wrapped = post(port, {"encoded": json_numpy.dumps(request)}).json()
        np.testing.assert_array_equal(json_numpy.loads(wrapped), wanted, strict=True)

        unseeded = [client.infer(as_libero(observation))["actions"] for _ in range(2)]
        assert np.array_equal(*unseeded) == (kind in ("act", "openvla", "mlp"))


def test_a_request_chooses_among_openvlas_statistics(trained, predict, tmp_path):
    policy = shutil.copytree(trained("openvla", "--policy.num_images_in_input=1"), tmp_path / "two")
    file = policy / "dataset_statistics.json"
    (first,) = json.loads(file.read_text()).values()
    wider = first["action"] | {"q99": [value + 1 for value in first["action"]["q99"]]}
    file.write_text(json.dumps({"narrow": first, "wide": first | {"action": wider}}))
    image = frame(2)[SCENE]
    request = {"image": image, "instruction": TASK}
    with served(policy) as (port, _):
        actions = {key: act(port, request | {"unnorm_key": key}) for key in ("narrow", "wide")}
        refusals = [post(port, request), post(port, request | {"unnorm_key": "other"})]
    assert not np.array_equal(actions["narrow"], actions["wide"])
    for key, action in actions.items():
        expected = predict(policy, {SCENE: image}, f"--policy.unnorm_key={key}")
        np.testing.assert_array_equal(action, expected[0])
    for refusal in refusals:
        assert refusal.status_code == 400
        assert "narrow, wide" in refusal.json()["error"]


def test_openvlas_own_client_with_its_patch(trained, predict, monkeypatch):
    for name in ("dump", "dumps", "load", "loads"):
        monkeypatch.setattr(json, name, getattr(json, name))  # To undo the patch afterwards.
    json_numpy.patch()
    image = frame(2)[SCENE]
    policy = trained("openvla", "--policy.num_images_in_input=1")
    with served(policy) as (port, _):
        url = f"http://{LOOPBACK}:{port}/act"
        action = requests.post(url, json={"image": image, "instruction": TASK}).json()
        refusal = requests.post(url, json={"image": image[..., 0], "instruction": TASK})
    np.testing.assert_array_equal(action, predict(policy, {SCENE: image})[0])
    assert refusal.status_code == 400
    assert '"image" has the shape [48, 64]' in refusal.json()["error"]


def test_alohas_and_droids_requests(trained, predict):
    observation = frame(3)
    noise = np.random.default_rng(0).standard_normal((4, 4), np.float32)
    with served(trained("smolvla"), f"--default_prompt={TASK}") as (port, _):
        client = WebsocketClientPolicy(LOOPBACK, port)
        expected = predict(trained("smolvla"), observation | {"noise": noise})
        cameras = {"cam_high": SCENE, "cam_low": SCENE, "cam_left_wrist": WRIST}
        images = {key: observation[name].transpose(2, 0, 1) for key, name in cameras.items()}
        aloha = {"images": images, "state": observation[STATE], "noise": noise}
        broker = ActionChunkBroker(client, action_horizon=3)
        played = [broker.infer(aloha)["actions"] for _ in range(4)]
        np.testing.assert_array_equal(played, expected[[0, 1, 2, 0]])
        droid = {
            "observation/exterior_image_1_left": observation[SCENE] / np.float32(255),
            "observation/wrist_image_left": observation[WRIST],
            "observation/joint_position": observation[STATE][:3],
            "observation/gripper_position": observation[STATE][3],
            "prompt": TASK.encode(),
            "noise": noise,
        }
        np.testing.assert_allclose(client.infer(droid)["actions"], expected, atol=1e-6)


def test_single_frames_become_each_connections_history(trained, predict):
    policy = trained("diffusion")
    steps = frames(4, 3)
    with served(policy) as (port, _):
        client, other = (WebsocketClientPolicy(LOOPBACK, port) for _ in range(2))
        for step, history, reset in ((0, [0, 0], False), (1, [0, 1], False), (2, [2, 2], True)):
            now = {name: value[step] for name, value in steps.items()}
            actions = client.infer(as_libero(now, seed=1, reset=reset))["actions"]
            other.infer(as_libero(frame(5)))
            seen = {name: value[history] for name, value in steps.items()}
            np.testing.assert_array_equal(actions, predict(policy, seen, "--seed=1"))


def test_a_batch_gives_each_its_own_and_a_bad_request_fails_alone(trained):
    with served(trained("pi05"), "--batch_size=4", "--batch_wait_ms=300") as (port, _):
        clients = [WebsocketClientPolicy(LOOPBACK, port) for _ in range(4)]
        asked = [as_libero(frame(i), seed=i) for i in range(4)]
        alone = [clients[0].infer(request)["actions"] for request in asked]
        with ThreadPoolExecutor(4) as pool:
            replies = list(pool.map(WebsocketClientPolicy.infer, clients, asked))
            assert [reply["server_timing"]["batch_size"] for reply in replies] == [4] * 4
            np.testing.assert_allclose([reply["actions"] for reply in replies], alone, atol=1e-5)

            asked[1]["noise"] = np.zeros((1, 1))
            calls = [pool.submit(c.infer, r) for c, r in zip(clients, asked, strict=True)]
            assert '"noise" has the shape' in str(calls[1].exception())
            np.testing.assert_allclose(calls[2].result()["actions"], alone[2], atol=1e-5)
        metrics = metrics_of(port)
        assert metrics["sinew_requests_total", "200", "websocket"] == 11
        assert metrics["sinew_requests_total", "400", "websocket"] == 1


@pytest.mark.parametrize("kind", ["pi05", "smolvla"])
def test_a_chunk_asked_for_early_continues_the_last(trained, kind):
    with served(trained(kind)) as (port, _):
        client = WebsocketClientPolicy(LOOPBACK, port)
        early = {"executed_steps": 1, "inference_delay": 2}
        free = client.infer(as_libero(frame(7), seed=2, **early))["actions"]
        last = client.infer(as_libero(frame(6), seed=1))["actions"]
        guided = client.infer(as_libero(frame(7), seed=2, **early))["actions"]
        assert abs(guided[:2] - last[1:3]).mean() < 0.5 * abs(free[:2] - last[1:3]).mean()
        again = client.infer(as_libero(frame(7), seed=2, reset=True, **early))["actions"]
        np.testing.assert_array_equal(again, free)


def test_the_key_origins_and_limits_as_real_clients_meet_them(trained):
    key = "a-key-for-this-test"
    with served(trained("act"), "--max_request_mb=1", SINEW_API_KEY=key) as (port, process):
        assert key not in " ".join(psutil.Process(process.pid).cmdline())
        assert requests.get(f"http://{LOOPBACK}:{port}/healthz").text == "OK\n"
        with pytest.raises(InvalidStatus, match="401"):
            WebsocketClientPolicy(LOOPBACK, port, api_key="another")
        with pytest.raises(InvalidStatus, match="403"):
            connect(f"ws://{LOOPBACK}:{port}", origin="https://page.example")
        large = as_libero(frame(0)) | {"observation/image": np.zeros((2000, 2000, 3), np.uint8)}
        assert "--max_request_mb" in post(port, large).json()["error"]
        for request, words in (
            (large, "1009|message too big"),
            (as_libero(frame(0, state_size=5)), r'"observation/state" has the shape \[5\]'),
            (as_libero(frame(0), prompt=np.array([TASK])), '"prompt" has the dtype "<U20"'),
        ):
            with pytest.raises(Exception, match=words):
                WebsocketClientPolicy(LOOPBACK, port, api_key=key).infer(request)
        assert "actions" in WebsocketClientPolicy(LOOPBACK, port, key).infer(as_libero(frame(0)))


def marked(robot, step):
    """A request whose parts the echo policy gives back."""
    return {
        "observation/image": np.full((224, 224, 3), robot, np.uint8),
        "observation/wrist_image": np.full((224, 224, 3), step % 256, np.uint8),
        "observation/state": np.array([robot, step] + [0] * 6, np.float64),
        "prompt": TASK,
    }


def paced(period_s, deadline):
    step = 0
    while (began := time.monotonic()) < deadline:
        yield step
        step += 1
        time.sleep(max(0, began + period_s - time.monotonic()))


def drive(port, robot, deadline):
    """Asks five times a second, each eighth robot by POST, and returns the calls' times."""
    if robot % 8:
        client = WebsocketClientPolicy(LOOPBACK, port)
    session = requests.Session()
    times = []
    for step in paced(0.2, deadline):
        request = marked(robot, step)
        began = time.monotonic()
        if robot % 8:
            actions = client.infer(request)["actions"]
        else:
            reply = session.post(f"http://{LOOPBACK}:{port}/act", json_numpy.dumps(request))
            actions = json_numpy.loads(reply.text)
        times.append(time.monotonic() - began)
        assert (actions[:, :6] == [robot, step, robot, max(step - 1, 0), robot, step % 256]).all()
    return times


def misbehave(port, deadline):
    """Twice a second, one more client that stalls at some point or vanishes there."""
    upgrade = (
        b"GET / HTTP/1.1\r\nHost: localhost\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
        b"Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Version: 13\r\n\r\n"
    )
    whole = Frame(Opcode.BINARY, msgpack_numpy.packb(marked(99, 0))).serialize(mask=True)
    half_post = b"POST /act HTTP/1.1\r\nContent-Length: 400000\r\n\r\n{"
    scripts = [(b"", b""), (upgrade[:30], b""), (half_post, b"")]
    scripts += [(upgrade, whole[:100_000]), (upgrade, whole)]
    stalled = []
    for step in paced(0.5, deadline):
        head, rest = scripts[step % 5]
        connection = socket.create_connection((LOOPBACK, port))
        connection.sendall(head)
        if rest:
            connection.recv(1)
            connection.sendall(rest)
        stalled.append(connection)
        if step % 2:
            stalled.pop().close()
        if len(stalled) > 20:
            stalled.pop(0).close()
    return stalled


def probe_health(port, deadline):
    times = []
    for _ in paced(0.1, deadline):
        began = time.monotonic()
        with socket.create_connection((LOOPBACK, port)) as connection:
            connection.sendall(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
            assert connection.recv(1000).startswith(b"HTTP/1.1 200")
        times.append(1000 * (time.monotonic() - began))
    return times


def test_many_clients_for_a_long_time():
    seconds = float(os.environ.get("SINEW_SOAK_S", "20"))
    flags = "--history_steps=2", "--delay_ms=5", "--timeout_s=5"
    with (
        serving(ECHO_SERVER, *flags) as (port, process),
        ProcessPoolExecutor(1) as apart,  # The robots' threads would hold up the probe's clock.
        ThreadPoolExecutor(33) as pool,
    ):
        server = psutil.Process(process.pid)
        deadline = time.monotonic() + seconds
        health = apart.submit(probe_health, port, deadline)
        robots = [pool.submit(drive, port, robot, deadline) for robot in range(32)]
        troublemaker = pool.submit(misbehave, port, deadline)
        memory = [server.memory_info().rss / 1e6 for _ in paced(0.5, deadline)]
        health_ms = health.result()
        call_ms = [1000 * took for robot in robots for took in robot.result()]
        still_open = troublemaker.result()
        answered = metrics_of(port)
        time.sleep(7)
        assert metrics_of(port)["sinew_connections",] <= 28, "only the idle robots are left"
        for connection in still_open:
            connection.close()
        load = sum(server.cpu_times()[:2]) / seconds

    quarter = len(memory) // 4
    early, late = (statistics.median(memory[at * quarter : (at + 1) * quarter]) for at in (1, 3))
    for name, times in (("calls", call_ms), ("health checks", health_ms)):
        median, p99, most = np.percentile(times, [50, 99, 100])
        print(f"{len(times)} {name}: {median:.1f} ms, p99 {p99:.1f} ms, at most {most:.1f} ms")
    batch = answered["sinew_batch_size_sum",] / answered["sinew_batch_size_count",]
    print(
        f"Memory {early:.1f} MB, later {late:.1f} MB; batches of {batch:.1f}; {load:.0%} of a core"
    )
    assert len(call_ms) > 0.9 * 32 * 5 * seconds
    assert max(call_ms) < 1000, "a call waited for a stalled client"
    assert max(health_ms) < 50
    assert late < early + 5
