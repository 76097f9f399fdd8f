"""Recognising, validating and redacting locations."""

import traceback
from urllib.parse import unquote

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from dehaze.errors import DehazeError
from dehaze.io.video.live.locations import INPUT_SCHEMES, is_live_location, parse_url, redact_url

SEPARATORS = st.text("/?#@:;=&[] \\\né1", max_size=3)


@pytest.mark.parametrize(
    ("location", "expected"),
    [
        ("RTSP://camera/live", True),
        ("srt://camera:9000", True),
        ("udp://@:5000", True),
        ("/dev/video99", True),
        ("survey.mp4", False),
        ("12:30:00/survey.mp4", False),
        ("/dev/null", False),
    ],
)
def test_is_live_location(location, expected):
    assert is_live_location(location) is expected


@pytest.mark.parametrize(
    ("location", "expected"),
    [
        ("rtsp://camera:554/live", "rtsp://camera:554/live"),
        ("udp://@:5000", "udp://@:5000"),
        ("a@b=c.mp4", "a@b=c.mp4"),
        ("rtsp://admin:p@ss=/1@camera/live", "rtsp://***"),
        ("rtsp://admin:p@ss=1@camera/live", "rtsp://***@camera/live"),
        ("rtsp:/admin:secret@camera/live", "rtsp:/***@camera/live"),
        ("http://camera/video?token=secret", "http://camera/video?***"),
        ("rtsp://camera/user=admin_password=secret.sdp", "rtsp://camera/user=***"),
    ],
)
def test_redact_url(location, expected):
    assert redact_url(location) == expected


@settings(max_examples=300)
@given(SEPARATORS, SEPARATORS, st.sampled_from(["http://admin:{}@host/a", "rtsp://host/a?key={}"]))
@example("@", "/", "rtsp://admin:{}@host/a")
@example("", "", "rtsp://admin:{}")
def test_no_part_of_a_secret_is_in_a_name_or_an_error(first, second, template):
    location = template.format(f"SECRET{first}SECRET{second}SECRET")
    assert "SECRET" not in redact_url(location)
    try:
        url = parse_url(location, INPUT_SCHEMES)
    except DehazeError:
        assert "SECRET" not in traceback.format_exc()
    else:
        assert url.hostname == "host"


@pytest.mark.parametrize("password", ["p#ss", "p/ss?", "p@ss", "p ss", "p:ss", "pä[ss]", "100%"])
def test_reserved_characters_in_a_password_are_encoded(password):
    url = parse_url(f"rtsp://admin:{password}@camera:554/live?channel=1", INPUT_SCHEMES)
    assert (url.hostname, url.port, url.query) == ("camera", 554, "channel=1")
    assert unquote(url.password) == password


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ("file:///survey.mp4", "not a supported URL"),
        ("rtsp://admin:12/34@camera/live", "ambiguous"),
        ("udp://127.0.0.1", "no valid host and port"),
        ("rtsp://camera:99999/live", "no valid host and port"),
        ("rtsp:///live", "no valid host and port"),
    ],
)
def test_an_invalid_url_is_rejected(location, message):
    with pytest.raises(DehazeError, match=message):
        parse_url(location, INPUT_SCHEMES)
