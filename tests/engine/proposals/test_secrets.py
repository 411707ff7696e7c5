import dataclasses

import pytest

from pausepoint.engine.checkpoint.secrets import looks_secret, redacted, stored_metadata

SECRET = "hunter2XYZhunter2XYZ"


@pytest.mark.parametrize(
    "name, value",
    [
        *((name, SECRET) for name in ("dsn", "db_pass", "dbPwd", "Cookie", "OPENAI_API_KEY")),
        ("db", f"host=h user=u password={SECRET}"),
        ("endpoint", f"https://h.example/v1?api_key={SECRET}"),
        ("header", f"Bearer {SECRET}"),
        ("remote", f"https://{SECRET}@git.example/a"),
        ("provider", f"sk-{SECRET}"),
        ("provider", f"ghp_{SECRET}"),
    ],
)
def test_a_credential_is_known_by_its_name_or_its_shape(name, value):
    for part in ("configurable", "metadata"):
        config = {"configurable": {}, "metadata": {}, part: {name: value, "user": "ann"}}
        assert stored_metadata(config) == {"user": "ann"}
        assert SECRET not in redacted(f"Refused {value!r}", config)


@pytest.mark.parametrize(
    "name, value",
    [
        ("max_tokens", 5), ("author", "Ann"), ("keywords", "tides"), ("passenger", "Sam"),
        ("model", "openai:gpt-5"), ("to", "ann@example.com"), ("url", "https://h.example/a?page=2"),
        ("task", "risk-assessment-for-the-quarter"), ("shipping", "by sea"),
    ],
)  # fmt: skip
def test_an_ordinary_setting_is_not_taken_for_one(name, value):
    assert not looks_secret(name, value)


def test_a_failure_keeps_its_words_and_loses_the_context():
    @dataclasses.dataclass(slots=True)
    class Context:
        account: dict

    text = redacted(f"401 for {SECRET}", {"configurable": {}}, Context({"login": SECRET}))
    assert text == "401 for **********"
