import json

from roadlake.streams.progress import Position, Progress, Source


def test_a_bookmark_of_the_first_release_is_read_whole():
    at = {"next_offset": 7, "seen_end": 3, "checkpoints": [[6, "ab"]]}
    bookmark = {"source": "kafka:t:2", "identity": "c i", "partitions": {"1": at}}

    assert Progress.from_bookmark(bookmark, "t") == Progress(
        Source("kafka:t:2", "t", "c i"), {1: Position(7, seen_end=3, checkpoints=[(6, "ab")])}
    )


def test_a_bookmark_keeps_its_stored_form():
    progress = Progress(Source("kafka:t:1", "t", "c i"), {0: Position(9, 2, 5, 4, [(8, "cd")])})

    stored = json.loads(json.dumps(progress.bookmark()))

    at = {"next_offset": 9, "first_offset": 2, "seen_end": 5, "leader_epoch": 4}
    partitions = {"0": at | {"checkpoints": [[8, "cd"]]}}
    assert stored == {"source": "kafka:t:1", "identity": "c i", "partitions": partitions}
    assert Progress.from_bookmark(stored, "t") == progress
