"""Token ids against `tokenizers`, and prompt ids against apply_chat_template."""

import json
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from models import open_plain_tokenizer
from product import Json, Product, parse_lines
from report import Row, count_differences
from tokenizers import Tokenizer

AWKWARD_PIECES = [
    *" \n\r\t\0\x85\xa0\u3000eé'S7٣²_.,▁中😀\u0301",
    "the",
    "  ",
    "'ll",
    "2024",
    "<|im_end|>",
    "</s>",
]


def awkward_texts() -> list[str]:
    chance = random.Random(0)
    return ["".join(chance.choices(AWKWARD_PIECES, k=chance.randint(0, 12))) for _ in range(2000)]


def strings_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings_in(item)


def read_records(path: Path) -> object:
    text = path.read_text(encoding="utf-8-sig")
    return parse_lines(text) if path.suffix == ".jsonl" else json.loads(text)


def prompt_ids(tokenizer: Any, prompt: Json) -> list[int]:
    return tokenizer.apply_chat_template(
        prompt["messages"], tools=prompt.get("tools"), add_generation_prompt=True, return_dict=False
    )


def check_token_ids(product: Product, model: Path, files: list[Path]) -> Iterator[Row]:
    texts = sorted({*awkward_texts(), *strings_in([read_records(file) for file in files])})
    raw = Tokenizer.from_file(str(model / "tokenizer.json"))
    yield count_differences(
        "texts whose ids differ from tokenizers'",
        [line["ids"] for line in product.probe("texts", model, product.write("texts.json", texts))],
        [encoding.ids for encoding in raw.encode_batch_fast(texts, add_special_tokens=False)],
    )
    tokenizer = open_plain_tokenizer(model)
    prompts = [prompt for file in files for prompt in product.probe("prompts", model, file)]
    yield count_differences(
        "prompts whose ids differ from apply_chat_template's",
        [prompt["ids"] for prompt in prompts],
        [prompt_ids(tokenizer, prompt) for prompt in prompts],
    )
