"""URLs on the command line of `dehaze run`."""

import base64
from pathlib import Path

import pytest
from support.streams import HttpStreamServer, create_udp_url, write_indexed_video
from support.videos import decode_video

PASSWORD = "s3cret"


@pytest.fixture
def camera_url():
    credentials = f"admin:{PASSWORD}"
    authorization = f"Basic {base64.b64encode(credentials.encode()).decode()}"
    with HttpStreamServer(authorization=authorization) as server:
        yield server.url.replace("://", f"://{credentials}@")


def test_url_is_recorded_with_end_quality_and_log(run, camera_url):
    result = run(camera_url, "-o", "out.mkv", "--end", 0.6, "--quality", 50, "--log", "haze.csv")
    assert 1 <= len(decode_video("out.mkv").frames) <= 15
    recording, log = Path("out.mkv").read_bytes(), Path("haze.csv").read_text()
    assert b"crf=31.0" in recording
    assert "127.0.0.1" in log
    assert PASSWORD not in result.out + result.err + log + recording.decode("latin-1")


def test_url_is_scanned_without_output(run, camera_url):
    assert "Measured" in run("--overwrite", camera_url, "--end", 0.3, "--log", "haze.csv").out
    assert len(Path("haze.csv").read_text().splitlines()) == 2


def test_file_is_sent_to_url(run):
    write_indexed_video("in.mkv", 5)
    url = create_udp_url()
    assert f"frames to {url}" in run("in.mkv", f"--output={url}").out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("URL in.png -o out", "a single input"),
        ("URL -o out.mkv --start 5", "--start does not apply"),
        ("URL -o out.mkv --image /camera", "do not apply to live video"),
        ("URL", "give -o"),
        ("in.png -o URL", "only a video can be sent"),
        ("in.png -o out --log URL", "are not supported"),
        ("in.png -o out --quality=URL", "are not supported"),
        ("in.png --outptu URL", "are not supported"),
    ],
)
def test_invalid_request_is_rejected_without_the_password(run, hazy, arguments, message):
    url = create_udp_url().replace("udp://", f"rtsp://admin:{PASSWORD}@")
    result = run(*arguments.replace("URL", url).split(), fails=True)
    assert message in result.err
    assert PASSWORD not in result.out + result.err
