"""`sinew dataset edit` gives what `lerobot-edit-dataset` gives, from the same command line."""

import hashlib
import json
import shutil

import av
import draccus
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from lerobot.configs.video import RGBEncoderConfig
from lerobot.datasets import language
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from lerobot.scripts import lerobot_edit_dataset

from test_datasets import SAMPLES, export, sample_root, sinew, some_frames, tasks_of

VIDEO = "observation.images.top"
DEPTH = "observation.images.depth"
LENGTHS = [7, 12, 5, 9, 6]
# LeRobot leaves GR00T's two annotations pointing at the old list of tasks.
ANNOTATIONS = {"annotation.human.action.task_description", "annotation.human.validity"}
TASK_NUMBERS = {"task_index", *ANNOTATIONS}
RENUMBERED = {"index", "episode_index", *TASK_NUMBERS}


def lerobot_edit(*flags):
    config = draccus.parse(lerobot_edit_dataset.EditDatasetConfig, args=list(map(str, flags)))
    getattr(lerobot_edit_dataset, f"handle_{config.operation.type}")(config)


def load(root):
    """The default backend misses frames in HEVC, in LeRobot's own recordings too."""
    backend = "pyav" if '"hevc"' in (root / "meta/info.json").read_text() else None
    return LeRobotDataset("local/a", root=root, video_backend=backend)


def table_of(root, folder="data"):
    tables = map(pq.read_table, sorted((root / folder).glob("*/*.parquet")))
    return pa.concat_tables(tables, promote_options="default")


def digest(root):
    files = sorted(path for path in root.rglob("*") if path.is_file())
    return [(path, hashlib.sha256(path.read_bytes()).digest()) for path in files]


def record(root, codec, *, with_depth=False):
    camera = {"dtype": "video", "shape": (64, 96, 3), "names": ["height", "width", "channels"]}
    features = {
        VIDEO: camera,
        "observation.images.png": {**camera, "dtype": "image"},
        "action": {"dtype": "float32", "shape": (2,), "names": ["a", "b"]},
        "note": {"dtype": "string", "shape": (1,), "names": None},
    }
    if with_depth:
        depth = {**camera, "shape": (64, 96, 1), "info": {"is_depth_map": True}}
        features[DEPTH] = depth
        features[f"{DEPTH}_picture"] = {**depth, "dtype": "image", "info": {"is_depth_map": True}}
    encoder = RGBEncoderConfig(vcodec=codec)
    dataset = LeRobotDataset.create("local/a", 30, features, root=root, rgb_encoder=encoder)
    random = np.random.default_rng(0)
    for episode, length in enumerate(LENGTHS):
        for row in range(length):
            coarse = 40 * episode + random.integers(5, 35, (8, 12, 3), dtype=np.uint8)
            picture = coarse.repeat(8, axis=0).repeat(8, axis=1)
            frame = {name: picture for name in features if "images" in name}
            frame |= {
                name: 10 * picture[..., :1].astype("uint16") for name in frame if DEPTH in name
            }
            frame["action"] = random.normal(episode, size=2).astype(np.float32)
            dataset.add_frame({**frame, "note": f"{episode}.{row}", "task": f"task {episode % 3}"})
        dataset.save_episode()
    dataset.finalize()
    return root


@pytest.fixture(scope="module", params=["libsvtav1", "h264", "hevc", *SAMPLES])
def source(request, tmp_path_factory):
    """A dataset for Sinew, and the same in a form that LeRobot opens."""
    root = tmp_path_factory.mktemp("source") / "v3"
    if request.param not in SAMPLES:
        return record(root, request.param), root
    sample = sample_root(request.param)
    if request.param == "pusht-png-v30":
        return sample, sample
    sinew("convert", sample, root)
    # This one stores made-up statistics of its camera, which an edit keeps and `convert` replaces.
    return (root if request.param == "studio-v30" else sample), root


