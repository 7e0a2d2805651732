"""Notes on the page, with the server there, gone and upgraded, in Chromium."""

import io
import shutil
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from playwright.sync_api import expect

import helpers
from browser import TOKEN, best_stoi, browser, context_options, says, visit
from helpers import GOLDEN, free_port, intelligibility
from proxy import Proxy
from tonewire import codec
from tonewire.codec import files
from tonewire.codec.bitstream import twr
from tonewire.codec.files.formats.array_file import header_for
from tonewire.server.http import static
from transports import mounted

pytestmark = pytest.mark.xdist_group("chromium")
long = pytest.mark.long

UNMETERED = "navigator.connection.saveData = false;"
SOUND = """async () => {
    const wav = await blobs.findLast((blob) => blob.type === "audio/wav").arrayBuffer();
    const sound = await new OfflineAudioContext(1, 1, 16000).decodeAudioData(wav);
    return [...sound.getChannelData(0)];
}"""
KEEPS_BLOBS = """window.blobs = [];
    const create = URL.createObjectURL;
    URL.createObjectURL = (blob) => (blobs.push(blob), create(blob));"""
WATCHES_FOR_UPGRADE = "void (navigator.serviceWorker.oncontrollerchange = () => (isNew = true))"
LOADED = "performance.getEntriesByType('resource').map(({ name }) => name)"
STORED = """async () => {
    const stored = [];
    for (const name of await caches.keys()) {
        for (const key of await (await caches.open(name)).keys()) {
            stored.push(`${name} ${key.url} ${[...key.headers]}`);
        }
    }
    return stored;
}"""


def open_note(page, file, answer="The note is open.", picker="#note-file"):
    if isinstance(file, bytes):
        file = {"name": "<i>a.twr", "mimeType": "", "buffer": file}
    page.fill("#name", "")
    page.set_input_files(picker, file)
    says(page, answer)


def plays(page):
    page.wait_for_function("() => document.getElementById('note-sound').currentTime > 0")


def is_kept(page):
    expect(page.locator("#offline")).to_contain_text("plays notes offline")


def test_a_note_is_recorded_sized_and_saved_and_python_reads_it(visit, server, speech, tmp_path):
    page = visit(server)
    page.fill("#codebooks", "12")
    page.click("#record")
    says(page, "Recording: ")
    page.click("#clip")
    says(page, "You are recording a note. Finish it first.")
    page.wait_for_timeout(4000)
    page.click("#record")
    says(page, "The note is ready.")
    assert page.evaluate("tracks[0].readyState") == "ended"
    with page.expect_download() as saving:
        page.click("#save")
    saving.value.save_as(path := tmp_path / saving.value.suggested_filename)

    data = path.read_bytes()
    reader = twr.Reader(io.BytesIO(data).read)
    (block,) = reader
    assert (path.suffix, reader.version, reader.header.codebooks) == (".twr", 3, 12)
    assert len(data) - len(block.payload) <= 25
    assert page.inner_text("#note-size").endswith(f" s in {len(data):,} bytes")
    files.decode_file(path, tmp_path / "a.wav")
    heard = files.read_audio(tmp_path / "a.wav")[0]
    assert best_stoi(heard[8000:56000], np.tile(speech, (2, 1))) > 0.75


def test_a_note_plays_with_its_tags_as_text_and_a_bad_one_is_explained(visit, server, mini, speech):
    tags = (("title", "<b>Été</b>"), ("CHAPTER001", "00:00:01.500"), ("CHAPTER001NAME", "One"))
    header = replace(header_for(mini, 16), tags=tags)
    note = twr.short_file(header, mini.encode(speech[:48000]), 48000)
    page = visit(server, before=KEEPS_BLOBS)
    page.click("h1")  # without which nothing plays
    open_note(page, note, picker="#file")
    plays(page)
    assert intelligibility(speech[:48000], page.evaluate(SOUND)) > 0.9
    expect(page.locator("#tags bdi")).to_have_text(["title", "<b>Été</b>", "00:00:01", "One"])
    assert page.inner_text("#note-name") == "<i>a.twr"

    writer = twr.Writer(
        (endless := io.BytesIO()).write, replace(header, prior_fingerprint="1" * 16)
    )
    for _ in range(50):
        writer.block(twr.CodedBlock(1024, b"", restarts=True))
    writer.end(50 * 1024 * 1280 - 352)
    for file, complaint in [
        (note[:-9] + bytes(9), "The file is damaged: its sound fails its checksum."),
        (note[:99], "The file is damaged: it stops too soon."),
        (b"", "The file is empty."),
        (b"RIFF....WAVE", "The file is not a .twr file."),
        (GOLDEN / "v2-mimi.twr", "made with the model kyutai/mimi"),
        (endless.getvalue(), "up to an hour"),
    ]:
        open_note(page, file, complaint)
    expect(page.locator("#note-size")).to_have_text(f"3.0 s in {len(note)} bytes")


