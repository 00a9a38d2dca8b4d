"""`sinew sync` beside the AWS CLI and rclone, on a real server."""

import json
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from network import wait_until
from s3_server import Relay, s3_server

SINEW = os.environ["SINEW"]
MEGABYTE = 10**6


@pytest.fixture
def server(tmp_path):
    with s3_server(tmp_path / "server") as started:
        yield started


@pytest.fixture
def source(tmp_path):
    sizes = {
        "empty": 0,
        "a b+c%20d": 10,
        "数据/抓取 &<1>.bin": 6 * MEGABYTE,
        "large": 70 * MEGABYTE,
    }
    sizes |= {f"many/{number}": 100 for number in range(1050)}
    for name, size in sizes.items():
        path = tmp_path / "source" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(random.Random(name).randbytes(size))
    return tmp_path / "source"


def contents(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    return {path.relative_to(folder): hash(path.read_bytes()) for path in files}


def start_sync(server, *words, **variables):
    command = [SINEW, "sync", *map(str, words)]
    environment = server.variables | variables
    return subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True)


def sync(server, *words, status=0, **variables):
    process = start_sync(server, *words, **variables)
    log = process.communicate()[1]
    assert process.returncode == status, log
    return log


def test_other_clients_read_back_identical_bytes(server, source, tmp_path):
    sync(server, source, server.url("ours"))
    server.aws("s3", "sync", "--quiet", server.url("ours"), tmp_path / "aws")
    server.rclone("copy", f"s3:{server.bucket}/ours", tmp_path / "rclone")
    assert len(contents(source)) == 1054
    assert contents(tmp_path / "aws") == contents(tmp_path / "rclone") == contents(source)


def test_their_uploads_are_read_once(server, source, tmp_path):
    server.aws("s3", "sync", "--quiet", source, server.url("aws"))
    server.rclone("copy", source, f"s3:{server.bucket}/rclone")
    for name in ("aws", "rclone"):
        sync(server, server.url(name), tmp_path / name)
        assert contents(tmp_path / name) == contents(source)
        assert "Copied 0 files" in sync(server, server.url(name), tmp_path / name)


def test_transfers_outlast_a_minute_without_the_server(server, source, tmp_path):
    sync(server, source, server.url("first"))
    ways = [(source, server.url("second")), (server.url("first"), tmp_path / "copy")]
    running = []
    for way in ways:
        relay = Relay(server.port)
        running.append((relay, start_sync(server, *way, AWS_ENDPOINT_URL=relay.endpoint)))
        assert wait_until(lambda relay=relay: relay.bytes_passed > 10 * MEGABYTE)
        relay.go_away()
    time.sleep(60)
    for relay, _ in running:
        relay.come_back()
    for relay, process in running:
        log = process.communicate()[1]
        relay.go_away()
        assert process.returncode == 0, log
        assert "Trying again" in log
    server.rclone("copy", f"s3:{server.bucket}/second", tmp_path / "second")
    assert contents(tmp_path / "copy") == contents(tmp_path / "second") == contents(source)


def test_a_killed_download_goes_on_and_a_stopped_upload_leaves_no_parts(server, source, tmp_path):
    relay = Relay(server.port)
    flags = [f"--remote.endpoint={relay.endpoint}", "--remote.connections=1"]
    url = server.url("large")

    def end_half_way(number, *way):
        relay.bytes_passed = 0
        process = start_sync(server, *way, *flags)
        while relay.bytes_passed < 36 * MEGABYTE and process.poll() is None:
            time.sleep(0.001)
        process.send_signal(number)
        process.communicate()
        return process.returncode

    def unfinished():
        listed = ["list-multipart-uploads", "--bucket", server.bucket, "--prefix", "large"]
        return len(json.loads(server.aws("s3api", *listed) or "{}").get("Uploads", []))

    assert end_half_way(signal.SIGTERM, source / "large", url) == 1
    assert unfinished() == 0
    assert end_half_way(signal.SIGKILL, source / "large", url) == -signal.SIGKILL
    assert unfinished() == 1
    sync(server, source / "large", url)
    assert unfinished() == 0

    assert end_half_way(signal.SIGKILL, url, tmp_path / "out/large") == -signal.SIGKILL
    relay.bytes_passed = 0
    sync(server, url, tmp_path / "out/large", *flags)
    relay.go_away()
    assert relay.bytes_passed < 55 * MEGABYTE
    assert contents(tmp_path / "out") == {Path("large"): hash((source / "large").read_bytes())}


def test_temporary_credentials_and_a_profile_are_used(server, tmp_path):
    role = ["--role-arn=arn:minio:iam:::role/any", "--role-session-name=test"]
    keys = json.loads(server.aws("sts", "assume-role", *role))["Credentials"]
    Path(server.variables["AWS_CONFIG_FILE"]).write_text(
        f"[profile brief]\naws_access_key_id = {keys['AccessKeyId']}\n"
        f"aws_secret_access_key = {keys['SecretAccessKey']}\n"
        f"aws_session_token = {keys['SessionToken']}\nendpoint_url = {server.endpoint}\n"
    )
    sync(server, __file__, server.url("a"), "--remote.profile=brief", AWS_SECRET_ACCESS_KEY="no")
    without_token = {
        "AWS_ACCESS_KEY_ID": keys["AccessKeyId"],
        "AWS_SECRET_ACCESS_KEY": keys["SecretAccessKey"],
    }
    log = sync(server, server.url("a"), tmp_path / "a", status=1, **without_token)
    assert "credentials from AWS_ACCESS_KEY_ID are wrong" in log
    token = {"AWS_SESSION_TOKEN": keys["SessionToken"]}
    sync(server, server.url("a"), tmp_path / "a", **without_token, **token)
    assert (tmp_path / "a").read_text() == Path(__file__).read_text()


def test_a_private_certificate_needs_to_be_named(tmp_path):
    certs = tmp_path / "certs"
    certs.mkdir()
    words = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    files = ["-keyout", certs / "private.key", "-out", certs / "public.crt"]
    openssl = Path(sys.executable).with_name("openssl")
    subprocess.run([openssl, *words.split(), *files], check=True, capture_output=True)
    with s3_server(tmp_path) as server:
        way = [__file__, server.url("a")]
        assert "is not trusted" in sync(server, *way, status=1)
        assert "Copied 1 file " in sync(server, *way, f"--remote.ca_bundle={certs / 'public.crt'}")
        sync(server, *way, AWS_CA_BUNDLE=str(certs / "public.crt"))
        sync(server, *way, S3_VERIFY_SSL="0")
