"""A tiny vision-language model of a real architecture, with random weights."""

import json
from pathlib import Path

import torch

SIDE = 16
SPECIAL = ["<s>", "<fake_token_around_image>", "<global-img>", "<image>", "<end_of_utterance>"]
WORDS = "? : User Assistant Does this image show a Yes No red green blue"


def save(folder, kind="idefics3", seed=0):
    import tokenizers
    import transformers

    vocabulary = {word: n for n, word in enumerate(["<unk>", *SPECIAL, *WORDS.split()])}
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<unk>"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    words.add_special_tokens(SPECIAL)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, bos_token="<s>")
    tokenizer.save_pretrained(folder)
    small = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    small |= {"num_attention_heads": 2, "initializer_range": 0.3}
    config = transformers.AutoConfig.for_model(
        kind,
        vision_config=small | {"image_size": SIDE, "patch_size": 4},
        text_config=small | {"model_type": "llama", "vocab_size": len(vocabulary)},
        scale_factor=2,
        image_token_id=vocabulary["<image>"],
        pad_token_id=0,
    )
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        transformers.AutoModelForImageTextToText.from_config(config).save_pretrained(folder)
    settings = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.4]}
    Path(folder, "preprocessor_config.json").write_text(json.dumps(settings))
    return str(folder)