def assert_same_frames(ours, theirs, original, frames):
    """Pictures are compared with the `frames` of the original, since LeRobot re-encodes."""
    assert len(ours) == len(theirs) == len(frames)
    for index in some_frames(len(ours)):
        mine, peer, before = ours[index], theirs[index], original[frames[index]]
        assert mine.keys() == peer.keys()
        for key in mine.keys() - TASK_NUMBERS:
            expected = before[key] if key in ours.meta.camera_keys else peer[key]
            assert np.array_equal(mine[key], expected), (key, index)
        for key in ours.meta.camera_keys:
            assert (mine[key] - peer[key]).abs().mean() < 0.03 * max(1, peer[key].max())


def assert_same_metadata(ours, theirs):
    assert ours.meta.features.keys() == theirs.meta.features.keys()
    for field in ("fps", "robot_type", "total_episodes", "total_frames"):
        assert getattr(ours.meta, field) == getattr(theirs.meta, field)
    for column in ("episode_index", "length", "dataset_from_index", "dataset_to_index"):
        assert ours.meta.episodes[column][:] == theirs.meta.episodes[column][:]
    assert ours.meta.episodes["tasks"][:] == theirs.meta.episodes["tasks"][:]
    # After a deletion LeRobot's order is a set's, and it drops the tasks of GR00T's annotations.
    assert set(ours.meta.tasks.index) >= set(theirs.meta.tasks.index)


def assert_right_statistics(ours, theirs):
    """LeRobot averages quantiles and keeps old indices' statistics, so those come from NumPy."""
    table = table_of(ours.root)
    episodes = table_of(ours.root, "meta/episodes").to_pylist()
    for key, stored in ours.meta.stats.items():
        for name in ("min", "max", "mean", "std", "count") * (key not in RENUMBERED):
            np.testing.assert_allclose(stored[name], theirs.meta.stats[key][name], 1e-4, 1e-5)
        if key in ours.meta.camera_keys:
            continue
        values = np.array(table[key].to_pylist(), dtype=float).reshape(len(table), -1)
        for name in ("q01", "q10", "q50", "q90", "q99"):
            share = int(name[1:]) / 100
            np.testing.assert_allclose(stored[name], np.quantile(values, share, axis=0), 0, 1e-9)
            for episode in episodes:
                own = values[episode["dataset_from_index"] : episode["dataset_to_index"]]
                expected = np.quantile(own, share, axis=0)
                np.testing.assert_allclose(episode[f"stats/{key}/{name}"], expected, 0, 1e-9)


def assert_same(ours, theirs, original, episodes):
    ours, theirs, original = load(ours), load(theirs), load(original)
    rows = [original.meta.episodes[episode] for episode in episodes]
    frames = [i for row in rows for i in range(row["dataset_from_index"], row["dataset_to_index"])]
    assert_same_frames(ours, theirs, original, frames)
    assert_same_metadata(ours, theirs)
    assert_right_statistics(ours, theirs)


def both(source, folder, *flags):
    """Binary columns are left out, since LeRobot reads no frame that has them."""
    features = json.loads((source[0] / "meta/info.json").read_text())["features"]
    binary = [name for name, feature in features.items() if feature["dtype"] == "binary"]
    before = digest(source[0])
    for run, root, name, own in (
        (
            lambda *words: sinew("edit", *words),
            source[0],
            "ours",
            [f"--remove={binary}"] * bool(binary),
        ),
        (lerobot_edit, source[1], "theirs", []),
    ):
        places = [f"--root={root}", "--repo_id=local/a", f"--new_root={folder / name}"]
        if "merge" in flags:
            places[:2] = [f"--operation.roots={[str(root)] * 2}", "--new_repo_id=local/b"]
        run(*places, *flags, *own)
    assert digest(source[0]) == before


def episode_count(source):
    return load(source[1]).meta.total_episodes


def test_delete_episodes(source, tmp_path, capfd):
    if (count := episode_count(source)) == 1:
        pytest.skip("it has one episode")
    deleted = [0, 3] if count > 3 else [0]
    operation = ["--operation.type", "delete_episodes", "--operation.episode_indices", deleted]
    both(source, tmp_path, *operation)
    assert "is re-encoded" not in capfd.readouterr().err
    kept = [episode for episode in range(count) if episode not in deleted]
    assert_same(tmp_path / "ours", tmp_path / "theirs", source[1], kept)
    for camera in tmp_path.glob("ours/videos/*"):
        packets = 0
        for path in camera.glob("*/*.mp4"):
            with av.open(path) as container:
                packets += container.streams.video[0].frames
        assert packets == len(load(tmp_path / "ours"))


