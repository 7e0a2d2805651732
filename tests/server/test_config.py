"""A mistyped setting stops the server as it starts, with a message that names the cause."""

import asyncio

import pytest
import uvicorn
from uvicorn.lifespan.on import LifespanOn

import helpers
from tonewire.codec import InputError, TonewireError
from tonewire.server import ServerConfig, asgi

SPEECH = {"completions": "http://127.0.0.1:1/v1", "dialect": "orpheus"}


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"origins": "https://app.example"}, "not one string"),
        (SPEECH | {"completions": "http://127.0.0.1:PORT/v1"}, "must look like"),
        (SPEECH | {"completions": "http://127.0.0.1:80800/v1"}, "must look like"),
        (SPEECH | {"completions": "http://:8080/v1"}, "must look like"),
        (SPEECH | {"completions_key": "secret\n"}, "key may hold only"),
        (SPEECH | {"completions_key": "secret "}, "key may hold only"),
        (SPEECH | {"completions_key": "“secret”"}, "key may hold only"),
    ],
)
def test_a_setting_that_could_never_work_is_refused(settings, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        ServerConfig(**settings)
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize("url", ["https://u:p@llm.example/a/v1/", "http://[::1]:8080/v1"])
def test_other_addresses_of_a_completions_server_are_taken(url):
    assert ServerConfig(completions=url, dialect="orpheus").completions == url


@pytest.mark.parametrize("name", ["host", "udp_host"])
def test_a_host_with_an_empty_label_is_named(mini, name):
    with (
        pytest.raises(TonewireError, match=r"127\.0\.\.1:\d+: that is not a host name"),
        helpers.serving(mini, max_streams=1, allow_no_token=True, **{name: "127.0..1"}),
    ):
        pass


def test_a_whole_asgi_app_that_cannot_start_stops_its_web_server(mini, caplog):
    async def start():
        lifespan = LifespanOn(uvicorn.Config(asgi(mini, ServerConfig(**SPEECH)), log_config=None))
        await lifespan.startup()
        return lifespan.should_exit

    assert asyncio.run(start())
    assert "not those of mini" in caplog.text
