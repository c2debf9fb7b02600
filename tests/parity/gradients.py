"""Logits and gradients of one forest against PyTorch, which takes its sequences one at a time."""

from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

import torch
from models import open_model
from product import NOT_A_TARGET, Json, Product
from report import Row, worst
from safetensors.torch import load_file

F32_LIMIT = 1e-4

Results = dict[str, torch.Tensor]  # "logits", and each parameter's gradient


def weigh(sequences: list[Json]) -> list[Json]:
    """Unequal weights of both signs, as DPO gives."""
    return [{**sequence, "weight": (-1, 0.25, -0.5)[i % 3] / 64} for i, sequence in enumerate(sequences)]


def torch_pass(folder: Path, device: str, sequences: list[Json], autocast: bool) -> Results:
    model = open_model(folder, device)
    all_logits = []
    for sequence in sequences:
        ids = torch.tensor([sequence["input_ids"][:-1]], device=device)
        labels = torch.tensor(sequence["labels"][1:], device=device)
        is_target = labels != NOT_A_TARGET
        with torch.autocast(device, torch.bfloat16, enabled=autocast):
            logits = model(ids, use_cache=False).logits[0, is_target].float()
        logprob = -torch.nn.functional.cross_entropy(logits, labels[is_target], reduction="sum")
        (sequence["weight"] * logprob).backward()
        all_logits.append(logits.detach().cpu())
    return {"logits": torch.cat(all_logits)} | {name: p.grad.cpu() for name, p in model.named_parameters()}


def align_pass(product: Product, folder: Path, sequences: list[Json], precision: str) -> Results:
    out = product.new_path("results.safetensors")
    batch = product.write("batch.json", {"sequences": sequences})
    product.probe("pass", folder, batch, product.device, precision, out)
    return load_file(out)


def relative_error(got: Results, want: Results, names: list[str], order: float = 2) -> float:
    """The norm of the difference over the norm of `want`, with the named tensors taken as one vector."""

    def norm(tensors: Iterator[torch.Tensor]) -> torch.Tensor:
        parts = [torch.linalg.vector_norm(tensor, order, dtype=torch.float64) for tensor in tensors]
        return torch.linalg.vector_norm(torch.stack(parts), order)

    return float(norm(got[name] - want[name] for name in names) / norm(want[name] for name in names))


def f32_error(got: Results, want: Results, names: list[str]) -> float:
    """Of the worst tensor. The largest element counts too, since one wrong row can hide in a 2-norm."""
    return worst(relative_error(got, want, [name], order) for name in names for order in (2, torch.inf))


def gradient_names(results: Results) -> list[str]:
    return [name for name in results if name != "logits"]


def bf16_errors(got: Results, want: Results) -> dict[str, float]:
    names = gradient_names(want)
    return {
        "logits": relative_error(got, want, ["logits"]),
        "gradients": relative_error(got, want, names),
        "worst gradient": worst(relative_error(got, want, [name]) for name in names),
    }


def check_gradients(product: Product, models: list[Path], examples: list[Json]) -> Iterator[Row]:
    """`models` differ only in their weights. f32 is judged by the worst of them, and bf16 by their mean."""
    sequences = weigh([sequence for example in examples for sequence in example["sequences"]])
    logits, gradients, ours, autocast = [], [], [], []
    for model in models:
        want = torch_pass(model, product.device, sequences, autocast=False)
        got = align_pass(product, model, sequences, "f32")
        if got.keys() != want.keys():
            raise ValueError(f"only one side has {got.keys() ^ want.keys()}")
        logits.append(f32_error(got, want, ["logits"]))
        gradients.append(f32_error(got, want, gradient_names(want)))
        ours.append(bf16_errors(align_pass(product, model, sequences, "bf16"), want))
        autocast.append(bf16_errors(torch_pass(model, product.device, sequences, autocast=True), want))
    yield Row(f"f32 logits of {len(want['logits'])} targets", worst(logits), F32_LIMIT)
    yield Row(f"f32 gradients, worst of {len(gradient_names(want))} tensors", worst(gradients), F32_LIMIT)
    for name in ours[0]:
        error, limit = (fmean(errors[name] for errors in side) for side in (ours, autocast))
        yield Row(f"bf16 {name}, against autocast's error", error, limit)