@long
@pytest.mark.parametrize("serving", [helpers.serving, mounted], ids=["alone", "asgi"])
def test_a_page_that_was_only_opened_plays_notes_once_the_server_has_gone(visit, mini, serving):
    with serving(mini, max_streams=1) as server:
        page = visit(server, before=UNMETERED)
        is_kept(page)
    open_note(page, GOLDEN / "v1-mini-entropy.twr")
    page.context.new_cdp_session(page).send("Network.clearBrowserCache")
    page.reload()
    says(page, "The server is out of reach.")
    page.click("h1")
    open_note(page, GOLDEN / "v3-mini-recurrent.twr")
    plays(page)
    open_note(page, GOLDEN / "v2-mimi.twr", "made with the model kyutai/mimi")
    page.click("#record")
    says(page, "this browser has not kept what that needs")


@long
def test_who_has_recorded_once_records_without_the_server(visit, mini):
    def record():
        page.click("#record")
        says(page, "Recording: ")
        page.click("#stop")
        says(page, "The note is ready.")

    with helpers.serving(mini, max_streams=1) as server:
        page = visit(server, before=UNMETERED)
        record()
        is_kept(page)
    page.context.new_cdp_session(page).send("Network.clearBrowserCache")
    page.reload()
    record()


@long
def test_a_hung_server_is_as_good_as_gone(visit, server):
    with Proxy(server) as proxy:
        page = visit(proxy, before=UNMETERED)
        is_kept(page)
        proxy.stall(600)
        page.reload()
        open_note(page, GOLDEN / "v1-mini-entropy.twr")


@long
def test_an_upgrade_is_taken_at_once_and_whole(visit, mini, tmp_path, monkeypatch):
    def releases(page):
        return {url.split("/")[3] for url in page.evaluate(LOADED) if url.endswith(".js")}

    port = free_port()
    with helpers.serving(mini, port=port, max_streams=1) as server:
        page = visit(server, before=UNMETERED)
        is_kept(page)
        old = releases(page)
        left_open = visit(server)
    shutil.copytree(static._PAGE_FOLDER, folder := tmp_path / "page")
    with (folder / "status.js").open("a") as module:
        module.write("document.title = 'Upgraded';")
    monkeypatch.setattr(static, "_PAGE_FOLDER", folder)
    monkeypatch.setattr(static, "_files", cache(static._files.__wrapped__))
    with helpers.serving(mini, port=port, max_streams=1):
        left_open.evaluate(WATCHES_FOR_UPGRADE)
        page.reload()
        assert page.title() == "Upgraded"
        new = releases(page)
        assert len(old) == len(new) == 1
        assert old != new
        left_open.wait_for_function("() => window.isNew")
        open_note(left_open, GOLDEN / "v1-mini.twr")
        assert releases(left_open) == old
    page.reload()
    assert page.title() == "Upgraded"


@long
def test_a_download_waits_to_be_asked_for_and_no_token_is_stored(visit, small_mimi):
    model = codec.load(small_mimi, threads=1)
    note = twr.short_file(header_for(model, 2), np.ones((9, 2), int), 9 * model.frame_samples)
    with helpers.serving(model, token=TOKEN, max_streams=1) as server:
        page = visit(server)
        open_note(page, note, "This server needs a token.")
        page.fill("#token", TOKEN)
        page.reload()
        expect(page.locator("#keep")).to_contain_text("MB")
        assert not any("/programs/" in url for url in page.evaluate(LOADED))
        page.click("#keep")
        is_kept(page)
        open_note(page, note)
        stored = page.evaluate(STORED)
        assert any("model.json" in entry for entry in stored)
        assert not any(TOKEN in entry for entry in stored)

        stranger = visit(server)
        helpers.wait_until(lambda: "model.json" not in str(stranger.evaluate(STORED)))
        open_note(stranger, note, "This server needs a token.")


@long
def test_a_note_opens_over_plain_http_from_elsewhere(visit, mini):
    with helpers.serving(mini, token=TOKEN, max_streams=1) as server:
        open_note(visit(server, host="remote.test"), GOLDEN / "v1-mini-entropy.twr")