def test_split(source, tmp_path):
    if (count := episode_count(source)) == 1:
        pytest.skip("it has one episode")
    both(source, tmp_path, "--operation.type", "split", '--operation.splits={"a": 0.5, "b": 0.5}')
    for name, episodes in (("a", range(count // 2)), ("b", range(count // 2, count))):
        assert_same(tmp_path / "ours" / name, tmp_path / "theirs" / name, source[1], episodes)


def test_merge(source, tmp_path):
    both(source, tmp_path, "--operation.type", "merge", "--operation.repo_ids", "['x/a', 'x/b']")
    episodes = 2 * list(range(episode_count(source)))
    assert_same(tmp_path / "ours", tmp_path / "theirs", source[1], episodes)
    assert tasks_of(tmp_path / "ours") == tasks_of(tmp_path / "theirs")


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    return record(tmp_path_factory.mktemp("recorded") / "set", "libsvtav1")


def test_remove_feature_and_modify_tasks(recorded, tmp_path):
    names = f"--operation.feature_names=['{VIDEO}', 'note']"
    both((recorded, recorded), tmp_path, "--operation.type=remove_feature", names)
    assert_same(tmp_path / "ours", tmp_path / "theirs", recorded, range(5))
    flags = ["--repo_id=local/a", f"--root={tmp_path / 'theirs'}", "--operation.type=modify_tasks"]
    flags += ["--operation.new_task=z", '--operation.episode_tasks={"4": "a"}']
    flags += ['--operation.task_replacements={"task 1": "m"}']
    sinew("edit", *flags, f"--new_root={tmp_path / 'retasked'}")
    lerobot_edit(*flags)
    assert_same(tmp_path / "retasked", tmp_path / "theirs", recorded, range(5))
    assert (
        table_of(tmp_path / "retasked")["task_index"] == table_of(tmp_path / "theirs")["task_index"]
    )


def test_lerobot_merges_our_output_with_its_own_recording(recorded, tmp_path):
    sinew("edit", recorded, tmp_path / "ours", "--delete=[1]")
    roots = f"--operation.roots={[str(tmp_path / 'ours'), str(recorded)]}"
    places = [roots, "--operation.repo_ids=['x/a', 'x/b']", f"--new_root={tmp_path / 'merged'}"]
    lerobot_edit("--operation.type=merge", "--new_repo_id=x/c", *places)
    assert torch.equal(load(tmp_path / "merged")[7][VIDEO], load(recorded)[19][VIDEO])


def pictures_in(path):
    with av.open(path) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


def encode_in_one_piece(path, codec, key_interval):
    pictures = pictures_in(path)
    with av.open(path, "w") as container:
        options = {"g": str(key_interval), "sc_threshold": "0", "x265-params": "scenecut=0"}
        stream = container.add_stream(codec, 30, options, width=96, height=64, pix_fmt="yuv420p")
        for picture in pictures:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, format="rgb24")))
        container.mux(stream.encode())


@pytest.mark.parametrize("key_interval", [2, 8])
@pytest.mark.parametrize("codec", ["libsvtav1", "h264", "hevc"])
def test_episodes_that_do_not_start_with_a_key_frame(codec, key_interval, tmp_path, capfd):
    """Their pictures' brightness tells them apart."""
    root = record(tmp_path / "recorded", codec)
    video = next(root.glob("videos/*/*/*.mp4"))
    encode_in_one_piece(video, codec, key_interval)
    sinew("edit", root, tmp_path / "ours", "--delete=[0,4]")
    assert "is re-encoded in episode" in capfd.readouterr().err
    for path in tmp_path.glob("ours/videos/*/*/*.mp4"):
        assert all(40 < picture.mean() < 160 for picture in pictures_in(path))
    errors = [
        np.abs((255 * frame[VIDEO]).round().permute(1, 2, 0).numpy() - picture).mean()
        for frame, picture in zip(load(tmp_path / "ours"), pictures_in(video)[7:33], strict=True)
    ]
    assert max(errors) < 3
    assert errors[13] == 0 or codec == "hevc"


