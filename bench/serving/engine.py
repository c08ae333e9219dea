"""One vLLM engine, in a process of its own: python -m serving.engine JOB.json RESULT.json"""

import json
import random
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

from serving.turns import turn

BATCHES = 1, 16, 64
PREFILL = 4, 2048
Json = dict[str, Any]
Trace = list[tuple[str, float]]  # kernels in order, with their microseconds


class Probe:
    """vLLM mixes this into its worker."""

    model_runner: Any
    tracer: Any

    def probe(self) -> Json:
        methods = [getattr(m, "quant_method", None) for m in self.model_runner.model.modules()]
        return {
            "mxjit_layers": sum(hasattr(method, "mxjit") for method in methods),
            "weights_gib": self.model_runner.model_memory_usage / 2**30,
            "graphs": str(self.model_runner.compilation_config.cudagraph_mode),
        }

    def start_tracing(self) -> None:
        from torch import profiler

        self.tracer = profiler.profile(activities=[profiler.ProfilerActivity.CUDA])
        self.tracer.start()

    def stop_tracing(self) -> Trace:
        """A kernel that starts early, under PDL, counts only from its predecessor's end."""
        self.tracer.stop()
        events = [event for event in self.tracer.events() if event.device_type.name == "CUDA"]
        spans = sorted((e.time_range.end, e.time_range.start, e.name) for e in events)
        return [
            (name, end - max(start, before))
            for (before, _, _), (end, start, name) in pairwise([(0, 0, ""), *spans])
        ]


def totals(trace: Trace, steps: int = 1) -> dict[str, float]:
    times: dict[str, float] = defaultdict(float)
    for name, microseconds in trace:
        times[name] += microseconds / steps
    return times


def decoding_step(trace: Trace, steps: int) -> dict[str, float]:
    """Any kernel that runs once in every step marks them off. The first two may hold prefill."""
    names = [name for name, _ in trace]
    _, mark = min((count, name) for name, count in Counter(names).items() if count >= steps)
    places = [i for i, name in enumerate(names) if name == mark]
    return totals(trace[places[2] : places[-1]], len(places) - 3)


def random_prompts(batch: int, length: int) -> list[Json]:
    tokens = random.Random(length)
    return [{"prompt_token_ids": tokens.choices(range(1000), k=length)} for _ in range(batch)]


class Engine:
    def __init__(self, arguments: Json) -> None:
        started = time.perf_counter()
        import vllm  # part of the start-up time

        self.sampling = vllm.SamplingParams
        self.llm = vllm.LLM(worker_extension_cls="serving.engine.Probe", **arguments)
        self.facts = {
            "start_s": time.perf_counter() - started,
            **self.llm.collective_rpc("probe")[0],
        }

    def queue(self, prompts: list[Json], new: int, **wanted: int) -> None:
        """With the scheduler paused, so that batches form alike in every engine."""
        greedy = {"temperature": 0, "ignore_eos": True, "detokenize": False}
        self.llm.sleep(level=0)
        self.llm.enqueue(prompts, self.sampling(max_tokens=new, **greedy, **wanted), use_tqdm=False)

    def finish(self) -> list[Any]:
        self.llm.wake_up(tags=["scheduling"])
        return list(self.llm.wait_for_completion(use_tqdm=False))

    def generate(self, prompts: list[Json], new: int, **wanted: int) -> list[Any]:
        self.queue(prompts, new, **wanted)
        return self.finish()

    def log_probabilities(self) -> Json:
        """Of the last tokens of some texts, by the kind of batch that computed them."""

        def text(tokens: list[int], last: list[Any]) -> Json:
            chosen = zip(last, tokens[-len(last) :], strict=True)
            return {"tokens": tokens, "last": [offered[token].logprob for offered, token in chosen]}

        def prompts(batch: int, length: int) -> list[Json]:
            results = self.generate(random_prompts(batch, length), 1, prompt_logprobs=1)
            return [text(r.prompt_token_ids, r.prompt_logprobs[1:]) for r in results]

        continued = self.generate(random_prompts(16, 8), 128, logprobs=1)
        decode = [(r.prompt_token_ids, r.outputs[0]) for r in continued]
        return {
            "short": [one for length in range(249, 257) for one in prompts(1, length)],
            "long": prompts(32, 256)[:8],
            "decode": [text([*prompt, *new.token_ids], new.logprobs) for prompt, new in decode],
        }

    def after_sleep_and_reload(self) -> Json:
        self.llm.sleep(level=2)
        self.llm.wake_up()
        self.llm.collective_rpc("reload_weights")
        return self.log_probabilities()

    def warm_up(self) -> None:
        """Compiles whatever the timed shapes need."""
        for batch in BATCHES:
            self.generate(random_prompts(batch, 128), 8)
        self.generate(random_prompts(*PREFILL), 1)

    def seconds(self, batch: int, length: int, new: int, repeats: int = 3) -> float:
        """The best of them."""
        times, prompts = [], random_prompts(batch, length)
        for _ in range(repeats):
            self.queue(prompts, new)
            started = time.perf_counter()
            self.finish()
            times.append(time.perf_counter() - started)
        return min(times)

    def speeds(self) -> Json:
        """In tokens a second. Decoding is timed by what 96 more steps add."""
        decode = {
            b: b * 96 / (self.seconds(b, 128, 104) - self.seconds(b, 128, 8)) for b in BATCHES
        }
        prefill = PREFILL[0] * PREFILL[1] / self.seconds(*PREFILL, 1, repeats=7)
        return {**{f"decode_{b}": speed for b, speed in decode.items()}, "prefill": prefill}

    def trace(self, batch: int, length: int, new: int) -> Trace:
        self.queue(random_prompts(batch, length), new)
        self.llm.collective_rpc("start_tracing")
        self.finish()
        return list(self.llm.collective_rpc("stop_tracing")[0])

    def profile(self) -> Json:
        """The microseconds of each kernel in one step."""
        decode = {f"decode_{b}": decoding_step(self.trace(b, 128, 13), 13) for b in BATCHES}
        return {"kernels": {**decode, "prefill": totals(self.trace(*PREFILL, 1))}}


def main(job_file: str, result_file: str) -> None:
    job = json.loads(Path(job_file).read_text())
    with turn():
        engine = Engine(job["arguments"])
        engine.warm_up()
    steps: dict[str, Callable[[], Json]] = {
        "agreement": lambda: {"texts": engine.log_probabilities()},
        "speed": engine.speeds,
        "profile": engine.profile,
        "reload": lambda: {"reloaded": engine.after_sleep_and_reload()},
    }
    for step in job["steps"]:
        with turn(alone=step != "agreement"):  # sleep fails if others take memory meanwhile
            engine.facts.update(steps[step]())
        done = {"is_done": step == job["steps"][-1]}
        Path(result_file).write_text(json.dumps(engine.facts | done))


if __name__ == "__main__":
    main(*sys.argv[1:])
