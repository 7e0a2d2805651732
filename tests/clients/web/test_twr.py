"""`.twr` files in the JavaScript library, against Python's bytes."""

import io
from dataclasses import replace

import numpy as np
import pytest

from browser import http_url, run_in_node
from helpers import GOLDEN, intelligibility, serving
from tonewire import codec
from tonewire.codec import files
from tonewire.codec.bitstream import twr, twr_header
from tonewire.codec.engine.prior import prior_program
from tonewire.codec.files.formats.array_file import header_for, samples_in
from tonewire.codec.files.formats.twr_blocks import read_blocks, write_blocks
from tonewire.codec.prior.loading import find_bundled
from tonewire.codec.wire.packets import wire_code_bits

pytestmark = pytest.mark.xdist_group("node")

TAGS = (("title", "\ufeffÉté 🎵"), ("artist", ""))
REFUSAL = "const refusal = (attempt) => { try { attempt(); } catch (error) { return error; } };"


def in_blocks(header, codes, samples, prior=None):
    writer = twr.Writer((file := io.BytesIO()).write, header)
    write_blocks(writer, [codes], prior, live=False)
    writer.end(samples)
    return file.getvalue()


def prior_of(header):
    golden = map(codec.load_prior, GOLDEN.glob("v*-prior.safetensors"))
    priors = (find_bundled(header.fingerprint, header.prior_fingerprint), *golden)
    return next((p for p in priors if p and p.fingerprint == header.prior_fingerprint), None)


@pytest.mark.parametrize("path", sorted(GOLDEN.glob("*.twr")), ids=lambda path: path.stem)
def test_a_golden_file_gives_pythons_codes_and_is_written_again_to_the_byte(path, tmp_path):
    data = path.read_bytes()
    reader = twr.Reader(io.BytesIO(data).read)
    header, parts = reader.header, None
    if prior := prior_of(header):
        (tmp_path / "prior").write_bytes(prior_program(prior.checkpoint))
        parts = {
            "fingerprint": prior.fingerprint,
            "modelFingerprint": header.fingerprint,
            "codebooks": prior.codebooks,
            "codeBits": wire_code_bits(prior.config.codebook_size),
        }
    expected = [code for block in read_blocks(reader, lambda: prior) for code in block.flat]
    file, codes, repacked, recoded = run_in_node(
        """
        const { packContainer, unpackContainer } = await import("./clients/web/twr/container.js");
        const wasm = await WebAssembly.instantiate(readFileSync("clients/web/prior.wasm"));
        const prior = parts && new Prior(wasm.instance, { ...parts, program: readFileSync(path) });
        const file = readTwr(Uint8Array.from(bytes)), codes = file.codes(prior);
        const model = { ...file.model, codebooks: 32, codebookSize: 2 ** file.model.codeBits };
        const recoded = writeTwr({ ...file, model, codes }, { prior, short: false });
        return [file, codes, packContainer(unpackContainer(Uint8Array.from(bytes))), recoded];
        """,
        bytes=list(data),
        parts=parts,
        path=str(tmp_path / "prior"),
    )
    assert codes == expected
    assert (file["model"]["name"], file["samples"]) == (header.model, reader.samples)
    assert bytes(repacked) == data
    header = replace(header, prior_fingerprint=prior and prior.fingerprint)
    codes = np.array(codes, np.int64).reshape(-1, header.codebooks)
    assert bytes(recoded) == in_blocks(header, codes, reader.samples, prior)


@pytest.mark.parametrize("name", [None, "default", "recurrent"])
def test_a_note_has_pythons_bytes_with_each_prior_that_the_server_gives(server, mini, speech, name):
    prior = {None: None, "default": mini.prior, "recurrent": codec.load_prior("recurrent")}[name]
    header = replace(header_for(mini, 8), prior_fingerprint=prior and prior.fingerprint, tags=TAGS)
    said = mini.encode(speech[:48000], codebooks=8)
    noise = np.random.default_rng(0).integers(0, 1024, (1025, 1))
    spoken, plain, empty, too_long = run_in_node(
        """
        const { model } = await describeModel(url);
        const prior = await loadPrior(url, isDefault ? {} : { fingerprint });
        return [
            { codes: said, codebooks: 8, samples: 48000 },
            { codes: noise.slice(1), codebooks: 1, samples: 1024 * 1280 - 352 },
            { codes: [], codebooks: 8, samples: 0 },
            { codes: noise, codebooks: 1, samples: 1025 * 1280 - 352 },
        ].map((recording) => {
            const bytes = writeTwr({ model, tags, ...recording }, { prior }), file = readTwr(bytes);
            const isSame = `${[file.tags, file.codes(prior)]}` === `${[tags, recording.codes]}`;
            return isSame && bytes;
        });
        """,
        url=http_url(server),
        isDefault=name == "default",
        fingerprint=header.prior_fingerprint,
        tags=TAGS,
        said=said,
        noise=noise,
    )
    block = said
    if prior:
        block = twr.CodedBlock(len(said), codec.EntropyCoder(prior).encode(said), restarts=True)
    assert bytes(spoken) == twr.short_file(header, block, 48000)
    assert bytes(empty) == twr.short_file(header, said[:0], 0)
    header = replace(header, codebooks=1)
    assert bytes(plain) == twr.short_file(header, noise[1:], samples_in(mini, 1024))
    assert bytes(too_long) == in_blocks(header, noise, samples_in(mini, 1025), prior)