def test_depth_cameras_are_copied(tmp_path):
    root = record(tmp_path / "recorded", "libsvtav1", with_depth=True)
    flags = ["--operation.type=delete_episodes", "--operation.episode_indices=[1]"]
    both((root, root), tmp_path, *flags)
    assert_same(tmp_path / "ours", tmp_path / "theirs", root, [0, 2, 3, 4])
    assert DEPTH in load(tmp_path / "ours").meta.stats


def add_columns(folder, **makers):
    for path in folder.glob("*/*.parquet"):
        table = pq.read_table(path)
        for name, (make, kind) in makers.items():
            table = table.append_column(name, pa.array(map(make, range(len(table))), kind))
        pq.write_table(table, path, row_group_size=10)


def test_language_annotations_and_columns_of_any_type_are_kept(recorded, tmp_path):
    root = shutil.copytree(recorded, tmp_path / "annotated")
    event = {"role": "user", "content": "stop", "style": "interjection", "camera": None}
    kind = pa.list_(
        pa.struct([(name, pa.string()) for name in event] + [("tool_calls", pa.list_(pa.string()))])
    )
    add_columns(root / "data", language_events=(lambda i: [event] * (i % 3), kind))
    odd = {
        "ragged": (
            lambda i: [[1.5] * (i % 3), None] if i % 4 else None,
            pa.list_(pa.list_(pa.float32())),
        ),
        "when": (lambda i: 1000 * i, pa.timestamp("ms")),
        "pairs": (lambda i: [("k", i)], pa.map_(pa.string(), pa.int16())),
        "digest": (lambda i: bytes([i] * 4), pa.binary(4)),
        "passed": (lambda i: [True, False, None][i % 3], pa.bool_()),
        "nothing": (lambda _: None, pa.null()),
    }
    info = json.loads((root / "meta/info.json").read_text())
    info["features"]["language_events"] = language.language_feature_info()["language_events"]
    (root / "meta/info.json").write_text(json.dumps(info))
    sinew("edit", root, tmp_path / "ours", "--delete=[0,3]")
    assert load(tmp_path / "ours")[1]["language_events"] == load(root)[8]["language_events"] != []

    for folder in ("data", "meta/episodes"):
        add_columns(root / folder, **odd)
    sinew("edit", root, tmp_path / "odd", "--delete=[0,4]")
    for folder, rows in (("data", slice(7, 33)), ("meta/episodes", slice(1, 4))):
        expected = table_of(root, folder).select(odd).to_pylist()[rows]
        assert table_of(tmp_path / "odd", folder).select(odd).to_pylist() == expected


def test_a_real_samples_pickles_and_episode_notes_are_kept(tmp_path):
    root = sample_root("franka-sim-v21-cut")
    sinew("edit", root, tmp_path / "ours", "--delete=[0]")
    before = pq.read_table(root / "data/chunk-000/episode_000001.parquet")
    binary = [field.name for field in before.schema if field.type == pa.binary()]
    assert len(binary) == 21
    assert table_of(tmp_path / "ours").select(binary).equals(before.select(binary))
    line = json.loads((root / "meta/episodes.jsonl").read_text().splitlines()[1])
    assert json.loads(load(tmp_path / "ours").meta.episodes[0]["task_data"]) == line["task_data"]


def test_gr00ts_annotations_name_the_same_tasks_afterwards(tmp_path):
    root = sample_root("gr1-sim-v20")
    sinew("edit", root, tmp_path / "ours", "--delete=[0,1]")
    before, after = table_of(root), table_of(tmp_path / "ours")
    for column in ANNOTATIONS:
        old, new = tasks_of(root), tasks_of(tmp_path / "ours")
        expected = [old[index] for index in before[column].to_pylist()[-len(after) :]]
        assert [new[index] for index in after[column].to_pylist()] == expected


def test_rlds_splits_into_datasets_for_lerobot(tmp_path):
    root = sample_root("bridge-rlds/bridge_dataset/1.0.0")
    sinew("edit", root, tmp_path / "out", '--split={"train": 0.8, "val": 0.2}')
    tensors, tasks = export(root, [200], tmp_path)
    first = load(tmp_path / "out/val")[0]
    assert first["task"] == tasks[0]
    np.testing.assert_array_equal(first["action"], tensors["action"][0])
