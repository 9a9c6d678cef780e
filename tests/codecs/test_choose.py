import subprocess
import sys
from pathlib import Path

import pytest
from pydantic import ValidationError

from roadlake.codecs.choose import codec_fingerprint
from roadlake.settings.codecs import CodecSettings, RegistrySettings


def test_fingerprints_hold_across_releases_and_ignore_other_settings():
    class Layer(CodecSettings):
        topic: str

    assert codec_fingerprint(Layer(topic="a"), Path()) == "948c2bbd628bb422"
    assert codec_fingerprint(CodecSettings(fields={"lon": "x"}), Path()) == "0004f852192f6ec3"


def test_a_fingerprint_follows_the_content_of_files_not_their_names(tmp_path):
    def fingerprint(name, content, **settings):
        (tmp_path / name).write_bytes(content)
        return codec_fingerprint(CodecSettings(**settings), tmp_path)

    first = fingerprint("a", b'"int"\n', codec="avro", schema_file="a")
    assert first == fingerprint("b", b'"int"\r\n', codec="avro", schema_file="b")
    assert first != fingerprint("a", b'"long"\n', codec="avro", schema_file="a")
    own = {"codec": "python:mine:read"}
    assert fingerprint("mine.py", b"read = int", **own) != fingerprint("mine.py", b"", **own)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"codec": "tracar"}, "did you mean 'traccar'"),
        ({"codec": "protobuf"}, "needs `schema_file` and `message`"),
        ({"codec": "python:mine"}, "python:module:function"),
        ({"codec": "json", "fields": {"lon": "x"}}, "both `lon` and `lat`"),
        ({"fields": {"timezone": "Mars"}}, "unknown time zone"),
        ({"fields": {"lon": "a..b"}}, "not a path"),
        ({"fields": {"extra": {"lon": "x"}}}, "a column already"),
        ({"fields": {"extra": {"_value": "x"}}}, "cannot name a column"),
    ],
)
def test_a_wrong_setting_names_its_remedy(settings, message):
    with pytest.raises(ValidationError, match=message):
        CodecSettings(**settings)


def test_registry_credentials_are_never_shown():
    assert "hunter2" not in repr(RegistrySettings(url="http://127.0.0.1", password="hunter2"))
    with pytest.raises(ValidationError) as error:
        RegistrySettings(url="http://me:hunter2@127.0.0.1")
    assert "hunter2" not in str(error.value)


def test_fingerprints_need_no_heavy_library():
    code = "import sys, roadlake.codecs.choose; assert not {'pyarrow', 'numpy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
