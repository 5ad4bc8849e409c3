import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from lightning_symnoise._datasets import open_image
from lightning_symnoise._embedding import cache_path, embed_images, embed_texts, loading
from lightning_symnoise._embedding.cache import cached
from lightning_symnoise._embedding.encoders import embed_captions
from tests.data.tiny_models import image_model, image_text_model, text_model

transformers = pytest.importorskip("transformers")


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(loading, "has_bfloat16", lambda _: False)


def test_a_text_is_its_mean_token_whatever_shares_its_batch(tmp_path):
    name = text_model(tmp_path / "model")
    texts = ["the cat purrs", "", "a dog barks here today", "dog " * 500]
    vectors = embed_texts(texts, name)
    tokens = transformers.AutoTokenizer.from_pretrained(name)(texts[0], return_tensors="pt")
    assert tokens["input_ids"].tolist() == [[2, 11, 5, 6, 3]]
    alone = transformers.AutoModel.from_pretrained(name)(**tokens).last_hidden_state[0].mean(0)
    assert np.allclose(vectors[0], alone.detach(), atol=1e-5)
    assert np.isnan(vectors).any(1).tolist() == [False, True, False, False]


def test_a_picture_is_its_class_token(tmp_path, capsys):
    name = image_model(tmp_path / "model")
    pixels = np.random.default_rng(0).integers(0, 256, (28, 28, 3), dtype=np.uint8)
    Image.fromarray(pixels).save("one.png")
    vectors = embed_images([Path("one.png"), Path("gone.png"), pixels.transpose(2, 0, 1)], name)
    inputs = torch.tensor((pixels / 255 - [0.4, 0.5, 0.6]) / [0.2, 0.3, 0.4]).float()
    network = transformers.AutoModel.from_pretrained(name)
    expected = network(inputs.permute(2, 0, 1)[None]).pooler_output.detach()
    assert np.allclose(vectors[[0, 2]], expected, atol=1e-5)
    assert np.isnan(vectors[1]).all()
    assert "gone.png" in capsys.readouterr().out


def test_images_and_captions_meet_as_in_the_models_own_logits(tmp_path):
    name, captions = image_text_model(tmp_path / "model"), ["a cat", "the dog barks"]
    pixels = np.random.default_rng(0).integers(0, 256, (4, 3, 28, 28), dtype=np.uint8)
    ours = embed_images(list(pixels), name), embed_captions(captions, name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokens = tokenizer(captions, padding="max_length", max_length=12, return_tensors="pt")
    network = transformers.AutoModel.from_pretrained(name)
    own = network(pixel_values=torch.tensor(pixels) / 127.5 - 1, **tokens)
    for vectors, expected in zip(ours, (own.image_embeds, own.text_embeds), strict=True):
        assert (torch.cosine_similarity(torch.tensor(vectors), expected) > 1 - 1e-5).all()


def test_bfloat16_gives_nearly_the_same_vectors(tmp_path, monkeypatch):
    name, texts = text_model(tmp_path / "model"), ["the cat purrs", "a dog barks here today"]
    exact = embed_texts(texts, name)
    cache_path().unlink()
    monkeypatch.setattr(loading, "has_bfloat16", lambda _: True)
    assert 0 < np.abs(embed_texts(texts, name) - exact).max() < 0.02


def test_the_cache_follows_the_weights_and_not_the_name(tmp_path, monkeypatch):
    name = text_model(tmp_path / "model")
    first = embed_texts(["a cat"], name)
    with monkeypatch.context() as patch:
        patch.setattr(transformers.BertModel, "forward", None)
        assert np.array_equal(embed_texts(["a cat"], name), first)
    text_model(tmp_path / "model", seed=1)
    assert not np.allclose(embed_texts(["a cat"], name), first)


def test_an_interrupted_embedding_goes_on_where_it_stopped():
    done, rows = [], list(range(100))

    def embed(batch, stop=1000):
        if len(done) >= stop:
            raise KeyboardInterrupt
        done.extend(batch)
        return np.array(batch, float)[:, None]

    with pytest.raises(KeyboardInterrupt):
        cached("model", list(map(str, rows)), rows, lambda batch: embed(batch, 64))
    assert cached("model", list(map(str, rows)), rows, embed)[:, 0].tolist() == rows
    assert done == rows


def test_what_cannot_work_says_why(tmp_path, monkeypatch):
    with pytest.raises(ValueError, match="not an encoder of text"):
        embed_texts(["a"], image_model(tmp_path / "pictures"))
    (tmp_path / "empty").mkdir()
    with pytest.raises(OSError, match="--model takes"):
        embed_texts(["a"], str(tmp_path / "empty"))
    cache_path().parent.mkdir(parents=True)
    cache_path().write_text("not a database" * 100)
    with pytest.raises(OSError, match="Delete it"):
        cached("model", ["a"], [0], np.ones)
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(ImportError, match=r"pip install '\.\[embed\]'"):
        embed_texts(["a"], "any")


def test_deep_and_transparent_pictures_keep_their_look():
    Image.fromarray(np.array([[0, 30_000, 60_000]], np.uint16)).save("deep.png")
    assert np.asarray(open_image(Path("deep.png")))[0, :, 0].tolist() == [0, 127, 255]
    Image.new("RGBA", (1, 1)).save("clear.png")
    assert open_image(Path("clear.png")).getpixel((0, 0)) == (255, 255, 255)


def test_a_processor_as_transformers_5_saves_it(tmp_path):
    name, picture = image_model(tmp_path / "model"), np.full((3, 28, 28), 90, np.uint8)
    expected, old = embed_images([picture], name), Path(name, "preprocessor_config.json")
    nested = {"image_processor": json.loads(old.read_text()), "processor_class": "CLIPProcessor"}
    old.with_name("processor_config.json").write_text(json.dumps(nested))
    old.unlink(), cache_path().unlink()
    assert np.array_equal(embed_images([picture], name), expected)


def test_a_timm_model_is_refused_by_name(tmp_path):
    config = {"architecture": "resnet18", "num_classes": 2, "pretrained_cfg": {"tag": "a1_in1k"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(ValueError, match=r"is a timm model.*dinov2"):
        embed_images([], str(tmp_path))
