"""The parts of the GPU check that pass or fail."""

import hashlib
import json
import re
import shutil
import sys
from pathlib import Path

from bench.compare import Row, require_modules
from bench.gpu_host import Host
from bench.process import ROOT, Failed, Finished, Skipped, run

GPU_WITNESS = "a_gpu_takes_part"  # the test that skips itself when there is no GPU


def run_tests(host: Host, launcher: list[str], suites: list[str]) -> Finished:
    program = host.options.build / "align-tests"
    if GPU_WITNESS.encode() not in program.read_bytes():
        raise Failed(f"{program} lacks the test {GPU_WITNESS}")
    env = {"ALIGN_TEST_FIXTURES": str(ROOT / "tests/fixtures")}
    return run([*launcher, program, *suites], env, host.work, host.deadline)


def judge_tests(host: Host, finished: Finished) -> Row:
    if finished.status != 0:  # CUnit's report is on standard output
        raise Failed(f"{finished.command}\n{finished.err[-2000:]}{finished.out[-6000:].rstrip()}")
    absent = re.search(f"SKIPPED {GPU_WITNESS}: (.*)", finished.out)
    if absent and not host.rehearsal:
        raise Failed(f"no GPU took part: {absent[1]}")
    tally = re.search(r"^\d+ passed, 0 failed, \d+ skipped$", finished.out, re.M)
    if not tally:
        raise Failed(f"{finished.command} ended without its tally")
    note = tally[0] + ("; on the CPU alone" if absent else "")
    return Row("", "align-tests", "passed", note, details={"command": finished.command})


def operations(host: Host) -> list[Row]:
    return [judge_tests(host, run_tests(host, [], ["model/", "train/"]))]


def sanitizer(host: Host) -> list[Row]:
    tool = shutil.which("compute-sanitizer") or shutil.which("/usr/local/cuda/bin/compute-sanitizer")
    if host.rehearsal:
        raise Skipped("compute-sanitizer needs a GPU")
    if not tool:
        raise Skipped("compute-sanitizer is not installed")
    host.require_device()
    # One test asks for more memory than there is, so an error from the API is not a fault.
    launcher = [tool, "--error-exitcode", "9", "--report-api-errors", "no"]
    finished = run_tests(host, launcher, ["model/ops"])
    if "Device not supported" in finished.out + finished.err:
        raise Skipped("compute-sanitizer does not support this device")
    return [judge_tests(host, finished)]


def parity(host: Host) -> list[Row]:
    host.require_device()
    require_modules("torch", "transformers", "trl", "datasets")
    script = ROOT / "tests/parity/run.py"
    command = [sys.executable, script, "--build", host.options.build, "--device", host.options.device]
    finished = run(command, {"HF_HUB_OFFLINE": "1"}, deadline=host.deadline)
    if finished.status != 0:
        raise Failed(f"{finished.command}\n{finished.err[-2000:]}{finished.out}".rstrip())
    details = {"command": finished.command, "output": finished.out}
    return [Row("", "tests/parity", "passed", finished.out.strip().split("\n")[-1], details=details)]


def digest(files: list[Path]) -> str:
    if not files:
        raise Failed("the command wrote no result")
    total = hashlib.sha256()
    for file in sorted(files):
        with file.open("rb") as stream:
            while block := stream.read(1 << 24):
                total.update(block)
    return total.hexdigest()


def run_twice(host: Host, command: str, flags: list[object], product: str) -> Row:
    """Leaves the first run in the folder named after the command."""
    first, second = host.work / command, host.work / "again"
    common = [command, *flags, "--device", host.options.device, "--json", "--out"]
    finished = host.align(*common, first).checked()
    host.align(*common, second).checked()
    same = digest(list(first.glob(product))) == digest(list(second.glob(product)))
    shutil.rmtree(second)
    results = json.loads(finished.out)
    row = Row("", command, "passed" if same else "failed", f"{'the same' if same else 'other'} bytes again")
    row.details = {"command": finished.command, "results": results}
    if command == "repeat-check":
        counted = results["finished"] + results["looped"] + results["truncated"]
        right, found = counted == results["prompts"] > 0, f"{counted} of {results['prompts']} prompts judged"
    else:
        row.first_loss, last = results["first_loss"], results["final_loss"]
        right = not results["skipped_steps"] and last < row.first_loss
        found = f"loss {last:.4f} after {results['steps']} steps, {results['skipped_steps']} skipped"
    row.status, row.note = row.status if right else "failed", f"{found}; {row.note}"
    return row


def commands(host: Host) -> list[Row]:
    host.require_device()
    model = host.model(host.default_shape)
    chats, pairs = host.starter("sft.jsonl"), host.starter("prefs.jsonl")
    # DPO's last step then sees pairs that it has learnt from, so its loss must have fallen.
    dpo_flags = ["--model", host.work / "sft", "--pairs", pairs, "--epochs", 3]
    answer_flags = ["--model", host.work / "dpo", "--max-new-tokens", 128]
    rows = [
        run_twice(host, "sft", ["--model", model, "--data", chats, "--lr", 1e-4], "*.safetensors"),
        run_twice(host, "dpo", dpo_flags, "*.safetensors"),
        run_twice(host, "repeat-check", answer_flags + ["--limit", 64] * host.rehearsal, "generations.jsonl"),
    ]
    for row in rows:
        shutil.rmtree(host.work / row.side)
    return rows