def test_speech_goes_through_a_note_both_ways(server, speech, tmp_path):
    written, heard = run_in_node(
        """
        const codec = await loadCodec(url), encoder = codec.encoder();
        const codes = [...encoder.push(Float32Array.from(clip)), ...encoder.flush()];
        const recording = { model: codec.model, codes, codebooks: 16, samples: clip.length };
        const file = readTwr(readFileSync(golden));
        const pieces = file.decode(codec, await loadPrior(url, { fingerprint: file.prior }));
        const heard = [...pieces].flatMap((samples) => [...samples]);
        return [writeTwr(recording, { prior: await loadPrior(url) }), heard];
        """,
        url=http_url(server),
        clip=speech[:48000],
        golden=str(GOLDEN / "v3-mini-recurrent.twr"),
    )
    (tmp_path / "ours.twr").write_bytes(bytes(written))
    files.decode_file(tmp_path / "ours.twr", tmp_path / "ours.wav")
    assert intelligibility(speech[:48000], files.read_audio(tmp_path / "ours.wav")[0]) > 0.92
    files.decode_file(GOLDEN / "v3-mini-recurrent.twr", tmp_path / "golden.wav")
    reference = files.read_audio(tmp_path / "golden.wav")[0]
    assert len(heard) == len(reference)
    assert intelligibility(reference, heard) > 0.95  # rounding moves the vocoder's phase


def test_a_model_of_ones_own_is_named_in_its_files_and_needs_no_prior(small_mimi):
    model = codec.load(small_mimi, threads=1)
    with serving(model, max_streams=1) as server:
        written = run_in_node(
            """
            const { model } = await describeModel(url), prior = await loadPrior(url);
            return writeTwr({ model, codes: [5, 6], codebooks: 2, samples: 100 }, { prior });
            """,
            url=http_url(server),
        )
    assert bytes(written) == twr.short_file(header_for(model, 2), np.array([[5, 6]]), 100)


def test_every_cut_flipped_bit_and_splice_is_refused():
    names = ("v1-three-blocks", "v2-three-blocks", "v3-blocks", "v3-short")
    header = twr.Header("a", "01" * 8, 1, 16000, 1, 16000, 1280, 0, "02" * 8, 11)
    one, other = (in_blocks(header, np.full((126, 1), code), 126 * 1280) for code in (1, 2))
    orphan = io.BytesIO()
    writer = twr.Writer(orphan.write, header)
    writer.block(twr.CodedBlock(1, b"", restarts=False))
    writer.end(1280)
    forged = [
        one[:-27] + other[-27:],
        orphan.getvalue(),
        in_blocks(header, np.ones((2, 1), int), 1 << 60),
        in_blocks(replace(header, sample_rate=5), np.ones((0, 1), int), 0),
        twr.short_file(header, twr.CodedBlock(1025, b"", restarts=True), 1025 * 1280),
        twr_header.sealed(b"\x89TWR\3\1\x09"),
    ]
    codes = run_in_node(
        f"""
        {REFUSAL}
        const damaged = good.flatMap((bytes) => [
            [...bytes, 0],
            ...bytes.map((_, size) => bytes.slice(0, size)),
            ...bytes.flatMap((byte, at) => [1, 16, 128].map((bit) => bytes.with(at, byte ^ bit))),
        ]);
        const codes = [...damaged, ...forged].map((bytes) => refusal(() => readTwr(bytes))?.code);
        return [...new Set(codes)];
        """,
        good=[list((GOLDEN / f"{name}.twr").read_bytes()) for name in names],
        forged=list(map(list, forged)),
    )
    assert codes == ["bad_file"]


def test_the_wrong_model_prior_or_length_is_named(server):
    messages = run_in_node(
        f"""
        {REFUSAL}
        const {{ model }} = await describeModel(url);
        const open = (name) => readTwr(readFileSync(`tests/golden/${{name}}.twr`));
        const recording = {{ model, codes: [1], codebooks: 1, samples: 100 }};
        return [
            refusal(() => open("v2-mimi").checkModel(model)),
            refusal(() => open("v1-mini-entropy").codes()),
            await loadPrior(url, {{ fingerprint: open("v1-file").prior }}).catch((error) => error),
            refusal(() => writeTwr({{ ...recording, samples: 1280 }})),
            refusal(() => writeTwr({{ ...recording, tags: {{ title: "a" }} }})),
        ].map(({{ code, message }}) => `${{code}}: ${{message}}`);
        """,
        url=http_url(server),
    )
    starts = [
        "wrong_model: The file was made with the model kyutai/mimi (d8f467282a30a757), but",
        "wrong_model: The file needs the prior d8ea649877b23165.",
        "wrong_model: The file needs the prior d9432244ba5fe5a0, which the server does not have.",
        "bad_codes: 1280 samples take 2 frames, not 1.",
        "bad_setting: tags must be",
    ]
    assert [m[: len(start)] for m, start in zip(messages, starts, strict=True)] == starts


def test_a_blob_is_not_taken_for_an_empty_file():
    message = run_in_node(f"{REFUSAL} return refusal(() => readTwr(new Blob(['TWR']))).message;")
    assert "arrayBuffer" in message
